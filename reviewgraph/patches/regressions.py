"""Convert test regressions to a `CheckFailure`."""

from collections.abc import Mapping

from reviewgraph.patches.command_output import sanitize_output
from reviewgraph.patches.records import CheckFailure
from reviewgraph.records import Commit
from reviewgraph.workspace.testing.baseline import NOT_COLLECTED, SKIPPED
from reviewgraph.workspace.testing.identity import TestId
from reviewgraph.workspace.workspace import Workspace

MAX_LISTED_TESTS = 20
MAX_QUOTED_REASONS = 3
MAX_REASON_CHARACTERS = 900


async def build_regression_failure(
    workspace: Workspace, head: Commit, regressions: Mapping[TestId, str]
) -> CheckFailure:
    """Return a failure for `regressions`, with a command that reproduces the first on `head`.

    Its detail quotes up to `MAX_QUOTED_REASONS` distinct reasons.
    """
    tests = sorted(regressions)
    test_by_reason = {regressions[test]: test for test in reversed(tests)}
    cause = "breaks tests"
    if test_by_reason.keys() == {SKIPPED}:
        cause = "skips a test"
    elif test_by_reason.keys() == {NOT_COLLECTED}:
        cause = "loses tests"
    quotes = [
        sanitize_output(f"{test}: {reason}")[:MAX_REASON_CHARACTERS]
        for reason, test in list(reversed(test_by_reason.items()))[:MAX_QUOTED_REASONS]
    ]
    runner = await workspace.get_runner(head)
    selection = TestId(tests[0].file) if regressions[tests[0]] == NOT_COLLECTED else tests[0]
    return CheckFailure(
        cause=cause,
        detail="\n\n".join([f"Tests that passed before and do not now: {len(tests)}", *quotes]),
        command=runner.list_commands(selection)[0] if runner else "",
        tests=tuple(map(str, tests[:MAX_LISTED_TESTS])),
    )
