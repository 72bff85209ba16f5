"""Integrate the migrated modules, migrate the shared files, and create the result branch."""

from collections.abc import Mapping
from textwrap import shorten

from reviewgraph.engine.records import StepName
from reviewgraph.engine.steps import execute_step
from reviewgraph.git.repository import SNAPSHOT_MESSAGE
from reviewgraph.migrate.plan import MigrationPlan
from reviewgraph.migrate.records import ModuleOutcome
from reviewgraph.migrate.request import MigrationRequest, Module
from reviewgraph.migrate.result import ModuleLabel
from reviewgraph.migrate.scheduler import dispatch_module
from reviewgraph.migrate.spec import ModuleRules
from reviewgraph.patches.branch import BranchRequest, make_branch
from reviewgraph.patches.integration import ReworkRequest, integrate_patches
from reviewgraph.patches.records import CheckFailure, Patch
from reviewgraph.records import Commit, Record
from reviewgraph.sandbox.user_tools import expand_paths


class IntegratedModules(Record):
    """The modules' outcomes after integration, and the resulting commits."""

    outcomes: dict[str, ModuleOutcome]
    commits: dict[str, Commit]
    """The commit after each integrated module, in order."""
    head: Commit
    failure: CheckFailure | None = None
    notes: tuple[str, ...] = ()

    @property
    def incomplete_outcomes(self) -> list[ModuleOutcome]:
        return [outcome for outcome in self.outcomes.values() if outcome.is_incomplete]

    @property
    def is_deliverable(self) -> bool:
        """Whether there is at least one commit, and no module is waiting for `resume`."""
        return bool(self.commits) and not self.incomplete_outcomes


async def integrate_modules(
    request: MigrationRequest, initial_outcomes: Mapping[str, ModuleOutcome]
) -> IntegratedModules:
    """Stack the migrated modules, and rework those that fail in combination. Pipeline code."""
    outcomes = dict(initial_outcomes)
    for name, outcome in initial_outcomes.items():
        blocked = [
            dependency
            for dependency in _get_hard_dependencies(outcome)
            if dependency in outcomes and outcomes[dependency].status == "blocked"
        ]
        if blocked and outcome.status == "migrated":
            outcomes[name] = outcome.mark_blocked(CheckFailure.from_blocked_dependencies(blocked))

    async def rework_patch(rework: ReworkRequest) -> Patch | None:
        outcome = outcomes[rework.name] = await _rework_module(
            request, outcomes[rework.name], rework
        )
        return None if outcome.status == "blocked" else outcome.patch

    migrated = {name: outcome for name, outcome in outcomes.items() if outcome.status == "migrated"}
    result = await integrate_patches(
        request.base,
        {name: outcome.patch for name, outcome in migrated.items()},
        rework_patch,
        request.spec.may_remove,
        dependencies={name: _get_hard_dependencies(outcome) for name, outcome in migrated.items()},
    )
    for name, failure in result.excluded.items():
        if outcomes[name].status != "blocked":
            outcomes[name] = outcomes[name].mark_blocked(failure)
    return IntegratedModules(
        outcomes=outcomes, commits=result.commits, head=result.head, notes=result.notes
    )


async def finalize_result(
    request: MigrationRequest, plan: MigrationPlan, integration: IntegratedModules
) -> IntegratedModules:
    """Migrate the shared files and run the final check. Pipeline code.

    Both are skipped if a module is blocked or deferred.
    """
    outcomes, notes = dict(integration.outcomes), integration.notes
    blocked = [name for name, outcome in outcomes.items() if outcome.status == "blocked"]
    if blocked or plan.deferred_modules:
        if request.spec.final_check:
            notes += ("The final check was skipped, because modules are blocked or deferred.",)
        if module := plan.shared_module:
            outcome = ModuleOutcome.from_unstarted_module(module, integration.head)
            failure = CheckFailure.from_blocked_dependencies(blocked)
            outcomes[module.name] = outcome.mark_blocked(failure)
        return integration.model_copy(update={"outcomes": outcomes, "notes": notes})
    if plan.shared_module:
        return await _migrate_shared_files(
            request, plan.shared_module, plan.shared_done_paths, integration
        )
    if request.spec.final_check:
        return await _run_final_check(request, request.spec.final_check, integration)
    return integration


