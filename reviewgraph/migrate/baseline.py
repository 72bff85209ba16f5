"""The migration's first step: build the test baseline, and reject an unusable test suite."""

from reviewgraph.engine.node import Node
from reviewgraph.errors import UsageError
from reviewgraph.migrate.request import MigrationRequest
from reviewgraph.patches.command_output import sanitize_output
from reviewgraph.paths import is_test, matches_patterns
from reviewgraph.text.formatting import format_list
from reviewgraph.workspace.testing.baseline import Baseline, get_baseline
from reviewgraph.workspace.testing.identity import TestId
from reviewgraph.workspace.workspace import open_workspace

MAX_LISTED_TESTS = 10


async def build_migration_baseline(node: Node, request: MigrationRequest) -> tuple[str, ...]:
    """Build the baseline of the migration's base commit, and return notes on excluded tests."""
    workspace = await node.context.get_resource(open_workspace)
    if reason := await workspace.get_unavailable_reason():
        raise UsageError(f"A migration must run the project's tests, and cannot. {reason}")
    baseline = await get_baseline(node, request.base)
    report, test_count = baseline.report, sum(map(len, baseline.tests_by_file.values()))
    failing = sorted(report.failing - set(baseline.flaky))
    # Explicit modules have their own checks, and their task may be to fix a failing suite.
    if request.modules is None:
        _require_usable_suite(request, baseline, failing)
    node.set_note(f"{test_count} passing")
    notes = []
    if not test_count:
        notes.append(f"The baseline has no tests. {report.problem or 'No test passes.'}")
    elif report.problem:
        notes.append(f"The baseline is incomplete. {report.problem}")
    for tests, condition in ((failing, "already fail"), (baseline.flaky, "are flaky")):
        if tests:
            names = format_list(list(map(str, tests)), MAX_LISTED_TESTS)
            notes.append(f"These tests {condition}, and are excluded from the baseline: {names}.")
    if test_count and not baseline.supports_selection:
        notes.append("The test command cannot select tests, so they run only during integration.")
    return tuple(notes)


def _require_usable_suite(
    request: MigrationRequest, baseline: Baseline, failing: list[TestId]
) -> None:
    """Raise `UsageError` if no test passes, or a test file outside the migration does not load."""
    report = baseline.report
    if report.problem or not baseline.tests_by_file:
        output = "" if report.problem else sanitize_output(report.output)[-600:]
        raise UsageError(
            f"No test passes, so no test can check the migration. {report.problem or ''}\n"
            f"{output}\nSet the test command with --test CMD, or disable tests with --test true."
        )
    for test in failing:
        is_load_error = report.results[test] == "error" and not test.name and is_test(test.file)
        if is_load_error and not matches_patterns(request.spec.paths, test.file):
            cause = sanitize_output(report.failures[test]).rpartition("\n")[2]
            raise UsageError(
                f"The tests in {test} cannot be collected: {cause}\n"
                "Fix that, or exclude the file from the test command with --test CMD."
            )
