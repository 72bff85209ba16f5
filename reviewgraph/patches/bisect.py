"""Find the patches that cause test regressions in an integrated stack."""

from collections.abc import Mapping

from reviewgraph.engine.node import Node
from reviewgraph.patches.records import CheckFailure
from reviewgraph.patches.regressions import build_regression_failure
from reviewgraph.records import Commit, Record
from reviewgraph.workspace.testing.baseline import find_regressions, get_baseline
from reviewgraph.workspace.testing.identity import TestId
from reviewgraph.workspace.workspace import open_workspace

type Regressions = Mapping[TestId, str]
"""The reason why each regressed test no longer passes."""


class BisectRequest(Record):
    """A stack of patches to test against the baseline of `base`."""

    base: Commit
    commits: tuple[Commit, ...]
    """The commit after each patch."""
    may_remove: tuple[str, ...] = ()


class FailingPatch(Record):
    """A patch that causes regressions."""

    index: int
    failure: CheckFailure
    tests: tuple[str, ...] | None
    """The test files that reproduce the failure, or None if only the full suite does."""


class BisectResult(Record):
    """The patches that cause regressions, and notes on flaky tests."""

    culprits: tuple[FailingPatch, ...] = ()
    notes: tuple[str, ...] = ()


async def bisect_patches(node: Node, request: BisectRequest) -> BisectResult:
    """Run the full suite on the last commit, and attribute each regression to a patch.

    One search finds all failing patches. It runs only the files of the regressed tests, if those
    reproduce the regressions without the rest of the suite.
    """
    workspace = await node.context.get_resource(open_workspace)
    baseline = await get_baseline(node, request.base)
    commits = request.commits
    if not commits or not baseline.tests_by_file:
        return BisectResult()
    is_selective = False

    def list_test_files(tests: Regressions) -> tuple[str, ...]:
        return tuple(sorted({test.file for test in tests})) if is_selective else ()

    async def rerun_tests(
        tests: Regressions, commit: Commit, bypass_cache: bool = False
    ) -> Regressions:
        """Return the subset of `tests` that also regresses on `commit`."""
        selection = list(map(TestId, list_test_files(tests)))
        reasons, _ = await find_regressions(
            workspace, baseline, commit, selection, request.may_remove, rerun=bypass_cache
        )
        return {test: reason for test, reason in reasons.items() if test in tests}

    async def search_range(tests: Regressions, good: int, bad: int) -> list[FailingPatch]:
        if not tests:
            return []
        if bad - good == 1:
            failure = await build_regression_failure(workspace, commits[bad], tests)
            return [FailingPatch(index=bad, failure=failure, tests=list_test_files(tests) or None)]
        middle = (good + bad) // 2
        first_half = await rerun_tests(tests, commits[middle])
        second_half = {test: reason for test, reason in tests.items() if test not in first_half}
        culprits = await search_range(first_half, good, middle)
        return culprits + await search_range(second_half, middle, bad)

    head = commits[-1]
    node.set_note("running the full test suite")
    regressions, _ = await find_regressions(workspace, baseline, head, (), request.may_remove)
    confirmed: Regressions = {}
    if regressions and baseline.supports_selection and all(test.file for test in regressions):
        is_selective = True
        if confirmed := await rerun_tests(regressions, head):
            # An order-dependent test fails without the rest of the suite on the base commit too.
            order_dependent = await rerun_tests(confirmed, request.base)
            confirmed = {test: confirmed[test] for test in confirmed if test not in order_dependent}
    if regressions and not confirmed:
        is_selective = False
        confirmed = await rerun_tests(regressions, head, bypass_cache=True)
    if confirmed:
        node.set_note(f"regressed tests: {len(confirmed)}, bisecting")
        return BisectResult(culprits=tuple(await search_range(confirmed, -1, len(commits) - 1)))
    node.set_note("the full test suite passes")
    if not regressions:
        return BisectResult()
    names = ", ".join(map(str, sorted(regressions)[:10]))
    return BisectResult(notes=(f"Flaky tests failed once on the integrated commit: {names}.",))
