"""Count a review's test results, and explain each failure that is not a finding."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence

from reviewgraph.review.records import TestSummary, UncheckedCause, UncheckedTest
from reviewgraph.text.formatting import format_count, format_list
from reviewgraph.text.masking import make_excerpt
from reviewgraph.workspace.testing.comparison import has_failed_before
from reviewgraph.workspace.testing.identity import TestId
from reviewgraph.workspace.testing.results import TestReport
from reviewgraph.workspace.testing.tracebacks import NO_NETWORK, NO_SERVICE, extract_error_line

MAX_ERRORS = 5
NOTE_TEMPLATES: frozendict[UncheckedCause, str] = frozendict(
    {
        "cannot-run": (
            "These tests cannot run here: {}. Fix that, or leave them out with `--test CMD`."
        ),
        "failed-on-base": "These tests failed on base too: {}.",
        "flaky": "These tests are flaky: {}.",
        "no-base": "These tests fail, and cannot be compared with base: {}.",
    }
)
NEWLY_SKIPPED = "it passed on base, and is now skipped"


def summarize_unavailable_workspace(reason: str, has_tests: bool, file_count: int) -> TestSummary:
    """Return the summary for a workspace that has no sandbox or environment, for `reason`."""
    if not has_tests:
        return TestSummary(status="none", reason=reason)
    return TestSummary(status="not-run", could_not_run=max(file_count, 1), reason=reason)


def summarize_tests(
    base: TestReport | None,
    head: TestReport,
    *,
    reported: Collection[TestId],
    comparison_problem: str | None,
    newly_skipped: Sequence[TestId],
    omissions: Sequence[str],
    file_count: int,
) -> TestSummary:
    """Count the results in `head`, and decide whether the tests checked the change completely.

    `base` is None if nothing failed on head. `reported` holds the tests that became findings.
    `omissions` describes the parts of the change that the test command does not check.
    """
    if head.no_tests:
        if omissions:
            return TestSummary(status="not-run", reason=omissions[0])
        return TestSummary(status="none", reason=head.problem or "")
    unchecked = list(_classify_unreported_failures(base, head, reported)) if base else []
    unchecked += [
        UncheckedTest(test=str(test), cause="cannot-run", error=NEWLY_SKIPPED)
        for test in newly_skipped
    ]
    blocked = {entry.test for entry in unchecked if entry.cause == "cannot-run"}
    outcomes = Counter(result for test, result in head.results.items() if str(test) not in blocked)
    passed, failed = outcomes["passed"], outcomes["failed"] + outcomes["error"]
    unreached = len(base.passed - head.results.keys()) if base and head.problem else 0
    # A finding that the change stops the suite explains why the suite has no complete result.
    reason = "" if reported else head.problem or ""
    if comparison_problem and not (reason or reported):
        reason = f"{_format_cause_note(unchecked, 'no-base')} {comparison_problem}".strip()
    reason = reason or _find_incomplete_reason(base, head, unchecked, reported, omissions)
    has_run = bool(passed or reported or (failed and not head.problem))
    return TestSummary(
        status="complete" if not reason else "partial" if has_run else "not-run",
        command=make_excerpt(head.command.name),
        ran=passed + failed,
        passed=passed,
        failed=failed,
        skipped=outcomes["skipped"],
        could_not_run=(len(blocked) + unreached) or (0 if has_run else max(file_count, 1)),
        has_test_results=list(head.results) != [head.command],
        reason=reason,
        unchecked=tuple(unchecked),
        output=head.output if base else "",
        base_output=base.output if base and (base.problem or base.failing) else "",
    )


def list_summary_notes(summary: TestSummary) -> list[str]:
    """Return `summary.reason` and a note per cause in `summary.unchecked`, without duplicates."""
    notes = []
    if summary.status != "not-run" or summary.failed:  # Otherwise `reason` has the only error.
        notes = [_format_cause_note(summary.unchecked, cause) for cause in NOTE_TEMPLATES]
    others = (text for text in notes if text not in summary.reason)
    return list(filter(None, [summary.reason, *others]))


def is_environment_failure(failure: str, base: TestReport) -> bool:
    """Return whether `failure` comes from a missing network, service or installed package."""
    if NO_NETWORK.search(failure) or NO_SERVICE.search(failure):
        return True
    error = extract_error_line(failure)
    return any(name in error for name in base.missing_modules)


def has_same_error_on_base(failure: str, base: TestReport) -> bool:
    """Return whether `base` has a failure with the same non-assertion error line as `failure`."""
    error = extract_error_line(failure)
    return "assert" not in error.lower() and error in map(
        extract_error_line, base.failures.values()
    )


def _classify_unreported_failures(
    base: TestReport, head: TestReport, reported: Collection[TestId]
) -> Iterator[UncheckedTest]:
    """Yield an `UncheckedTest` for every failure in `head` that is not in `reported`."""
    for test, failure in head.failures.items():
        if head.command in reported or any(map(test.contains_test, reported)):
            continue
        fails_on_base = has_failed_before(test, base, head)
        is_new = not (fails_on_base or base.has_passed(test))
        cause: UncheckedCause
        error = make_excerpt(extract_error_line(failure), 300)
        if base.problem and not (base.no_tests or test in base.results):
            cause = "no-base"
        elif (
            is_environment_failure(failure, base)
            or any(name in error for name in head.missing_modules)
            or (is_new and has_same_error_on_base(failure, base))
        ):
            cause = "cannot-run"
        elif fails_on_base:
            cause = "cannot-run" if head.results[test] == "error" else "failed-on-base"
        else:
            cause = "flaky"
        yield UncheckedTest(test=str(test), cause=cause, error=error)


def _format_cause_note(unchecked: Sequence[UncheckedTest], cause: UncheckedCause) -> str:
    """Return a note that lists the `unchecked` tests with `cause` and their errors, or ""."""
    by_error = defaultdict(list)
    for entry in unchecked:
        if entry.cause == cause:
            by_error[entry.error].append(entry.test)
    parts = [f"{format_list(tests)} ({error or 'no output'})" for error, tests in by_error.items()]
    if omitted_count := len(parts[MAX_ERRORS:]):
        parts[MAX_ERRORS:] = [f"and others, with {format_count(omitted_count, 'more error')}"]
    return NOTE_TEMPLATES[cause].format("; ".join(parts)) if parts else ""


def _find_incomplete_reason(
    base: TestReport | None,
    head: TestReport,
    unchecked: Sequence[UncheckedTest],
    reported: Collection[TestId],
    omissions: Sequence[str],
) -> str:
    """Return the reason why a completed run still leaves the change unchecked, or ""."""
    # No sandbox has a network, so a user cannot make such tests run. They are tolerated if they
    # were failing before the change.
    offline = {
        str(test)
        for test, failure in head.failures.items()
        if base and base.exit_code and NO_NETWORK.search(failure)
    }
    if any(entry.cause == "cannot-run" and entry.test not in offline for entry in unchecked):
        return _format_cause_note(unchecked, "cannot-run")
    if omissions:
        return omissions[0]
    if sum(entry.cause != "flaky" for entry in unchecked) > len(head.passed) + len(reported):
        return "Most tests fail with or without the change, so they cannot check it."
    return ""
