"""Find the chunk that makes each test fail: from its traceback, or by reverting chunks."""

import asyncio
import re
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from reviewgraph.paths import is_test
from reviewgraph.review.analyzers.regressions.chunks import DiffChunk, revert_chunks, split_change
from reviewgraph.review.records import Change
from reviewgraph.source.classification import alters_behaviour
from reviewgraph.workspace.testing.identity import TestId
from reviewgraph.workspace.testing.selection import select_covering_tests
from reviewgraph.workspace.testing.tracebacks import parse_frames
from reviewgraph.workspace.workspace import Workspace

type BlameMethod = Literal["traceback", "reverted", "only-chunk", "nearest"]

_MAX_RUNS = 24
_MAX_SECONDS = 120
_INDIVIDUAL_REVERT_COUNT = 3
"""This many of the highest-ranked chunks are reverted one at a time, before bisecting the rest."""
_CODE_LINE = re.compile(r"\s*+(?!//|# |$)")


class Blame(NamedTuple):
    """The chunk that causes a test failure, and how it was identified."""

    chunk: DiffChunk
    method: BlameMethod
    line: int | None = None
    """The line of `chunk` that appears in the traceback, if any."""


class ChunkBisector:
    """Attributes test failures to the chunks of `change`, within a budget of runs and seconds.

    `failures` maps every failing test to its output. `hang_timeout` is set if the tests hang.
    """

    def __init__(
        self,
        workspace: Workspace,
        change: Change,
        failures: Mapping[TestId, str],
        hang_timeout: float | None,
    ) -> None:
        repository = workspace.repository
        self._workspace = workspace
        self._change = change
        self._failures = failures
        self._hang_timeout = hang_timeout
        self._chunks = split_change(repository, change)
        files = {chunk.file.path: chunk.file for chunk in self._chunks}
        self._code_paths = {
            path
            for path, file in files.items()
            if alters_behaviour(repository, change.base, change.head, file)
        }
        head_paths = set(repository.list_files(change.head))
        self._frames = {test: parse_frames(text, head_paths) for test, text in failures.items()}
        self._chunk_by_location = {
            (chunk.file.path, line): chunk for chunk in self._chunks for line in chunk.added_lines
        }
        self._covering_tests: dict[DiffChunk, frozenset[TestId]] = {}
        self._run_count, self._elapsed_seconds = 0, 0.0

    async def blame_tests(
        self, broken: Sequence[TestId], added: Sequence[TestId]
    ) -> dict[TestId, Blame]:
        """Return the cause of every failure. `broken` tests passed on base; `added` ones are new.

        An `added` test is not bisected, because it may fail with any chunk reverted.
        """
        blames = {}
        for test in (*broken, *added):
            for path, line in self._frames[test][:1]:
                if (chunk := self._chunk_by_location.get((path, line))) and not is_test(path):
                    blames[test] = Blame(chunk, "traceback", line)
        for test in added:
            if test not in blames:
                blame = self._blame_by_frames(test)
                blames[test] = blame or self._blame_by_rank(test, self._chunks)
        remaining = [test for test in broken if test not in blames]
        if len(self._chunks) == 1:
            return blames | self._blame_chunk(self._chunks[0], "only-chunk", remaining)
        if remaining and len(self._chunks) > _INDIVIDUAL_REVERT_COUNT + 2:
            await self._measure_coverage(remaining)
        return blames | await self._bisect_chunks(self._chunks, remaining)

    async def _bisect_chunks(
        self, chunks: Sequence[DiffChunk], tests: Sequence[TestId]
    ) -> dict[TestId, Blame]:
        """Revert groups of `chunks`, and recurse into every group whose revert fixes a test."""
        if len(chunks) == 1:
            return self._blame_chunk(chunks[0], "reverted", tests)
        ranked = sorted(chunks, key=lambda chunk: self._score_chunk(chunk, tests), reverse=True)
        likeliest = ranked[:_INDIVIDUAL_REVERT_COUNT]
        others = [chunk for chunk in chunks if chunk not in likeliest]
        middle = (len(others) + 1) // 2
        groups = [*([chunk] for chunk in likeliest), others[:middle], others[middle:]]
        blames: dict[TestId, Blame] = {}
        for group in filter(None, groups):
            remaining = [test for test in tests if test not in blames]
            if fixed_tests := await self._find_tests_fixed_by_revert(group, remaining):
                blames |= await self._bisect_chunks(group, fixed_tests)
        return {test: blames.get(test) or self._blame_by_rank(test, chunks) for test in tests}

    async def _find_tests_fixed_by_revert(
        self, chunks: Sequence[DiffChunk], tests: Sequence[TestId]
    ) -> list[TestId]:
        """Return the `tests` that pass with `chunks` reverted, or none if the budget is spent."""
        if not tests or self._run_count >= _MAX_RUNS or self._elapsed_seconds > _MAX_SECONDS:
            return []
        repository = self._workspace.repository
        commit = await asyncio.to_thread(revert_chunks, repository, self._change, chunks)
        report = await self._workspace.run_tests(
            commit, selected_tests=tests, timeout=self._hang_timeout
        )
        self._run_count += 1
        self._elapsed_seconds += report.seconds
        return [test for test in tests if report.has_passed(test)]

    async def _measure_coverage(self, tests: Sequence[TestId]) -> None:
        """Record which of `tests` execute each Python chunk, to improve the ranking."""
        paths = {chunk.file.path for chunk in self._chunks if chunk.file.path.endswith(".py")}
        if not paths or self._hang_timeout:  # A test that hangs records no coverage.
            return
        report = await self._workspace.run_tests(
            self._change.head, selected_tests=tests, coverage=paths
        )
        for chunk in self._chunks:
            lines = chunk.added_lines or (chunk.start_line - 1, chunk.start_line)
            self._covering_tests[chunk] = select_covering_tests(
                report.covered or {}, chunk.file.path, lines
            )

    def _score_chunk(self, chunk: DiffChunk, tests: Sequence[TestId]) -> tuple[bool, ...]:
        """Return a sort key that is higher the more likely `chunk` is to break `tests`."""
        path = chunk.file.path
        locations = [location for test in tests for location in self._frames[test]]
        stem = chunk.file.old_path.rpartition("/")[2].partition(".")[0]
        return (
            path in self._code_paths,
            not chunk.lines or any(_CODE_LINE.match(line.text) for line in chunk.lines),
            not is_test(path),
            any(self._chunk_by_location.get(location) is chunk for location in locations),
            not self._covering_tests.get(chunk, frozenset()).isdisjoint(tests),
            any(frame_path == path for frame_path, _ in locations),
            any(stem in str(test) or stem in self._failures[test] for test in tests),
            # Existing tests depend on existing code, so a rewrite ranks above an addition.
            any(line.kind == "-" for line in chunk.lines),
        )

    def _blame_by_frames(self, test: TestId) -> Blame | None:
        """Return a `Blame` for the first added line in the traceback of `test`, or None."""
        for path, line in self._frames[test]:
            if chunk := self._chunk_by_location.get((path, line)):
                return Blame(chunk, "nearest", line)
        return None

    def _blame_by_rank(self, test: TestId, chunks: Sequence[DiffChunk]) -> Blame:
        likeliest = max(chunks, key=lambda chunk: self._score_chunk(chunk, [test]))
        return Blame(likeliest, "nearest", self._find_traceback_line(likeliest, test))

    def _blame_chunk(
        self, chunk: DiffChunk, method: BlameMethod, tests: Sequence[TestId]
    ) -> dict[TestId, Blame]:
        return {
            test: Blame(chunk, method, self._find_traceback_line(chunk, test)) for test in tests
        }

    def _find_traceback_line(self, chunk: DiffChunk, test: TestId) -> int | None:
        """Return the first line in the traceback of `test` that `chunk` added, if any."""
        for path, line in self._frames[test]:
            if self._chunk_by_location.get((path, line)) is chunk:
                return line
        return None
