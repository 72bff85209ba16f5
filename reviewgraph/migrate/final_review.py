"""Review the integrated result, and rework or exclude the modules with reproduced bugs."""

import asyncio
from collections.abc import Mapping, Sequence

from reviewgraph.engine.node import Node
from reviewgraph.engine.records import StepName
from reviewgraph.engine.steps import StepFailedError, execute_child_pipeline, execute_step
from reviewgraph.migrate.integration import IntegratedModules, finalize_result, integrate_modules
from reviewgraph.migrate.plan import MigrationPlan
from reviewgraph.migrate.records import ModuleOutcome
from reviewgraph.migrate.request import MigrationRequest
from reviewgraph.migrate.result import ModuleLabel
from reviewgraph.migrate.scheduler import dispatch_module
from reviewgraph.patches.records import CheckFailure
from reviewgraph.patches.stack import apply_patches
from reviewgraph.records import Commit
from reviewgraph.review.lens import Lens
from reviewgraph.review.pipeline import run_review
from reviewgraph.review.records import Change, Finding, Review
from reviewgraph.review.request import ReviewRequest, build_review_request
from reviewgraph.workspace.testing.baseline import is_removal_allowed
from reviewgraph.workspace.workspace import open_workspace

MAX_REPAIRS = 2


async def integrate_and_review(
    request: MigrationRequest, plan: MigrationPlan, outcomes: Mapping[str, ModuleOutcome]
) -> tuple[IntegratedModules, Review | None]:
    """Integrate the modules and review the result, repairing bugs up to `MAX_REPAIRS` times.

    Remaining bugs are reported in `IntegratedModules.failure`. Pipeline code.
    """
    for remaining_repairs in reversed(range(MAX_REPAIRS + 1)):
        integration = await integrate_modules(request, outcomes)
        result = await finalize_result(request, plan, integration)
        if not result.is_deliverable:
            return result, None
        final_review = await _review_commit(request, result.head)
        bugs = _select_blocking_findings(request, final_review)
        if not (bugs and remaining_repairs):
            break
        outcomes = await _repair_modules(request, integration.outcomes, bugs)
        if outcomes == integration.outcomes:
            break
    if bugs and not result.failure:
        result = result.model_copy(update={"failure": _build_bug_failure(bugs)})
    return result, final_review


async def prepare_review(node: Node, change: Change) -> ReviewRequest:
    """Build the review request. Unless the user chose lenses, mutation testing is disabled."""
    repository = (await node.context.get_resource(open_workspace)).repository
    trusted_commit = node.settings.setup_commit or change.base
    request = await asyncio.to_thread(
        build_review_request, repository, change, node.settings, trusted_commit
    )
    if node.settings.lenses:
        return request
    lenses = tuple(map(_disable_mutation_testing, request.lenses))
    return request.model_copy(update={"lenses": lenses})


def _disable_mutation_testing(lens: Lens) -> Lens:
    """Return `lens` without the `test-gaps` analyzer.

    Mutating every migrated line would take longer than the migration, and would report gaps that
    predate it. The label `not exercised` already reports untested changes.
    """
    analyzers = tuple(analyzer for analyzer in lens.analyzers if analyzer.name != "test-gaps")
    return lens.model_copy(update={"analyzers": analyzers})


async def _review_commit(request: MigrationRequest, head: Commit) -> Review | None:
    if not request.spec.review:
        return None
    intent = f"{request.spec.task}\n\n{request.spec.instructions}".strip()
    change = Change(base=request.base, head=head, title="the migration's result", intent=intent)
    try:
        review_request = await execute_step(StepName("prepare review"), prepare_review, change)
        return await execute_child_pipeline(StepName("review"), run_review, review_request)
    except StepFailedError as error:
        failures = (str(error),)
        return Review(status="incomplete", change=change, model=request.model, failures=failures)


def _select_blocking_findings(
    request: MigrationRequest, final_review: Review | None
) -> list[Finding]:
    """Return the bugs that are reproduced or have at least high severity."""
    return [
        finding
        for finding in (final_review.findings if final_review else ())
        if finding.evidence.kind == "fault"
        and (finding.evidence.level == "reproduced" or finding.has_min_severity("high"))
        and not _is_permitted_removal(request, finding)
    ]


def _is_permitted_removal(request: MigrationRequest, finding: Finding) -> bool:
    """Return whether `finding` concerns only tests that match `may_remove`."""
    tests = finding.evidence.tests
    return bool(tests) and all(is_removal_allowed(request.spec.may_remove, test) for test in tests)


def _build_bug_failure(bugs: Sequence[Finding]) -> CheckFailure:
    repro = bugs[0].evidence.repro
    return CheckFailure(
        cause="the final review found a bug",
        detail="\n".join(f"{bug.location}: {bug.title}\n  {bug.claim}" for bug in bugs),
        command=repro.command if repro else "",
    )


async def _repair_modules(
    request: MigrationRequest, outcomes: Mapping[str, ModuleOutcome], bugs: Sequence[Finding]
) -> dict[str, ModuleOutcome]:
    """Return `outcomes` after reworking each migrated module that has a reproduced bug."""
    repaired = dict(outcomes)
    if request.modules is not None:
        # A fix may change any file, so a finding's path does not identify its module.
        return repaired
    for bug in bugs:
        migrated = {name: old for name, old in repaired.items() if old.status == "migrated"}
        name = next((name for name, old in migrated.items() if bug.path in old.module.paths), None)
        if name is None or bug.evidence.level != "reproduced":
            continue
        old, failure = migrated.pop(name), _build_bug_failure([bug])
        other_patches = [outcome.patch for outcome in migrated.values()]
        start = await apply_patches(StepName("start", name), request.base, other_patches)
        module = old.module.model_copy(
            update={
                "initial_patch": old.patch,
                "is_cached": False,
                "evidence": bug.evidence.model_copy(update={"trials": ()}),
                "hint": f"{old.module.hint}\nYour change has a fault. {failure.detail}".strip(),
            }
        )
        new = await dispatch_module(request, module, start, previous_rounds=old.rounds)
        if new.status == "blocked" and not new.is_incomplete:
            new = new.mark_blocked(failure)
        labels = (*new.labels, ModuleLabel.REWORKED)
        repaired[name] = new.model_copy(update={"module": old.module, "labels": labels})
    return repaired
