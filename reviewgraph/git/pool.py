"""A pool of worktrees. They persist between runs, so a checkout rewrites only changed files."""

import asyncio
import itertools
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

lazy from filelock import BaseFileLock, FileLock, Timeout

from reviewgraph.errors import ReviewgraphError
from reviewgraph.git.repository import Repository
from reviewgraph.git.sandbox_git import SandboxGit
from reviewgraph.git.worktree import Worktree, get_linked_git_dir, remove_path
from reviewgraph.records import Commit, compute_digest

TEMPLATES_DIRECTORY = "git-templates"


class WorktreePool:
    """Leases at most `size` worktrees at a time. A file lock excludes other processes from each."""

    def __init__(self, repository: Repository, size: int = 1) -> None:
        self._repository = repository
        self._directory = (
            repository.state_dir / "worktrees" / compute_digest(str(repository.git_dir))[:8]
        )
        self._sandbox_git = SandboxGit(repository, self._directory / TEMPLATES_DIRECTORY)
        self._semaphore = asyncio.Semaphore(size)

    @asynccontextmanager
    async def lease_worktree(self, commit: Commit) -> AsyncIterator[Worktree]:
        """Provide a clean worktree at `commit` for the duration of the block."""
        async with self._semaphore:
            directory, lock = self._acquire_directory(commit)
            try:
                worktree = Worktree(self._repository, self._sandbox_git, directory, commit)
                preparation = asyncio.ensure_future(asyncio.to_thread(worktree.reset_files))
                try:
                    await asyncio.shield(preparation)
                except asyncio.CancelledError:
                    # A thread cannot be cancelled, and it needs the lock until it finishes.
                    await asyncio.gather(preparation, return_exceptions=True)
                    raise
                yield worktree
            finally:
                lock.release()

    def remove_idle_worktrees(self) -> int:
        """Delete the worktrees that no process is using, and return their number."""
        removed_count = 0
        for pool_directory in self._directory.parent.glob("*/"):
            for directory in pool_directory.glob("[0-9]*/"):
                if lock := _try_lock(directory):
                    try:
                        (directory / "commit").unlink(missing_ok=True)
                        remove_path(directory)
                        remove_path(get_linked_git_dir(self._repository, directory))
                    finally:
                        lock.release()
                    removed_count += 1
            if not any(pool_directory.glob("[0-9]*/")):
                remove_path(pool_directory / TEMPLATES_DIRECTORY)
        return removed_count

    def _acquire_directory(self, commit: Commit) -> tuple[Path, BaseFileLock]:
        """Lock a directory: preferably one at `commit`, else an existing one, else a new one."""
        try:
            self._directory.mkdir(parents=True, exist_ok=True)
            commits = {}
            for marker in sorted(self._directory.glob("*/commit")):
                with suppress(FileNotFoundError):
                    commits[marker.parent] = marker.read_text()
            existing = sorted(commits, key=lambda directory: commits[directory] != commit)
            numbered = (self._directory / str(index) for index in itertools.count())
            candidates = itertools.chain(existing, numbered)
            return next((path, lock) for path in candidates if (lock := _try_lock(path)))
        except OSError as error:
            raise ReviewgraphError(
                f"Cannot make a worktree in {self._directory}: {error}"
            ) from None


def _try_lock(directory: Path) -> BaseFileLock | None:
    lock = FileLock(directory.with_suffix(".lock"), thread_local=False)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        return None
    return lock
