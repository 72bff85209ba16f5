"""Find the tests that a change broke, excluding flaky tests and tests that already failed."""

import asyncio
import re
from collections.abc import Mapping, Sequence

from pydantic import Field

from reviewgraph.git.diff import compute_diff
from reviewgraph.git.repository import Repository
from reviewgraph.paths import is_manifest
from reviewgraph.records import Commit, Record
from reviewgraph.workspace.testing import comparison
from reviewgraph.workspace.testing.identity import TestId
from reviewgraph.workspace.testing.results import TestReport
from reviewgraph.workspace.testing.tracebacks import parse_frames
from reviewgraph.workspace.workspace import Workspace

EXTRA_RERUN_COUNT = 3
"""The extra reruns of a possibly flaky failure, for a run within either MAX_CHEAP_* limit."""
MAX_CHEAP_TEST_COUNT = 40
MAX_CHEAP_SUITE_SECONDS = 10
HANG_FACTOR = 10
"""A suite hangs if it times out after this many times its previous duration."""
PACKAGE_NAME = re.compile(r"(?<![\w.])[@a-z][\w@./]*")


class Regressions(Record):
    """The tests that regressed between two commits."""

    tests: dict[TestId, str] = Field(default_factory=dict)
    """The failure text of each test that passed before, and now fails or cannot be loaded."""
    missing: tuple[TestId, ...] = ()
    """The tests that passed before, and are now skipped or absent."""
    problem: str | None = None
    """The error message, if the commits could not be compared."""
    no_tests: bool = False
    """Whether `problem` is that there were no tests before, rather than that they could not run."""
    hang_timeout: float | None = None
    """If the tests now hang: the timeout in seconds that detects it."""


async def find_suite_regressions(
    workspace: Workspace, before: Commit, after: Commit
) -> Regressions:
    """Return the regressions of the full suite from `before` to `after`.

    If no single test broke, compare the failing subtests, then the command's exit code.
    """
    regressions = await find_broken_tests(workspace, before, after)
    if regressions.tests or regressions.problem:
        return regressions
    old, new = await _test_both_commits(workspace, before, after, (), rerun=False)
    tests = comparison.find_new_subtest_failures(old, new)
    if not tests:
        tests = await find_broken_command(workspace, before, after)
    return regressions.model_copy(update={"tests": tests})


async def find_broken_tests(
    workspace: Workspace, before: Commit, after: Commit, selected_tests: Sequence[TestId] = ()
) -> Regressions:
    """Return the regressions among `selected_tests`, or in the full suite if that is empty."""
    # An unusable run of the full suite may have taken minutes, so it is not repeated.
    if not selected_tests and (unusable := workspace.unusable_reports.get(before)):
        return Regressions(problem=unusable.problem, no_tests=unusable.no_tests)
    old, new = await _test_both_commits(workspace, before, after, selected_tests, rerun=False)
    if old.problem:
        return Regressions(problem=old.problem, no_tests=old.no_tests)
    if new.stopped:
        return await _confirm_hang(workspace, after, old, new)
    dependencies = await asyncio.to_thread(
        _find_new_dependencies, workspace.repository, before, after, old, new
    )
    if dependencies:
        cause = f"The change needs {', '.join(dependencies)}, which is missing."
        return Regressions(problem=f"{cause} Install it in the project's environment.")
    failures = comparison.find_new_failures(old, new)
    confirmed = await _confirm_failures(workspace, before, after, failures, new, selected_tests)
    return Regressions(tests=confirmed, missing=comparison.find_missing_tests(old, new))


async def find_broken_command(
    workspace: Workspace, before: Commit, after: Commit
) -> dict[TestId, str]:
    """Return the test command's id and output, if it always passes on `before` but not `after`."""
    old, new = await _test_both_commits(workspace, before, after, (), rerun=False)
    if old.exit_code or old.command in old.results or not new.exit_code or new.no_tests:
        return {}
    failures = {new.command: new.get_failure(new.command) or ""}
    return await _confirm_failures(workspace, before, after, failures, new, ())


