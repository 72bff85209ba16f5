"""Check many commits against one baseline: the tests that passed twice on the base commit.

A baseline test regresses if it fails, is skipped or is no longer collected.
"""

import asyncio
import posixpath
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache

from reviewgraph.engine.node import Node
from reviewgraph.engine.steps import gather_branches
from reviewgraph.git.repository import Repository
from reviewgraph.records import Commit
from reviewgraph.source.assertions import pair_functions
from reviewgraph.source.python_ast import parse_source_bytes
from reviewgraph.workspace.testing.comparison import (
    find_flaky_tests,
    find_new_failures,
    find_new_subtest_failures,
    find_regressed_tests,
)
from reviewgraph.workspace.testing.identity import TestId
from reviewgraph.workspace.testing.results import TestReport
from reviewgraph.workspace.workspace import Workspace, open_workspace

NOT_COLLECTED = "no longer collected"
SKIPPED = "now skipped"
TIMEOUT_FACTOR = 20
"""A suite that takes this many times its baseline duration is considered to hang."""


@dataclass(frozen=True)
class Baseline:
    """The test results of a base commit.

    Each machine builds the baseline from its own test runs, so no step passes it to another.
    """

    commit: Commit
    report: TestReport
    tests_by_file: Mapping[str, frozenset[TestId]]
    """The tests that passed in both runs, by file."""
    flaky: tuple[TestId, ...]
    coverage: Mapping[str, Mapping[int, tuple[TestId, ...]]] = frozendict()
    """The tests that executed each line, by path and line number."""
    supports_selection: bool = False
    """Whether the runner can run a subset of the tests."""
    exits_zero: bool = False
    """Whether the test command exited 0 in both runs, in which case it must keep doing so."""

    @property
    def selectable_files(self) -> list[str]:
        """The test files that the runner can run individually."""
        return sorted(filter(None, self.tests_by_file)) if self.supports_selection else []


async def get_baseline(node: Node, commit: Commit) -> Baseline:
    """Return the baseline of `commit`, which is built once per workspace."""
    workspace = await node.context.get_resource(open_workspace)
    key = ("baseline", commit)
    return await workspace.shared_tasks.run_once(key, lambda: _build_baseline(workspace, commit))


async def find_regressions(
    workspace: Workspace,
    baseline: Baseline,
    head: Commit,
    selected_tests: Sequence[TestId],
    may_remove: Sequence[str],
    coverage: Sequence[str] = (),
    rerun: bool = False,
) -> tuple[dict[TestId, str], TestReport]:
    """Run tests on `head`, and return the reason for each regression, and the report.

    `selected_tests` holds test ids and files; if it is empty, the full suite runs. Tests that match
    a pattern in `may_remove` may be skipped or deleted. `coverage` names the files to trace.
    """
    timeout = min(120 + TIMEOUT_FACTOR * baseline.report.seconds, workspace.settings.test_timeout)
    report = await workspace.run_tests(
        head, selected_tests=selected_tests, coverage=coverage, rerun=rerun, timeout=timeout
    )
    files = (
        [test.file for test in selected_tests if not test.name]
        if selected_tests
        else baseline.tests_by_file
    )
    expected = {test for file in files for test in baseline.tests_by_file.get(file, ())}
    expected |= {
        test for test in selected_tests if test in baseline.tests_by_file.get(test.file, ())
    }
    reasons = await asyncio.to_thread(
        _get_regression_reasons, workspace.repository, baseline, head, report, expected
    )
    regressions = {
        test: reason
        for test, reason in reasons.items()
        if not (reason in (NOT_COLLECTED, SKIPPED) and is_removal_allowed(may_remove, str(test)))
    }
    if not regressions:
        regressions = _find_group_failures(baseline, report, is_full_suite=not selected_tests)
    return regressions, report


