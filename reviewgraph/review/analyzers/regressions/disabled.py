"""Find the tests that a change skips or deletes, and run their base versions on head's code."""

import asyncio
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from reviewgraph.git.repository import Repository
from reviewgraph.paths import is_runner_setting, is_test, is_testable_source
from reviewgraph.records import Commit
from reviewgraph.review.analyzers.regressions.chunks import DiffChunk, revert_chunks, split_change
from reviewgraph.review.evidence.execution import UNDEFINED_NAME_ERROR
from reviewgraph.review.records import Change
from reviewgraph.source.file import SourceFile
from reviewgraph.source.patterns import LOOSE_ASSERTION, LOOSE_SKIP
from reviewgraph.workspace.testing.comparison import find_missing_tests
from reviewgraph.workspace.testing.detection import is_python_test
from reviewgraph.workspace.testing.identity import TestId
from reviewgraph.workspace.testing.regressions import Regressions, find_broken_tests
from reviewgraph.workspace.testing.results import TestReport
from reviewgraph.workspace.testing.tracebacks import parse_frames
from reviewgraph.workspace.workspace import Workspace

RUST_TEST = re.compile(r"#\[(?:\w+::)?test\b")
DOCTEST = re.compile(r"^\s*>>> ")
EARLY_RETURN = re.compile(r"\s*return;?\s*(?:#.*|//.*)?$")
RUST_IGNORE = re.compile(r"#\[ignore\b")
COMMENT = re.compile(r"\s*(?:#|//)(?!\[)")

type DisablingMethod = Literal["skipped", "deleted", "replaced"]


class DisabledTests(NamedTuple):
    """The results of the tests that a change skips, deletes or weakens."""

    failures: Mapping[DisablingMethod, Mapping[TestId, str]] = frozendict()
    """The output of the tests that fail on `restored`."""
    restored: Commit | None = None
    """Head with base's tests, test data and runner settings."""
    skipped: Sequence[TestId] = ()
    """The tests that head skips and that have no result on `restored` either."""
    absent: Sequence[TestId] = ()
    """The tests that are missing on head and have no result on `restored` either."""


async def find_disabled_tests(
    workspace: Workspace, change: Change, head: TestReport
) -> DisabledTests:
    """Restore base's tests on top of `change.head`, and run those that `head` no longer runs."""
    if head.stopped or head.interrupted:  # Missing results then do not indicate disabled tests.
        return DisabledTests()
    repository = workspace.repository
    chunks = await asyncio.to_thread(split_change, repository, change)
    runner = await workspace.get_runner(change.base)
    selection = _select_base_tests(chunks, head)
    if not runner or selection is None:
        return DisabledTests()
    # If head has failures, base's full result is already cached.
    if head.failing or not runner.supports_test_ids:
        selection = []
    base = await workspace.run_tests(change.base, selected_tests=selection)
    missing = find_missing_tests(base, head)
    weakening_chunks = [chunk for chunk in chunks if _weakens_test(chunk)]
    # A command with no per-test results shows no missing test, so only the diff is evidence.
    relies_on_diff = base.passed == {base.command} and bool(
        weakening_chunks or any(map(_may_disable_test, chunks))
    )
    if not (missing or weakening_chunks or relies_on_diff):
        return DisabledTests()

    restored = await asyncio.to_thread(_restore_tests, repository, change, chunks)
    files = {test.file for test in missing} | {chunk.file.old_path for chunk in weakening_chunks}
    selected_files = (
        [TestId(file) for file in sorted(files)] if all(files) and not relies_on_diff else []
    )
    broken = Regressions(missing=missing)
    if restored != change.head:
        broken = await find_broken_tests(workspace, change.base, restored, selected_files)
    # Removing a parametrized case shifts the later indexes, so it is the last id that is missing.
    missing_stems = set(map(_strip_indexes, missing))
    disabled = {
        test: text
        for test, text in broken.tests.items()
        if head.get_failure(test) is None
        if relies_on_diff
        or _strip_indexes(test) in missing_stems
        or _fails_in_disabled_code(repository, change, text, weakening_chunks)
    }
    updated_files = (
        await _find_updated_test_files(workspace, change, chunks, selected_files)
        if disabled
        else ()
    )
    failures: dict[DisablingMethod, dict[TestId, str]] = defaultdict(dict)
    for test, text in disabled.items():
        kind: DisablingMethod = "replaced" if test.file in updated_files else "deleted"
        failures["skipped" if _is_skipped(test, head) else kind][test] = text
    unchecked = [test for test in missing if broken.problem or test in broken.missing]
    skipped = [test for test in unchecked if _is_skipped(test, head)]
    absent = [test for test in unchecked if test not in skipped]
    return DisabledTests(failures, restored, skipped, absent)


