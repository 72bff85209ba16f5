"""Find the project's environment: its interpreter, toolchains, dependencies and build outputs."""

import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from reviewgraph.git.repository import Repository
from reviewgraph.records import compute_digest
from reviewgraph.sandbox.base import Mount
from reviewgraph.sandbox.mounts import list_importable_paths
from reviewgraph.settings import Settings
from reviewgraph.workspace.environment.python import VENV_NAMES, Interpreter, find_interpreter
from reviewgraph.workspace.environment.toolchains import Toolchain, find_toolchains
from reviewgraph.workspace.testing.runners import split_directory

SYSTEM_PATH = ("/usr/local/bin", "/usr/bin", "/bin", "/usr/sbin", "/sbin")
# An allowlist, because other ignored Python files, such as local_settings.py, may contain secrets.
BUILD_OUTPUT_NAME = re.compile(
    r"(_*(scm_|git_)?version_*\.py|.*_pb2(_grpc)?\.py|.*\.(so|dylib|node))"
)
DEPENDENCY_DIRECTORY_NAME = re.compile(r"node_modules|vendor|.*\.egg-info")
MAX_IGNORED_DEPENDENCIES = 500


@dataclass(frozen=True)
class ProjectEnvironment:
    """The interpreter, toolchains, dependencies and variables of the project's commands."""

    python: Interpreter | None
    toolchains: Mapping[str, Toolchain]
    readable_paths: tuple[Path, ...]
    """The paths outside the checkout to mount read-only."""
    dependencies: Mapping[str, Path]
    """The untracked files and directories to add to each worktree, by path in the repository."""
    search_path: tuple[Path, ...]
    """The entries of PATH."""
    python_path: tuple[Path, ...]
    variables: Mapping[str, str]
    mounts: tuple[Mount, ...] = ()
    """The mounts of the packages that `setup` downloaded."""

    def compute_fingerprint(self) -> str:
        """Return a digest that changes when a package is installed, removed or rebuilt."""
        paths = [*self.readable_paths, *self.dependencies.values(), *self.python_path]
        if self.python:
            paths += [self.python.program, *self.python.site_directories]
        paths += [toolchain.program for toolchain in self.toolchains.values()]
        paths += [mount.source for mount in self.mounts]
        paths += [path / ".package-lock.json" for path in self.dependencies.values()]
        mtimes = [(str(path), path.stat().st_mtime_ns) for path in paths if path.exists()]
        return compute_digest(mtimes, dict(self.variables))


def find_environment(repository: Repository, settings: Settings) -> ProjectEnvironment:
    """Return the environment of the user's checkout, without running `setup` or project code."""
    root = repository.root
    tracked_names = {
        path.split("/")[0].lower() for path in repository.git.read_fields("ls-files", "-z")
    }
    ignored_names = repository.git.read_fields(
        "ls-files", "-zoi", "--exclude-standard", "--directory"
    )
    ignored_paths = [Path(name) for name in ignored_names]

    test_directory, _ = split_directory(settings.test or "")
    # Git never lists a path as ignored if it is committed, behind a symlink or in a submodule.
    venvs = [Path(test_directory, name) for name in VENV_NAMES] if test_directory else []
    nested_venvs = [venv for venv in venvs if venv in ignored_paths]
    python = find_interpreter(root, tracked_names, not settings.setup, nested_venvs)
    toolchains = find_toolchains(root, f"{settings.setup or ''}\n{settings.test or ''}")
    python_path = [_normalize_path(root, entry) for entry in _read_search_path("PYTHONPATH")]

    allowed_paths = [Path(root, Path(name).expanduser()) for name in settings.readable]
    required_paths = [*(python.list_required_paths(root) if python else []), *allowed_paths]
    for toolchain in toolchains.values():
        required_paths += toolchain.readable_paths
    for entry in python_path:
        is_ignored = _is_inside_any(entry, (root / path for path in ignored_paths))
        if is_ignored or not entry.is_relative_to(root):
            required_paths += list_importable_paths(entry)
    required_paths.append(root / "node_modules")
    dependencies = {}
    if not settings.setup:
        dependencies = _find_dependencies(root, required_paths, tracked_names, ignored_paths)

    variables: dict[str, str] = {}
    for toolchain in toolchains.values():
        variables.update(toolchain.variables)
    if test_directory:
        variables["REVIEWGRAPH_FOLDER"] = f"{test_directory}/"
    if python and python.user_site:
        variables["PYTHONUSERBASE"] = str(python.user_site.parents[2])
    programs = [python.program] if python else []
    programs += [toolchain.program for toolchain in toolchains.values()]
    return ProjectEnvironment(
        python,
        toolchains,
        readable_paths=tuple(path for path in required_paths if not path.is_relative_to(root)),
        dependencies=dependencies,
        search_path=_build_search_path(root, programs, allowed_paths),
        python_path=tuple(python_path),
        variables=variables,
    )


def is_dependency_name(name: str) -> bool:
    """Return whether an untracked `name` is a build output or a directory of dependencies."""
    return bool(BUILD_OUTPUT_NAME.fullmatch(name) or DEPENDENCY_DIRECTORY_NAME.fullmatch(name))


def _find_dependencies(
    root: Path,
    required_paths: Iterable[Path],
    tracked_names: Collection[str],
    ignored_paths: Sequence[Path],
) -> dict[str, Path]:
    """Return the untracked paths of the checkout that a worktree needs, by relative path."""
    relative_paths = [path.relative_to(root) for path in required_paths if root in path.parents]
    untracked = [
        path
        for path in relative_paths
        if path.parts[0].lower() not in tracked_names or _is_inside_any(path, ignored_paths)
    ]
    paths = [path for path in untracked if not any(other in path.parents for other in untracked)]
    ignored_dependencies = [path for path in ignored_paths if is_dependency_name(path.name)]
    paths += ignored_dependencies[:MAX_IGNORED_DEPENDENCIES]
    return {str(path): (root / path).resolve() for path in paths if (root / path).exists()}


def _build_search_path(
    root: Path, programs: Iterable[Path], allowed_paths: Sequence[Path]
) -> tuple[Path, ...]:
    """Return a PATH with `programs`, the host's entries in `allowed_paths`, and the system's."""
    return (
        root / "node_modules/.bin",
        *(program.parent for program in programs if str(program.parent) not in SYSTEM_PATH),
        *(
            directory
            for directory in map(Path, _read_search_path("PATH"))
            if _is_inside_any(directory, allowed_paths)
        ),
        *map(Path, SYSTEM_PATH),
    )


def _normalize_path(root: Path, name: str) -> Path:
    """Return `name` as an absolute path, resolving only the symlinks that lead to `root`.

    Symlinks inside the checkout are not followed, because a change can commit them.
    """
    path = Path(os.path.normpath(root / name))
    root_alias = next(
        (prefix for prefix in (path, *path.parents) if prefix.resolve() == root), None
    )
    return root / path.relative_to(root_alias) if root_alias else path


def _is_inside_any(path: Path, directories: Iterable[Path]) -> bool:
    return any(path.is_relative_to(directory) for directory in directories)


def _read_search_path(variable: str) -> list[str]:
    return [entry for entry in os.environ.get(variable, "").split(os.pathsep) if entry]
