"""Run the project's tests on head and base, and classify the failures."""

import asyncio
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Annotated, Literal

from pydantic import Field

from reviewgraph.engine.node import Node
from reviewgraph.records import Commit, Record
from reviewgraph.review.analyzers.regressions.disabled import find_disabled_tests
from reviewgraph.review.analyzers.regressions.omissions import list_omissions
from reviewgraph.review.analyzers.regressions.summary import (
    has_same_error_on_base,
    is_environment_failure,
    list_summary_notes,
    summarize_tests,
    summarize_unavailable_workspace,
)
from reviewgraph.review.records import Change, TestSummary
from reviewgraph.text.formatting import format_list
from reviewgraph.text.masking import make_excerpt
from reviewgraph.workspace.testing.comparison import has_failed_before
from reviewgraph.workspace.testing.detection import list_test_files
from reviewgraph.workspace.testing.identity import TestId
from reviewgraph.workspace.testing.regressions import (
    Regressions,
    find_broken_command,
    find_broken_tests,
)
from reviewgraph.workspace.testing.results import TestReport
from reviewgraph.workspace.testing.tracebacks import extract_error_line, summarize_output
from reviewgraph.workspace.workspace import Workspace, open_workspace

_MAX_FAILURE_GROUPS = 40
MAX_LISTED_TESTS = 8

type FailureKind = Literal["broken", "added", "skipped", "deleted", "replaced"]
"""What the change did to a test. `replaced` means deleted from a file that tests new behaviour."""


class FailureGroup(Record):
    """A test that failed twice on head or, above `_MAX_FAILURE_GROUPS`, all with one error."""

    tests: tuple[TestId, ...]
    """At most `MAX_LISTED_TESTS` of the tests."""
    test_count: Annotated[int, Field(alias="total")]
    text: str
    """The output of the first test."""
    kind: FailureKind

    @property
    def is_disabled(self) -> bool:
        """Whether head does not run the tests, so that they failed only after being restored."""
        return self.kind not in ("broken", "added")

    @property
    def error_line(self) -> str:
        """The error message in `text`. A test with no file may represent a whole command."""
        return extract_error_line(self.text) if self.tests[0].file else summarize_output(self.text)


class SuiteJob(Record):
    """A request to run the project's tests on `change`."""

    change: Change
    lens: str
    """The lens under which broken tests are reported."""


class SuiteResult(Record):
    """The test counts of a review, and the failures that the change causes."""

    summary: TestSummary
    failures: tuple[FailureGroup, ...] = ()
    notes: tuple[str, ...] = ()
    hang_timeout: float | None = None
    """The timeout in seconds for rerunning the tests, if they hang."""
    restored: Commit | None = None
    """Head with base's tests, on which the skipped and deleted ones failed."""


async def run_suite(node: Node, job: SuiteJob) -> SuiteResult:
    """Run the tests and classify their failures. No change is exempt: a test may read any file."""
    workspace = await node.context.get_resource(open_workspace)
    suite = await _run_and_compare_tests(node, workspace, job.change)
    node.is_provisional = suite.summary.is_incomplete
    node.set_note(suite.summary.describe_counts())
    notes = (*list_summary_notes(suite.summary), *suite.notes)
    return suite.model_copy(update={"notes": notes})


async def _run_and_compare_tests(node: Node, workspace: Workspace, change: Change) -> SuiteResult:
    if not workspace.settings.run_tests:
        return SuiteResult(summary=TestSummary(status="disabled"))
    if reason := await workspace.get_unavailable_reason():
        files = await asyncio.to_thread(list_test_files, workspace.repository, change.head)
        has_tests = bool(files or await workspace.get_runner(change.head))
        return SuiteResult(summary=summarize_unavailable_workspace(reason, has_tests, len(files)))
    node.set_note("running on head")
    head = await workspace.run_tests(change.head)
    base, broken, added = None, Regressions(), dict[TestId, str]()
    if not head.no_tests and (head.problem or head.failing):
        node.set_note("running on base")
        base = await workspace.run_tests(change.base)
        broken, added = await _compare_with_base(workspace, change, base, head)
    disabled = await find_disabled_tests(workspace, change, head)
    failures = [*_group_failures(broken.tests, "broken"), *_group_failures(added, "added")]
    for kind, tests in disabled.failures.items():
        failures += _group_failures(tests, kind)
    files = []
    if head.problem:
        files = await asyncio.to_thread(list_test_files, workspace.repository, change.head)
    omissions = await list_omissions(workspace, change, base, head)
    summary = summarize_tests(
        base,
        head,
        reported={*broken.tests, *added},
        comparison_problem=None if broken.no_tests else broken.problem,
        newly_skipped=disabled.skipped,
        omissions=omissions,
        file_count=len(files),
    )
    notes = [*omissions]
    if disabled.absent:
        names = format_list(list(map(str, disabled.absent)))
        notes.append(f"These tests passed on base, and no longer exist to be run: {names}.")
    return SuiteResult(
        summary=summary,
        failures=tuple(failures),
        notes=tuple(notes),
        hang_timeout=broken.hang_timeout,
        restored=disabled.restored,
    )


async def _compare_with_base(
    workspace: Workspace, change: Change, base: TestReport, head: TestReport
) -> tuple[Regressions, dict[TestId, str]]:
    """Return the tests that the change broke, and the failing tests that it added."""
    broken = await find_broken_tests(workspace, change.base, change.head)
    if head.stopped or head.command in broken.tests or (broken.problem and not broken.no_tests):
        return broken, {}
    new_failures = {
        test: text
        for test, text in head.failures.items()
        if test != head.command
        and not base.has_passed(test)
        and not has_failed_before(test, base, head)
    }
    blocked = {
        test
        for test, text in new_failures.items()
        if is_environment_failure(text, base) or has_same_error_on_base(text, base)
    }
    added = {test: text for test, text in new_failures.items() if test not in blocked}
    if added:
        # A parameter such as the time of day changes a test's id in the rerun.
        functions = sorted(set(map(TestId.strip_parameters, added)))
        rerun = await workspace.run_tests(change.head, selected_tests=functions, rerun=True)
        added = {test: text for test, text in added.items() if has_failed_before(test, rerun, head)}
    if not (broken.tests or added or blocked or broken.no_tests):
        command = await find_broken_command(workspace, change.base, change.head)
        broken = broken.model_copy(update={"tests": command})
    return broken, added


def _group_failures(failures: Mapping[TestId, str], kind: FailureKind) -> Iterator[FailureGroup]:
    """Yield one group per test or, above `_MAX_FAILURE_GROUPS` tests, per normalized error."""
    groups: dict[object, list[TestId]] = defaultdict(list)
    for test, text in failures.items():
        error = re.sub(r"\d+|'[^']*'|\"[^\"]*\"", "", extract_error_line(text))[:60]
        key = test if len(failures) <= _MAX_FAILURE_GROUPS else error
        groups[key if key in groups or len(groups) < _MAX_FAILURE_GROUPS else ""].append(test)
    for tests in groups.values():
        text = make_excerpt(failures[tests[0]], 3000)
        yield FailureGroup(
            tests=tuple(tests[:MAX_LISTED_TESTS]), test_count=len(tests), text=text, kind=kind
        )
