"""Run modules concurrently in dependency order, and join those that pass only together.

All functions here are pipeline code.
"""

import asyncio
from collections.abc import Mapping, Sequence

lazy from networkx.utils import UnionFind

from reviewgraph.engine.records import StepName
from reviewgraph.engine.steps import execute_child_pipeline, gather_branches
from reviewgraph.migrate.loop import migrate_module
from reviewgraph.migrate.records import ModuleOutcome, ModuleTask
from reviewgraph.migrate.request import MigrationRequest, Module, format_group_name
from reviewgraph.patches.records import CheckFailure, Patch
from reviewgraph.patches.stack import CONFLICT_CAUSE, apply_patches, stack_patches
from reviewgraph.records import Commit


async def dispatch_module(
    request: MigrationRequest, module: Module, start: Commit, **overrides: object
) -> ModuleOutcome:
    """Run the loop for `module` as a child pipeline. `overrides` are fields of `ModuleTask`."""
    task = ModuleTask(
        rules=request.spec.rules,
        module=module,
        base=request.base,
        start=start,
        has_model=request.model is not None,
        grants=request.grants,
    ).model_copy(update=overrides)
    return await execute_child_pipeline(
        StepName("module", module.name, task.previous_rounds), migrate_module, task
    )


async def schedule_modules(
    request: MigrationRequest,
    modules: Sequence[Module],
    previous_outcomes: Mapping[str, ModuleOutcome] = frozendict(),
) -> dict[str, ModuleOutcome]:
    """Run each module as soon as its dependencies have finished.

    If `previous_outcomes` is given, nothing is edited: the initial patches are only checked again.
    """

    async def run_when_ready(module: Module) -> ModuleOutcome:
        dependencies = [
            await futures[name] if name in futures else previous_outcomes[name]
            for name in module.needs
        ]
        previous_rounds = previous_outcomes[module.name].rounds if previous_outcomes else 0
        return await _run_on_dependencies(
            request, module, dependencies, not previous_outcomes, previous_rounds
        )

    futures = {module.name: asyncio.ensure_future(run_when_ready(module)) for module in modules}
    return dict(zip(futures, await gather_branches(futures.values()), strict=True))


async def join_failing_modules(
    request: MigrationRequest, outcomes: Mapping[str, ModuleOutcome]
) -> dict[str, ModuleOutcome]:
    """Retry each group of related failing modules, such as a rename and its callers, as one module.

    A group runs on top of all migrated modules. If it fails too, its members are checked separately
    again, so that one failing module does not block its dependents.
    """
    result = dict(outcomes)
    candidates = [outcome for outcome in outcomes.values() if outcome.may_join]
    if not candidates:
        return result
    if incomplete := next(
        (outcome for outcome in outcomes.values() if outcome.is_incomplete), None
    ):
        # A group may depend on a module that `resume` has yet to finish.
        error = incomplete.failure_detail
        return result | {member.module.name: member.mark_incomplete(error) for member in candidates}
    groups = _group_related_outcomes(candidates)
    patches = [outcome.patch for outcome in outcomes.values() if outcome.status == "migrated"]
    start = await apply_patches(StepName("start"), request.base, patches)
    joined_outcomes = await gather_branches(_run_group(request, start, group) for group in groups)
    to_recheck = {}
    for group, joined in zip(groups, joined_outcomes, strict=True):
        if joined.status != "blocked" or joined.is_incomplete:
            for member in group:
                del result[member.module.name]
            result[joined.module.name] = joined
            continue
        for member in group:
            name = member.module.name
            if member.pending_dependencies:
                patch = member.patch if member.patch.base != member.patch.head else None
                to_recheck[name] = member.module.model_copy(update={"initial_patch": patch})
            else:
                result[name] = _apply_group_failure(member, joined)
    modules = [to_recheck[name] for name in outcomes if name in to_recheck]
    return result | await schedule_modules(request, modules, {**outcomes, **result})


