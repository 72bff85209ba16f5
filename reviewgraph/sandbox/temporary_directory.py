"""Temporary directories that the next run removes if this process is killed."""

import asyncio
import fcntl
import os
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path

from reviewgraph.git.worktree import remove_path

PREFIX = "reviewgraph-scratch-"


@contextmanager
def create_temporary_directory() -> Iterator[Path]:
    """Yield a new locked directory, and remove it on exit. Also remove those of killed runs."""
    directory = Path(tempfile.mkdtemp(prefix="reviewgraph-")).resolve()
    try:
        with _lock_directory(directory):
            # It gets PREFIX only after it is locked, so an unlocked directory with PREFIX is stale.
            suffix = directory.name.partition("-")[2]
            directory = directory.rename(directory.with_name(PREFIX + suffix))
            _remove_stale_directories(directory.parent)
            yield directory
    finally:
        remove_path(directory)


@asynccontextmanager
async def create_subdirectory(parent: Path) -> AsyncIterator[Path]:
    """Yield a new directory in `parent`, and remove it on exit."""
    directory = Path(tempfile.mkdtemp(dir=parent))
    try:
        yield directory
    finally:
        await asyncio.to_thread(remove_path, directory)


def _remove_stale_directories(parent: Path) -> None:
    for directory in parent.glob(f"{PREFIX}*"):
        with suppress(OSError):
            if directory.lstat().st_uid == os.getuid():
                with _lock_directory(directory):
                    remove_path(directory)


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    """Hold an exclusive lock on `directory`. Raise `OSError` if it is already locked."""
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)
