"""The caches of compiled Python and Go code that commands share.

Ordinary commands can only read them; otherwise one change could forge the results of the next.
Dedicated commands fill them, and those compile code without running it.
"""

import asyncio
import os
import re
import shlex
import shutil
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from reviewgraph.git.repository import Repository
from reviewgraph.records import Commit, compute_digest
from reviewgraph.sandbox.base import CannotRunError, ResourceLimits
from reviewgraph.workspace.command import CommandContext, CommandRequest
from reviewgraph.workspace.testing.runners import split_directory

COMPILE_PYTHON = "python -S -c 'from reviewgraph_probe.bytecode import fill_cache; fill_cache()'"
COMPILE_GO = "go test -exec true ./..."
MIN_FILE_COUNT = 20
"""Compiling fewer files takes less time than starting a command to cache them."""
MIN_SOURCE_BYTES = 100_000
MAX_FILE_COUNT = 20_000


class BuildCache:
    """Fills the caches in `context.cache_directory`."""

    def __init__(self, context: CommandContext, repository: Repository) -> None:
        self._context, self._repository = context, repository
        self._compile_counts: Counter[tuple[Path, str]] = Counter()
        self._scheduled_paths: set[str] = set()
        self._tasks: list[asyncio.Task[None]] = []
        self._go_lock = asyncio.Lock()

    async def schedule_compilation(
        self, events: Sequence[Sequence[str]], commit: Commit, root: Path
    ) -> None:
        """Cache in the background the Python files that a command's `events` report as compiled.

        The command ran on `commit`, and `root` is the worktree's path inside the sandbox.
        """
        installed_paths = {event[-1] for event in events if event[0] == "compiled installed"}
        project_paths = {event[-1] for event in events if event[0] == "compiled project"}
        self._schedule_installed_files(installed_paths)
        await self._schedule_project_files(commit, root, project_paths)

    async def prepare_go_cache(
        self, request: CommandRequest, worktree: Path, output_directory: Path
    ) -> None:
        """Create a GOCACHE for `request` in `output_directory`, if the command may run Go.

        Go must write to its cache, so each command gets a directory of symlinks to the shared one.
        """
        directory, _ = split_directory(request.command)
        go, go_mod = self._context.environment.toolchains.get("go"), worktree / directory / "go.mod"
        if not (go and re.search(r"\b(go|make)\b", request.command)):
            return
        if not go_mod.is_file() or go_mod.resolve() != go_mod:
            return
        # Go's cache is content-addressed, so all modules share the compiled standard library.
        name = "go-" + compute_digest(go.program.stat().st_mtime_ns)
        cache = self._context.cache_directory / name
        cache_target = (
            self._context.get_mount_target(self._context.cache_directory, "caches") / name
        )
        # The .txt suffix excludes the marker from the copy below.
        marker = cache / f"{compute_digest(go_mod.read_bytes().hex())}.txt"
        async with self._go_lock:
            if not marker.exists():
                compile_request = CommandRequest(
                    f"cd {shlex.quote(f'./{directory}')} && {COMPILE_GO}",
                    ResourceLimits(timeout=600, memory_bytes=request.limits.memory_bytes),
                    variables={"GOCACHE": str(cache_target)},
                    writes_cache=True,
                )
                async with self._context.create_command_directory() as command_directory:
                    await self._context.run_request(compile_request, worktree, command_directory)
                cache.mkdir(exist_ok=True)
                marker.touch()
        await asyncio.to_thread(
            shutil.copytree,
            cache,
            output_directory / ".go",
            ignore=shutil.ignore_patterns("*.txt"),
            copy_function=lambda source, destination: Path(destination).symlink_to(
                cache_target / Path(source).relative_to(cache)
            ),
        )

    async def close(self) -> None:
        """Cancel background compilation. Finished entries remain, and a later run adds the rest."""
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _schedule_installed_files(self, paths: set[str]) -> None:
        new_paths = paths - self._scheduled_paths
        total_count = len(self._scheduled_paths) + len(new_paths)
        if len(new_paths) >= MIN_FILE_COUNT and total_count < MAX_FILE_COUNT:
            self._scheduled_paths |= new_paths
            sources = dict.fromkeys(new_paths, b"")
            self._tasks.append(asyncio.create_task(self._compile_sources(sources)))

    async def _schedule_project_files(self, commit: Commit, root: Path, paths: set[str]) -> None:
        """Cache each file version on its second compilation, which excludes most mutants."""
        if not paths or len(paths) > MAX_FILE_COUNT:
            return
        blobs = await asyncio.to_thread(self._list_blobs, commit, root, paths)
        self._compile_counts.update(blobs)
        repeated_blobs = [blob for blob in blobs if self._compile_counts[blob] == 2]
        sources = await asyncio.to_thread(self._read_sources, commit, repeated_blobs)
        if sum(map(len, sources.values())) >= MIN_SOURCE_BYTES:
            self._tasks.append(asyncio.create_task(self._compile_sources(sources)))

    def _list_blobs(
        self, commit: Commit, root: Path, paths: Iterable[str]
    ) -> list[tuple[Path, str]]:
        """Return the path under `root` and the blob id of each file in `paths`."""
        entries = ((path, self._repository.find_entry(commit, path)) for path in paths)
        return [(root / path, entry.id) for path, entry in entries if entry and entry.is_file]

    def _read_sources(self, commit: Commit, blobs: Iterable[tuple[Path, str]]) -> dict[str, bytes]:
        objects = self._repository.get_object_reader(commit)
        sources = ((str(path), objects.read_content(blob_id)) for path, blob_id in blobs)
        return {path: source for path, source in sources if source and b"\0" not in source}

    async def _compile_sources(self, sources: Mapping[str, bytes]) -> None:
        """Compile `sources` into the cache. An empty source is read from its path."""
        fields = (field for path in sorted(sources) for field in (os.fsencode(path), sources[path]))
        request = CommandRequest(
            COMPILE_PYTHON, ResourceLimits(), stdin=b"\0".join(fields), writes_cache=True
        )
        async with self._context.create_command_directory() as command_directory:
            empty_worktree = command_directory / "empty"
            empty_worktree.mkdir()
            with suppress(CannotRunError):
                await self._context.run_request(request, empty_worktree, command_directory)