async def _run_on_dependencies(
    request: MigrationRequest,
    module: Module,
    dependencies: Sequence[ModuleOutcome],
    may_edit: bool,
    previous_rounds: int,
) -> ModuleOutcome:
    """Run `module` on the patches of its `dependencies`, omitting those that are blocked."""
    blocked = {
        dependency.module.name: dependency
        for dependency in dependencies
        if dependency.status == "blocked" and not dependency.may_join
    }
    tips = dict.fromkeys(
        dependency.patch.base if dependency.module.name in blocked else dependency.patch.head
        for dependency in dependencies
    )
    patches = [Patch(base=request.base, head=tip) for tip in tips if tip != request.base]
    start = await apply_patches(StepName("start", module.name), request.base, patches)
    unstarted = ModuleOutcome.from_unstarted_module(module, start)
    if incomplete := next((outcome for outcome in blocked.values() if outcome.is_incomplete), None):
        return unstarted.mark_incomplete(incomplete.failure_detail)
    # A module that may change any file does not depend on another module's changes.
    is_confined = module.writable is not None
    # Only a test that executes the changed lines shows that a blocked dependency is unnecessary.
    needs_coverage = bool(blocked) and is_confined
    supports_coverage = any(path.endswith(".py") for path in module.paths)
    if needs_coverage and (not supports_coverage or blocked.keys() & module.requires):
        return unstarted.mark_blocked(CheckFailure.from_blocked_dependencies(list(blocked)))
    pending = _list_pending_dependencies(dependencies)
    outcome = await dispatch_module(
        request,
        module,
        start,
        is_provisional=bool(pending),
        may_edit=may_edit,
        previous_rounds=previous_rounds,
        may_join=may_edit and is_confined,
    )
    labels = outcome.labels
    if needs_coverage:
        if outcome.status == "migrated" and not outcome.is_exercised:
            return outcome.mark_blocked(CheckFailure.from_blocked_dependencies(list(blocked)))
        labels += (f"without {next(iter(blocked))}",)
    return outcome.model_copy(update={"pending_dependencies": pending, "labels": labels})


def _list_pending_dependencies(dependencies: Sequence[ModuleOutcome]) -> tuple[str, ...]:
    """Return the direct or transitive `dependencies` that pass only when joined."""
    names: set[str] = set()
    for dependency in dependencies:
        if dependency.pending_dependencies:
            names.update(dependency.pending_dependencies)
        elif dependency.may_join:
            names.add(dependency.module.name)
    return tuple(sorted(names))


def _group_related_outcomes(outcomes: Sequence[ModuleOutcome]) -> list[list[ModuleOutcome]]:
    """Group `outcomes` that share a pending dependency, a failing test or a failing command.

    The groups and their members keep the order of `outcomes`, on which step keys depend.
    """
    components: UnionFind[str] = UnionFind()
    for outcome in outcomes:
        failure = outcome.failure
        symptoms = (failure.tests or [failure.command]) if failure else ()
        symptom_keys = (f"failure {symptom}" for symptom in symptoms)
        components.union(outcome.module.name, *outcome.pending_dependencies, *symptom_keys)
    groups: dict[str, list[ModuleOutcome]] = {}
    for outcome in outcomes:
        groups.setdefault(components[outcome.module.name], []).append(outcome)
    return list(groups.values())


async def _run_group(
    request: MigrationRequest, start: Commit, group: Sequence[ModuleOutcome]
) -> ModuleOutcome:
    """Stack the patches of `group` on `start`, and run the loop for them as one module."""
    modules = [member.module for member in group]
    name = format_group_name([module.name for module in modules])
    commits = await stack_patches(
        StepName("start", name), start, [member.patch for member in group]
    )
    head = commits[-1]
    if head is None or None in commits:
        return group[0].mark_blocked(CheckFailure(cause=CONFLICT_CAUSE))
    tests = {path for module in modules for path in (*(module.tests or ()), *module.importers)}
    joined_module = Module(
        name=name,
        paths=tuple(path for module in modules for path in module.paths),
        writable=tuple(pattern for module in modules for pattern in module.writable or ()),
        tests=tuple(sorted(tests)),
        hint="\n".join(dict.fromkeys(module.hint for module in modules if module.hint)),
        initial_patch=Patch(base=start, head=head),
    )
    # If a member's loop has already stopped on a failure, the editor runs only for a new failure.
    previous_failures = tuple(
        member.failure
        for member in group
        if member.failure and member.reason and not member.pending_dependencies
    )
    return await dispatch_module(
        request,
        joined_module,
        start,
        previous_failures=previous_failures,
        previous_rounds=max(member.rounds for member in group),
        may_edit=len(group) > 1 or not previous_failures,
    )


def _apply_group_failure(member: ModuleOutcome, joined: ModuleOutcome) -> ModuleOutcome:
    """Clear `member.may_join`, and copy the failure of `joined` if `joined` ran more rounds."""
    update: dict[str, object] = {"may_join": False}
    if joined.rounds > member.rounds:
        update |= {"failure": joined.failure, "reason": joined.reason, "rounds": joined.rounds}
    return member.model_copy(update=update)
