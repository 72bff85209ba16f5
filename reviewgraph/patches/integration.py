"""Integrate patches in a fixed order, and rework those that conflict or break the test suite."""

from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from itertools import pairwise

from reviewgraph.engine.records import StepName
from reviewgraph.engine.steps import execute_step, gather_branches
from reviewgraph.patches.bisect import BisectRequest, bisect_patches
from reviewgraph.patches.records import CheckFailure, Patch
from reviewgraph.patches.stack import CONFLICT_CAUSE, apply_patches, stack_patches
from reviewgraph.records import Commit, Record

MAX_REWORKS = 2


class ReworkRequest(Record):
    """A request to rework a patch that passed in isolation but fails with the other patches."""

    name: str
    patch: Patch
    start: Commit
    """The commit with the other patches applied."""
    failure: CheckFailure
    tests: tuple[str, ...] | None = ()
    """The test files that reproduce the failure, or None if only the full suite does."""


type ReworkCallback = Callable[[ReworkRequest], Awaitable[Patch | None]]
"""Pipeline code that returns a new patch on `start`, or None to exclude the patch."""


class IntegrationResult(Record):
    """The result of integrating patches."""

    head: Commit
    commits: dict[str, Commit]
    """The commit after each integrated patch, in order."""
    excluded: dict[str, CheckFailure]
    """The failure of each excluded patch."""
    notes: tuple[str, ...] = ()


async def integrate_patches(
    base: Commit,
    patches: Mapping[str, Patch],
    rework_patch: ReworkCallback,
    may_remove: tuple[str, ...] = (),
    dependencies: Mapping[str, tuple[str, ...]] = frozendict(),
) -> IntegrationResult:
    """Stack `patches` on `base` until the full test suite passes. Pipeline code.

    Only a patch that conflicts or causes a regression is passed to `rework_patch`. Excluding a
    patch also excludes the patches that list it in `dependencies`.
    """
    included = dict(patches)
    excluded: dict[str, CheckFailure] = {}
    rework_counts: Counter[str] = Counter()

    async def rework_or_exclude(request: ReworkRequest) -> None:
        rework_counts[request.name] += 1
        if rework_counts[request.name] <= MAX_REWORKS and (patch := await rework_patch(request)):
            included[request.name] = patch
        else:
            included.pop(request.name, None)
            excluded[request.name] = request.failure

    while True:
        for name in list(included):
            if blocked := [other for other in dependencies.get(name, ()) if other in excluded]:
                del included[name]
                excluded[name] = CheckFailure.from_blocked_dependencies(blocked)
        step_name = StepName("integrate", "", rework_counts.total())
        stack = await stack_patches(step_name, base, list(included.values()))
        commits = {name: commit for name, commit in zip(included, stack, strict=True) if commit}
        head = next(reversed(commits.values()), base)
        if conflict := next((name for name in included if name not in commits), None):
            failure = CheckFailure(cause=CONFLICT_CAUSE)
            await rework_or_exclude(
                ReworkRequest(
                    name=conflict, patch=included.pop(conflict), start=head, failure=failure
                )
            )
            continue
        commits = _drop_empty_commits(base, commits)
        request = BisectRequest(base=base, commits=tuple(commits.values()), may_remove=may_remove)
        result = await execute_step(step_name, bisect_patches, request)
        if not result.culprits:
            return IntegrationResult(
                head=head, commits=commits, excluded=excluded, notes=result.notes
            )
        names = list(commits)
        culprits = {names[culprit.index]: culprit for culprit in result.culprits}
        passing_patches = [included[name] for name in names if name not in culprits]
        start = await apply_patches(step_name, base, passing_patches)
        await gather_branches(
            rework_or_exclude(
                ReworkRequest(
                    name=name,
                    patch=included[name],
                    start=start,
                    failure=culprit.failure,
                    tests=culprit.tests,
                )
            )
            for name, culprit in culprits.items()
        )


def _drop_empty_commits(base: Commit, commits: Mapping[str, Commit]) -> dict[str, Commit]:
    """Return `commits` without the patches that add nothing to the previous ones."""
    pairs = zip(commits, pairwise([base, *commits.values()]), strict=True)
    return {name: commit for name, (parent, commit) in pairs if commit != parent}
