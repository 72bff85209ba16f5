"""Find and hash the scripts that a codemod or an agent runs, to detect stale results."""

import hashlib
import os
import posixpath
from collections.abc import Iterable, Iterator
from pathlib import Path

from reviewgraph.engine.node import Node
from reviewgraph.engine.records import StepName
from reviewgraph.engine.steps import execute_step
from reviewgraph.errors import UsageError
from reviewgraph.git.command import decode_lossless
from reviewgraph.git.repository import Repository
from reviewgraph.migrate.request import MigrationRequest
from reviewgraph.records import Commit, compute_digest
from reviewgraph.sandbox.user_tools import mount_user_tools, split_words
from reviewgraph.source.imports import ImportResolver

MAX_SCRIPT_BYTES = 2**20
TASK_FILES = frozendict(
    dict.fromkeys(("npm", "pnpm", "yarn", "bun"), "package.json"), make="Makefile", just="justfile"
)
SHELL_SUFFIXES = ("", ".sh", ".bash")


def attach_tool_digest(request: MigrationRequest, repository: Repository) -> MigrationRequest:
    """Return `request` with the digest of its codemods, its agent and their script files."""
    commands = request.spec.editing_commands
    if not commands:
        return request
    committed = find_committed_scripts(repository, request.base, commands)
    uncommitted = find_uncommitted_files(repository, request.base, commands)
    tool_digest = compute_digest(
        request.spec.codemods,
        request.spec.agent,
        {path: repository.find_entry(request.base, path) for path in committed},
        {str(path): _hash_file(path) for path in uncommitted},
    )
    # An installed program may update itself during a run, so only scripts named by path count.
    scripts = {
        str(path): _hash_file(path)
        for command in commands
        for path in mount_user_tools(command, repository.root).programs
        if f"/{path.name}" in command and path in uncommitted and _read_script(path)
    }
    return request.model_copy(update={"tool_digest": tool_digest, "outside_scripts": scripts})


async def require_unchanged_scripts(request: MigrationRequest, phase: str) -> None:
    """Verify the scripts outside the repository, which can change before `approve` or `resume`.

    `phase` distinguishes the steps of one run. Pipeline code.
    """
    if request.outside_scripts:
        await execute_step(
            StepName("verify scripts", phase), verify_scripts, request.outside_scripts
        )


async def verify_scripts(node: Node, scripts: dict[str, str]) -> str:
    """Raise `UsageError` if a script no longer has the hash that `scripts` records for it."""
    for name, expected in scripts.items():
        # A cluster's worker need not have the script at the same path.
        if Path(name).is_file() and _hash_file(Path(name)) != expected:
            raise UsageError(
                f"{name} has changed since this run started, so its results are stale. "
                "Run the original command again."
            )
    return "unchanged"


def read_command_source(
    repository: Repository, commit: Commit, command: str, paths: Iterable[str]
) -> str:
    """Return `command` and the text of the scripts that `command` references, except `paths`."""
    committed = set(_find_referenced_files(repository, commit, command)).difference(paths)
    texts = [repository.read_text(commit, path) or "" for path in committed]
    texts += map(_read_script, find_uncommitted_files(repository, commit, [command]))
    return "\n".join([command, *texts])


def find_committed_scripts(
    repository: Repository, commit: Commit, commands: Iterable[str]
) -> list[str]:
    """Return the committed files that `commands` reference, and their transitive dependencies."""
    imports = ImportResolver(
        repository.list_files(commit), lambda path: repository.read_bytes(commit, path)
    )
    pending = [
        path for text in commands for path in _find_referenced_files(repository, commit, text)
    ]
    paths: set[str] = set()
    while pending:
        if (path := pending.pop()) not in paths:
            paths.add(path)
            pending += imports.resolve_imports(path)
            if posixpath.splitext(path)[1] in SHELL_SUFFIXES or path == "package.json":
                script = repository.read_text(commit, path) or ""
                pending += _find_referenced_files(
                    repository, commit, script, posixpath.dirname(path)
                )
    return sorted(paths)


def find_uncommitted_files(
    repository: Repository, commit: Commit, commands: Iterable[str]
) -> list[Path]:
    """Return the executables and other uncommitted files that `commands` reference."""
    paths: set[Path] = set()
    for command in commands:
        mounted = mount_user_tools(command, repository.root)
        paths.update(mounted.programs, mounted.unmounted_files)
        names = (
            word
            for word in split_words(command)
            if word and not repository.find_entry(commit, word)
        )
        paths.update(repository.root / name for name in names if not name.startswith("/"))
    return sorted(path for path in paths if os.access(path, os.R_OK) and path.is_file())


def _find_referenced_files(
    repository: Repository, commit: Commit, command: str, directory: str = ""
) -> Iterator[str]:
    for word in set(split_words(command[:MAX_SCRIPT_BYTES])):
        word = word.removeprefix(f"{repository.root}/")
        module = word.replace(".", "/")
        names = {word, TASK_FILES.get(word, word), f"{module}.py", f"{module}/__main__.py"}
        names.add(posixpath.join(directory, posixpath.basename(word)))
        for path in map(posixpath.normpath, names):
            if (entry := repository.find_entry(commit, path)) and entry.is_file:
                yield path


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _read_script(path: Path) -> str:
    """Return the text of `path`, or an empty string if it is a binary."""
    with path.open("rb") as file:
        content = file.read(MAX_SCRIPT_BYTES)
    return "" if b"\0" in content else decode_lossless(content)