async def _find_updated_test_files(
    workspace: Workspace,
    change: Change,
    chunks: Sequence[DiffChunk],
    selected_files: Sequence[TestId],
) -> set[str]:
    """Return the edited test files with new failures on base's code: they test new behaviour."""
    paths = {chunk.file.path for chunk in chunks if chunk.added_lines and is_test(chunk.file.path)}
    if not paths:
        return set()
    repository = workspace.repository
    commit = await asyncio.to_thread(repository.copy_paths, change.base, change.head, paths)
    old_report = await workspace.run_tests(change.base, selected_tests=selected_files)
    new_report = await workspace.run_tests(commit, selected_tests=selected_files)
    return {test.file for test in new_report.failing - old_report.failing}


def _select_base_tests(chunks: Sequence[DiffChunk], head: TestReport) -> list[TestId] | None:
    """Return the files whose tests the change may have disabled: [] for all, None for none."""
    paths = {test.file for test, status in head.results.items() if status == "skipped"}
    for chunk in chunks:
        file = chunk.file
        if is_python_test(file.old_path):
            if file.status != "added":
                paths.add(file.old_path)
        elif (
            is_runner_setting(file.path)
            or (file.status != "added" and _changes_test_input(chunk))
            or _disables_rust_test(chunk)
            or _has_matching_line(chunk, "-", DOCTEST)
        ):
            return []
    return [TestId(path) for path in sorted(paths)] or None


def _restore_tests(repository: Repository, change: Change, chunks: Sequence[DiffChunk]) -> Commit:
    """Return a commit with head's code and base's tests, test data and runner settings."""
    commit = revert_chunks(repository, change, list(filter(_disables_rust_test, chunks)))
    files = (chunk.file for chunk in chunks if _changes_test_input(chunk))
    paths = {path for file in files for path in (file.path, file.old_path)}
    return repository.copy_paths(commit, change.base, paths)


def _changes_test_input(chunk: DiffChunk) -> bool:
    """Return whether `chunk` is in a test file, a runner setting or a deleted data file.

    A deleted data file counts because tests may be generated from such files.
    """
    path = chunk.file.old_path
    is_deleted_data = chunk.file.status == "deleted" and not is_testable_source(path)
    return is_test(path) or is_runner_setting(path) or is_deleted_data


def _disables_rust_test(chunk: DiffChunk) -> bool:
    """Return whether `chunk` deletes a Rust test or adds `#[ignore]`.

    Rust's unit tests are in source files, so only these chunks can be reverted, not the file.
    """
    if chunk.file.status != "modified" or not chunk.file.path.endswith(".rs"):
        return False
    is_deletion = not chunk.added_lines and _has_matching_line(chunk, "-", RUST_TEST)
    return is_deletion or _has_matching_line(chunk, "+", RUST_IGNORE)


def _weakens_test(chunk: DiffChunk) -> bool:
    """Return whether `chunk` removes an assertion from a test, or returns before one."""
    if chunk.file.status != "modified" or not is_test(chunk.file.path):
        return False
    if _has_matching_line(chunk, "+", EARLY_RETURN):
        return True
    return _has_matching_line(chunk, "-", LOOSE_ASSERTION) and not _has_matching_line(
        chunk, "+", LOOSE_ASSERTION
    )


def _may_disable_test(chunk: DiffChunk) -> bool:
    """Return whether `chunk` deletes a test file, or adds a line that matches `LOOSE_SKIP`."""
    is_deleted = chunk.file.status == "deleted"
    return is_test(chunk.file.old_path) and (
        is_deleted or _has_matching_line(chunk, "+", LOOSE_SKIP)
    )


def _has_matching_line(chunk: DiffChunk, kind: str, pattern: re.Pattern[str]) -> bool:
    """Return whether `pattern` matches a line of `kind` ("+" or "-") that is not a comment."""
    code = (line for line in chunk.lines if line.kind == kind and not COMMENT.match(line.text))
    return any(pattern.search(line.text) for line in code)


def _strip_indexes(test: TestId) -> TestId:
    return TestId(test.file, re.sub(r"\d+", "", test.strip_parameters().name))


def _is_skipped(test: TestId, head: TestReport) -> bool:
    """Return whether `test` or its file has the result `skipped`."""
    return "skipped" in (head.results.get(test), head.results.get(TestId(test.file)))


def _fails_in_disabled_code(
    repository: Repository, change: Change, failure: str, weakening_chunks: Sequence[DiffChunk]
) -> bool:
    """Return whether `weakening_chunks` remove or bypass a line in the traceback `failure`.

    Any other failure belongs to a test whose expectation the change updates.
    """
    if UNDEFINED_NAME_ERROR.search(failure):
        return False
    for chunk in weakening_chunks:
        path = chunk.file.path
        lines = [number for _, number in parse_frames(failure, {path})]
        if any(line.old in lines for line in chunk.lines):
            return True
        if _has_matching_line(chunk, "+", EARLY_RETURN):
            old = SourceFile.from_commit(repository, change.base, path)
            new = SourceFile.from_commit(repository, change.head, path)
            if new.find_scope(chunk.start_line) in map(old.find_scope, lines):
                return True
    return False
