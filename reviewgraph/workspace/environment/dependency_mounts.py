"""Make the environment's dependencies and build outputs available in a worktree for one command."""

import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

lazy from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

from reviewgraph.git.command import encode_lines
from reviewgraph.git.worktree import remove_path
from reviewgraph.sandbox.base import Mount

NODE_CACHE_NAMES = (".cache", ".vite", ".vite-temp", ".vitest")
CACHING_TOOL_MARKERS = ("vite", "nyc", "ava", "find-cache-dir", ".cache")
"""Entries of node_modules that indicate a tool which fails unless it can write a cache there."""


@contextmanager
def mount_dependencies(
    dependencies: Mapping[str, Path], worktree: Path, worktree_target: Path | None
) -> Iterator[list[Mount]]:
    """Yield the mounts for `dependencies`. On exit, delete the paths created in `worktree`.

    `worktree_target` is the worktree's path inside the sandbox. If it is None, the sandbox has no
    bind mounts, and symlinks are created instead.
    """
    created_paths: list[Path] = []
    mounts = []
    for name, source in dependencies.items():
        target = worktree / name
        # Committed files take precedence. A committed symlink must not redirect a write or mount.
        missing_paths = [path for path in (target, *target.parents) if not os.path.lexists(path)]
        if not missing_paths or not _is_real_directory(missing_paths[-1].parent):
            continue
        created_paths.append(missing_paths[-1])
        for entry in _list_mount_sources(source, has_bind_mounts=bool(worktree_target)):
            destination = target / entry.relative_to(source)
            destination.parent.mkdir(parents=True, exist_ok=True)
            if entry.is_symlink() or (entry.suffix in (".py", ".cfg") and entry.is_file()):
                shutil.copyfile(entry, destination, follow_symlinks=False)
            elif worktree_target:
                mounts.append(Mount(entry, worktree_target / destination.relative_to(worktree)))
            else:
                destination.symlink_to(entry)
        if not worktree_target:
            mounts.append(Mount(source, source))
    _exclude_from_git(created_paths, worktree)
    try:
        yield mounts
    finally:
        for path in created_paths:
            if _is_real_directory(path.parent):
                with suppress(OSError):
                    remove_path(path)


def _exclude_from_git(paths: Sequence[Path], worktree: Path) -> None:
    """Make git ignore `paths` in `worktree`. A venv's own .gitignore is not mounted."""
    exclude_file = worktree / ".git/info/exclude"
    if paths and _is_real_directory(exclude_file.parent) and not os.path.lexists(exclude_file):
        patterns = (GitIgnoreSpecPattern.escape(f"/{path.relative_to(worktree)}") for path in paths)
        exclude_file.write_bytes(encode_lines(patterns))


def _list_mount_sources(source: Path, has_bind_mounts: bool) -> list[Path]:
    """Return `source`, or its packages if it is a node_modules that cannot be mounted as a unit.

    Some tools write next to the packages. Without bind mounts, a monorepo's symlinks to its own
    packages would also resolve into the checkout.
    """
    must_be_writable = any((source / name).exists() for name in CACHING_TOOL_MARKERS)
    if source.name != "node_modules" or (has_bind_mounts and not must_be_writable):
        return [source]
    packages: list[Path] = []
    for child in source.iterdir():
        if not has_bind_mounts and child.name.startswith("@") and _is_real_directory(child):
            packages += child.iterdir()
        elif child.name not in NODE_CACHE_NAMES:
            packages.append(child)
    return packages


def _is_real_directory(path: Path) -> bool:
    """Return whether `path` is a directory with no symlink in its path."""
    return os.path.realpath(path) == str(path) and os.path.isdir(path)  # noqa: PTH112