def is_removal_allowed(patterns: Iterable[str], test_id: str) -> bool:
    """Return whether one of `patterns` matches `test_id`, or its file, name or function."""
    test = TestId.from_string(test_id)
    names = (test, test.strip_parameters(), TestId(test.file, test.function), *test, test.function)
    return any(
        name == pattern or fnmatchcase(name, pattern)
        for pattern in patterns
        for name in filter(None, map(str, names))
    )


async def _build_baseline(workspace: Workspace, commit: Commit) -> Baseline:
    first, second = await gather_branches(
        workspace.run_tests(commit, coverage=coverage) for coverage in (False, True)
    )
    if second.problem and not first.problem:
        second = await workspace.run_tests(commit, rerun=True)
    tests_by_file: dict[str, set[TestId]] = {}
    for test in first.passed & second.passed:
        tests_by_file.setdefault(test.file, set()).add(test)
    runner = await workspace.get_runner(commit)
    return Baseline(
        commit=commit,
        report=first,
        tests_by_file={path: frozenset(tests) for path, tests in tests_by_file.items()},
        flaky=find_flaky_tests(first, second),
        coverage=second.covered or {},
        supports_selection=bool(runner and runner.selection_method),
        exits_zero=all(report.has_passed(report.command) for report in (first, second)),
    )


def _find_group_failures(
    baseline: Baseline, report: TestReport, is_full_suite: bool
) -> dict[TestId, str]:
    """Return the failures in `report` of files, subtests or the command that `baseline` lacks."""
    failures = find_new_failures(baseline.report, report)
    groups = {test: text for test, text in failures.items() if test not in baseline.report.results}
    if groups:
        return groups
    if worsened := find_new_subtest_failures(baseline.report, report):
        return worsened
    has_command_failed = not (report.has_passed(report.command) or report.no_tests)
    if is_full_suite and baseline.exits_zero and has_command_failed:
        return {baseline.report.command: report.get_failure(report.command) or report.output}
    return {}


def _get_regression_reasons(
    repository: Repository,
    baseline: Baseline,
    head: Commit,
    report: TestReport,
    expected: set[TestId],
) -> dict[TestId, str]:
    """Return the reason why each `expected` test does not pass in `report`."""

    @cache
    def get_renames(path: str) -> dict[str, str]:
        return _find_renamed_functions(repository, baseline.commit, head, path)

    def get_current_function(test: TestId) -> str:
        return get_renames(test.file).get(test.function, test.function)

    # The keys omit the extension, because a migration may move a.test.js to a.test.ts.
    regressed = find_regressed_tests(
        baseline.report,
        report,
        expected,
        get_old_key=lambda test: (posixpath.splitext(test.file)[0], get_current_function(test)),
        get_new_key=lambda test: (posixpath.splitext(test.file)[0], test.function),
    )
    reasons = {}
    for test in regressed:
        if test not in report.results:
            reasons[test] = _get_missing_result_reason(
                report, test.file, get_current_function(test)
            )
        elif report.results[test] == "skipped":
            reasons[test] = SKIPPED
        else:
            reasons[test] = report.failures.get(test, "fails")
    return reasons


def _get_missing_result_reason(report: TestReport, path: str, function: str) -> str:
    """Return why `report` has no passing result for the test `function` in `path`."""
    if file_failure := report.failures.get(TestId(path)):
        return file_failure
    if not report.results and report.problem:
        return f"{report.problem}\n{report.output[-1500:]}"
    for test, text in report.failures.items():
        if test.file == path and test.function == function:
            return text
    return report.problem or NOT_COLLECTED


def _find_renamed_functions(
    repository: Repository, base: Commit, head: Commit, path: str
) -> dict[str, str]:
    """Map each test function of the Python file `path` at `base` to its name at `head`."""
    if not path.endswith(".py"):
        return {}
    before, after = (
        parse_source_bytes(repository.read_bytes(commit, path) or b"") for commit in (base, head)
    )
    if not (before and after):
        return {}
    return {old.name: new.name for old, new in pair_functions(before, after) if new}
