"""Build the migration's reported result from the plan and the modules' outcomes."""

from collections.abc import Sequence

from reviewgraph.migrate.integration import IntegratedModules
from reviewgraph.migrate.plan import MigrationPlan
from reviewgraph.migrate.records import ModuleOutcome
from reviewgraph.migrate.request import MigrationRequest, Module
from reviewgraph.migrate.result import (
    BlockedModuleGroup,
    Migration,
    ModuleLabel,
    ModuleResult,
    SkippedFile,
)
from reviewgraph.migrate.selection import WIDE_ENCODING
from reviewgraph.patches.records import CheckFailure
from reviewgraph.review.records import Review

NO_GATE_NOTE = "Without a model there is no gate: only checks and tests verify the changes."


def build_plan_preview(
    request: MigrationRequest, plan: MigrationPlan, baseline_notes: Sequence[str]
) -> Migration:
    """Return the result to report before any module has started."""
    notes = (*request.notes, *baseline_notes)
    scheduled = (_build_unstarted_result(module, "planned") for module in plan.scheduled_modules)
    return Migration(
        task=request.spec.task,
        model=request.model,
        base=request.base,
        modules=(*scheduled, *_build_unscheduled_results(plan)),
        skipped=plan.skipped,
        tool_digest=request.tool_digest,
        estimate=plan.estimate,
        notes=(NO_GATE_NOTE, *notes) if request.model is None else notes,
    )


def build_rejection_result(preview: Migration, reason: str) -> Migration:
    """Return `preview` with a note that the user rejected the plan."""
    note = f"The plan was rejected. {reason}".strip()
    return preview.model_copy(update={"notes": (note, *preview.notes)})


def build_migration_result(
    preview: Migration,
    plan: MigrationPlan,
    integration: IntegratedModules,
    review: Review | None,
    branch: str | None,
) -> Migration:
    """Return `preview` updated with the modules' outcomes, the review and the branch."""
    names = dict.fromkeys([*integration.commits, *integration.outcomes])
    results = [_build_module_result(integration.outcomes[name]) for name in names]
    # Unlike a binary or a link, a UTF-16 file is source code that may still need the change.
    results += [
        _build_wide_encoding_result(file) for file in plan.skipped if file.reason == WIDE_ENCODING
    ]
    causes = _group_by_cause(results)
    errors = [outcome.failure_detail for outcome in integration.incomplete_outcomes]
    is_incomplete = bool(errors) or (review is not None and review.status != "complete")
    if review:
        errors += review.failures
    return preview.model_copy(
        update={
            "status": "incomplete" if is_incomplete else "complete",
            "head": integration.head,
            "branch": branch,
            "modules": (*results, *_build_unscheduled_results(plan)),
            "causes": causes,
            "failure": integration.failure,
            "review": review,
            "notes": preview.notes + integration.notes,
            "failures": tuple(dict.fromkeys(errors)),
            "next_step": _suggest_next_step(plan, integration, has_blocked_modules=bool(causes)),
        }
    )


def _group_by_cause(results: Sequence[ModuleResult]) -> tuple[BlockedModuleGroup, ...]:
    names_by_cause: dict[str, list[str]] = {}
    for result in results:
        if result.failure:
            names_by_cause.setdefault(result.failure.cause, []).append(result.name)
    groups = (
        BlockedModuleGroup(cause=cause, modules=tuple(names))
        for cause, names in names_by_cause.items()
    )
    return tuple(sorted(groups, key=lambda group: -len(group.modules)))


def _suggest_next_step(
    plan: MigrationPlan, integration: IntegratedModules, has_blocked_modules: bool
) -> str:
    if integration.incomplete_outcomes:
        message = "The branch is created after all modules have finished."
        if integration.commits:
            message += f" The modules that passed are in commit {integration.head[:12]}."
        return message
    if has_blocked_modules:
        return (
            "Correct the rules or the codemod, or pass --hint, then run the same command again. "
            "The patches of migrated modules are reused if the commands are unchanged."
        )
    if plan.deferred_modules:
        return "Rerun without --pilot to migrate the remaining modules. These patches are reused."
    return ""


def _build_unscheduled_results(plan: MigrationPlan) -> list[ModuleResult]:
    """Return the results of the modules that a pilot defers or that need no change."""
    deferred = [
        _build_unstarted_result(module, "left for after the pilot")
        for module in plan.deferred_modules
    ]
    return deferred + [
        ModuleResult(
            name=module.name, paths=module.paths, status="unchanged", reason="already done"
        )
        for module in plan.done_modules
    ]


def _build_unstarted_result(module: Module, reason: str) -> ModuleResult:
    return ModuleResult(
        name=module.name,
        paths=module.paths,
        status="unchanged",
        reason=reason,
        started=False,
        needs=module.needs,
        labels=(ModuleLabel.CACHED,) if module.is_cached else (),
    )


def _build_wide_encoding_result(file: SkippedFile) -> ModuleResult:
    detail = "Commit the file as UTF-8 and run the command again, or pass --exclude for it."
    return ModuleResult(
        name=file.path,
        paths=(file.path,),
        status="blocked",
        reason=file.reason,
        started=False,
        failure=CheckFailure(cause=file.reason, detail=detail),
    )


def _build_module_result(outcome: ModuleOutcome) -> ModuleResult:
    reason = " ".join(outcome.reason.split())
    if outcome.failure:
        reason = f"{outcome.failure.cause} ({reason})" if reason else outcome.failure.cause
    if not reason and outcome.status == "unchanged":
        reason = "needed no change"
    has_changes = outcome.patch.base != outcome.patch.head
    return ModuleResult(
        name=outcome.module.name,
        paths=outcome.module.paths,
        status=outcome.status,
        rounds=outcome.rounds,
        reason=reason,
        needs=outcome.module.needs,
        labels=outcome.labels,
        base=outcome.patch.base if has_changes else None,
        head=outcome.patch.head if has_changes else None,
        failure=outcome.failure,
    )