async def create_result_branch(
    request: MigrationRequest, integration: IntegratedModules
) -> str | None:
    """Create a branch with one commit per module, and return its name or None. Pipeline code."""
    if request.branch is None or not integration.is_deliverable:
        return None
    commits = [(request.base, SNAPSHOT_MESSAGE)] if request.snapshot_parent else []
    for name, commit in integration.commits.items():
        message = _format_commit_message(request.spec.task, name, integration.outcomes[name])
        commits.append((commit, message))
    base = request.snapshot_parent or request.base
    branch = BranchRequest(name=request.branch, base=base, commits=tuple(commits))
    return await execute_step(StepName("branch"), make_branch, branch)


def _get_hard_dependencies(outcome: ModuleOutcome) -> tuple[str, ...]:
    """Return the modules without which `outcome` must not be integrated."""
    if outcome.module.writable is None:
        return ()
    return outcome.module.requires if outcome.is_exercised else outcome.module.needs


async def _rework_module(
    request: MigrationRequest, previous: ModuleOutcome, rework: ReworkRequest
) -> ModuleOutcome:
    """Rerun the loop of `previous.module` on `rework.start`, with `rework.tests` added."""
    module = previous.module
    remark = f"Your change passed alone. With the other modules in, it {rework.failure.cause}."
    updated_module = module.model_copy(
        update={
            "initial_patch": rework.patch,
            "is_cached": False,
            "tests": None if rework.tests is None else (*(module.tests or ()), *rework.tests),
            "hint": f"{module.hint}\n{remark}".strip(),
        }
    )
    outcome = await dispatch_module(
        request, updated_module, rework.start, previous_rounds=previous.rounds
    )
    labels = (*outcome.labels, ModuleLabel.REWORKED)
    return outcome.model_copy(update={"module": module, "labels": labels})


async def _migrate_shared_files(
    request: MigrationRequest,
    module: Module,
    done_paths: tuple[str, ...],
    integration: IntegratedModules,
) -> IntegratedModules:
    """Migrate the shared `module` on the integrated commit, with the final check as its check."""
    spec = request.spec
    done = expand_paths(spec.done, done_paths) if spec.done and done_paths else None
    checks = (spec.final_check,) if spec.final_check else ()
    rules = spec.rules.model_copy(update={"done": done, "checks": checks})
    outcome = await dispatch_module(request, module, integration.head, rules=rules)
    update: dict[str, object] = {"outcomes": integration.outcomes | {module.name: outcome}}
    if outcome.status == "migrated":
        update["commits"] = integration.commits | {module.name: outcome.patch.head}
        update["head"] = outcome.patch.head
    return integration.model_copy(update=update)


async def _run_final_check(
    request: MigrationRequest, command: str, integration: IntegratedModules
) -> IntegratedModules:
    """Run `command` on the integrated commit, as the check of a module without files."""
    rules = ModuleRules(task=request.spec.task, checks=(command,))
    module = Module(name="final check", paths=())
    outcome = await dispatch_module(
        request, module, integration.head, rules=rules, has_model=False, may_edit=False
    )
    if outcome.is_incomplete:
        outcomes = integration.outcomes | {module.name: outcome}
        return integration.model_copy(update={"outcomes": outcomes})
    if outcome.failure:
        failure = outcome.failure.model_copy(update={"cause": "the final check fails"})
        return integration.model_copy(update={"failure": failure})
    return integration


def _format_commit_message(task: str, module_name: str, outcome: ModuleOutcome) -> str:
    subject = f"{shorten(task, 50, placeholder='...').rstrip('.')}: {module_name}"
    body = shorten(outcome.reason, 300, placeholder="...")
    labels = f"({'; '.join(outcome.labels)})" if outcome.labels else ""
    return "\n\n".join(filter(None, (subject, body, labels)))
