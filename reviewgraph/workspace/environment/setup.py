"""Run the `setup` command: once per set of lock files, with network access, on a trusted commit."""

import asyncio
import os
import shutil
from dataclasses import replace
from pathlib import Path

from filelock import AsyncFileLock

from reviewgraph.git.pool import WorktreePool
from reviewgraph.git.repository import Repository
from reviewgraph.git.worktree import remove_path
from reviewgraph.paths import is_manifest
from reviewgraph.records import Commit, compute_digest
from reviewgraph.sandbox.base import CannotRunError, Mount, ResourceLimits
from reviewgraph.text.masking import mask_secrets
from reviewgraph.workspace.command import CommandContext, CommandRequest
from reviewgraph.workspace.environment.discovery import ProjectEnvironment, is_dependency_name

# Debian's Python cannot install pip into a virtual environment without python3-venv.
CREATE_VENV = "rm -rf .venv; python -m venv .venv || python -m venv --without-pip .venv"
SETUP_PREAMBLE = (
    'export TMPDIR="$REVIEWGRAPH_OUT" XDG_CACHE_HOME="$REVIEWGRAPH_OUT" '
    'npm_config_cache="$REVIEWGRAPH_OUT/npm" UV_COMPILE_BYTECODE=1\n'
)


async def install_environment(
    context: CommandContext,
    pool: WorktreePool,
    repository: Repository,
    commit: Commit,
    setup_command: str,
    limits: ResourceLimits,
) -> ProjectEnvironment:
    """Return the environment that `setup_command` installs from the files of `commit`.

    It is cached in the state directory. Raise `CannotRunError` if the command fails.
    """
    files = await asyncio.to_thread(repository.list_files, commit)
    manifests = [repository.find_entry(commit, path) for path in files if is_manifest(path)]
    python = context.environment.python if any(path.endswith(".py") for path in files) else None
    key = compute_digest(
        setup_command,
        [entry and entry.id for entry in manifests],
        python and (str(python.program.resolve()), python.version),
        context.sandbox.name,
        str(context.checkout),
    )
    directory = repository.state_dir.resolve() / "environments" / key
    directory.parent.mkdir(exist_ok=True)
    has_venv = python is not None
    async with AsyncFileLock(directory.with_suffix(".lock"), run_in_executor=False):
        if not (directory / "ready").exists():
            await asyncio.to_thread(remove_path, directory)
            (directory / "store").mkdir(parents=True)
            async with pool.lease_worktree(commit) as worktree:
                await asyncio.to_thread(
                    shutil.copytree, worktree.path, directory / "tree", symlinks=True
                )
            if has_venv:
                request = CommandRequest(CREATE_VENV, limits)
                await _run_setup_request(
                    context, directory, request, "Creating a virtual environment"
                )
            environment = _build_environment(context, directory, has_venv, writable=True)
            await _run_setup_request(
                replace(context, environment=environment),
                directory,
                CommandRequest(SETUP_PREAMBLE + setup_command, limits, network=True),
                f"The `setup` command (`{setup_command}`)",
            )
            (directory / "ready").touch()
    environment = _build_environment(context, directory, has_venv, writable=False)
    installed = await asyncio.to_thread(_find_installed_paths, directory / "tree", frozenset(files))
    return replace(environment, dependencies={**environment.dependencies, **installed})


async def _run_setup_request(
    context: CommandContext, directory: Path, request: CommandRequest, description: str
) -> None:
    """Run `request` in `directory`/tree. `description` names the step in the error message."""
    async with context.create_command_directory() as command_directory:
        result = await context.run_request(request, directory / "tree", command_directory)
    if result.exit_code:
        last_lines = result.output.strip().splitlines()[-3:]
        cause = " ".join(" ".join(last_lines).split())[-400:] or f"exit status {result.exit_code}"
        raise CannotRunError(
            mask_secrets(f"{description} failed: {cause}. ")
            + "Fix `setup` in .reviewgraph/config.toml."
        )


def _build_environment(
    context: CommandContext, directory: Path, has_venv: bool, writable: bool
) -> ProjectEnvironment:
    """Return the environment of `context`, changed to use the installation in `directory`.

    `setup` runs third-party install scripts, so the host never starts the installed Python.
    """
    environment, tree = context.environment, directory / "tree"
    root = context.get_worktree_target(tree)
    store = context.get_mount_target(directory / "store", "installed")
    variables = {
        **environment.variables,
        "REVIEWGRAPH_CHECKOUT": str(root),
        "GOMODCACHE": str(store / "go"),
        "CARGO_HOME": str(store / "cargo"),
        "UV_PYTHON_INSTALL_DIR": str(store / "python"),
    }
    mounts = (Mount(directory / "store", store, writable),)
    if not (has_venv and environment.python):
        return replace(environment, variables=variables, mounts=mounts)
    venv = root / ".venv"
    python = replace(
        environment.python,
        program=venv / "bin/python",
        origin="`setup`",
        site_directories=tuple(tree.glob(".venv/lib/*/site-packages")),
    )
    return replace(
        environment,
        python=python,
        search_path=(venv / "bin", *environment.search_path),
        variables=variables | {"VIRTUAL_ENV": str(venv)},
        mounts=mounts,
    )


def _find_installed_paths(tree: Path, committed_paths: frozenset[str]) -> dict[str, Path]:
    """Return the dependencies that `setup` created in `tree`, by relative path.

    Symlinks are excluded, because their targets would be mounted from the host.
    """
    installed = {}
    for parent, directories, files in os.walk(tree):
        for name in [*directories, *files]:
            path = Path(parent, name)
            relative_path = str(path.relative_to(tree))
            is_dependency = is_dependency_name(name) or relative_path == ".venv"
            if is_dependency and relative_path not in committed_paths:
                if name in directories:
                    directories.remove(name)
                if not path.is_symlink() and (path.is_dir() or path.is_file()):
                    installed[relative_path] = path
    return installed