async def _confirm_failures(
    workspace: Workspace,
    before: Commit,
    after: Commit,
    failures: Mapping[TestId, str],
    new: TestReport,
    selected_tests: Sequence[TestId],
) -> dict[TestId, str]:
    """Return the `failures` that pass on `before` and fail on `after` in every rerun."""
    if not failures:
        return {}
    deterministic = await asyncio.to_thread(
        _find_deterministic_failures, workspace.repository, before, after, new, failures
    )
    runner = await workspace.get_runner(before)
    can_isolate = bool(runner and runner.supports_test_ids) and new.command not in failures

    async def rerun_tests(tests: set[TestId], isolated: bool) -> set[TestId]:
        """Return the `tests` that again pass on `before` and fail on `after`."""
        if not tests:
            return set()
        selection = sorted(tests) if isolated else selected_tests
        base, head = await _test_both_commits(workspace, before, after, selection, rerun=True)
        if head.stopped:
            return set()
        return {
            test for test in tests if base.has_passed(test) and head.get_failure(test) is not None
        }

    # Isolated reruns are fast, so they come first. An order-dependent failure needs all tests.
    undecided, confirmed = set(failures), set[TestId]()
    for isolated in (True, False) if can_isolate else (False,):
        reproduced = await rerun_tests(undecided, isolated)
        possibly_flaky = reproduced - deterministic
        # Two runs per commit would confirm one in ten of the tests that fail half the time.
        is_cheap = new.seconds < MAX_CHEAP_SUITE_SECONDS or (
            isolated and len(possibly_flaky) <= MAX_CHEAP_TEST_COUNT
        )
        for _ in range(EXTRA_RERUN_COUNT if is_cheap else 1):
            possibly_flaky = await rerun_tests(possibly_flaky, isolated)
        confirmed |= possibly_flaky | (reproduced & deterministic)
        undecided -= reproduced
    return {test: failures[test] for test in sorted(confirmed)}


async def _confirm_hang(
    workspace: Workspace, after: Commit, old: TestReport, new: TestReport
) -> Regressions:
    """Rerun the test or command that was stopped in `new`. A second stop is a regression.

    A timeout is not a regression if the suite was already close to the timeout in `old`.
    """
    timeout = HANG_FACTOR * max(old.seconds, 0.5)
    if not new.timed_out:
        timeout = workspace.settings.test_timeout
    elif new.seconds < timeout:
        return Regressions(problem=new.problem)
    text = f"{(new.problem or '').partition('. ')[0]}.\n"
    text += f"Before the change the suite ended in {old.seconds:.1f} s."
    for test in (*filter(old.has_passed, new.unfinished[:1]), new.command):
        report = await workspace.run_tests(
            after, selected_tests=[test], timeout=timeout, rerun=True
        )
        if report.stopped:
            return Regressions(tests={test: text}, hang_timeout=timeout)
    return Regressions(problem=new.problem)


async def _test_both_commits(
    workspace: Workspace,
    before: Commit,
    after: Commit,
    selected_tests: Sequence[TestId],
    rerun: bool,
) -> tuple[TestReport, TestReport]:
    return await asyncio.gather(
        workspace.run_tests(before, selected_tests=selected_tests, rerun=rerun),
        workspace.run_tests(after, selected_tests=selected_tests, rerun=rerun),
    )


def _find_deterministic_failures(
    repository: Repository,
    before: Commit,
    after: Commit,
    new: TestReport,
    failures: Mapping[TestId, str],
) -> set[TestId]:
    """Return the `failures` unlikely to be flaky: load errors, and errors on added lines."""
    added_lines = {file.path: file.added_lines for file in compute_diff(repository, before, after)}
    return {
        test
        for test, text in failures.items()
        if test != new.command or not new.results
        if test not in new.results
        or any(line in added_lines[path] for path, line in parse_frames(text, added_lines))
    }


def _find_new_dependencies(
    repository: Repository, before: Commit, after: Commit, old: TestReport, new: TestReport
) -> list[str]:
    """Return the modules that the change imports and declares, but that are not installed.

    These are a problem of the environment, not a bug in the change.
    """
    names = [name for name in new.missing_modules if name not in old.missing_modules]
    if not names:
        return []
    changed_paths = repository.list_changed_paths(before, after)
    changed_modules = {
        part.removesuffix(".py") for path in changed_paths for part in path.split("/")
    }
    declared = _read_declared_names(repository, after)
    # An import's name may differ from its package's, as with yaml and PyYAML.
    has_new_declarations = not declared <= _read_declared_names(repository, before)
    return [
        name
        for name in names
        if name not in changed_modules
        and (has_new_declarations or _normalize_name(name) in declared)
    ]


def _read_declared_names(repository: Repository, commit: Commit) -> set[str]:
    manifests = filter(is_manifest, repository.list_files(commit))
    text = "\n".join(repository.read_text(commit, path) or "" for path in manifests)
    return set(PACKAGE_NAME.findall(_normalize_name(text)))


def _normalize_name(text: str) -> str:
    return text.lower().replace("-", "_")
