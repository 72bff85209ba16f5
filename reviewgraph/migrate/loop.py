"""The edit-check-gate loop, which runs rounds on a module until it passes or is blocked."""

from reviewgraph.engine.records import StepName
from reviewgraph.engine.steps import StepFailedError, execute_step
from reviewgraph.migrate.checks import CheckInput, check_draft
from reviewgraph.migrate.codemods import run_codemods
from reviewgraph.migrate.editors import EditorInput, run_editor
from reviewgraph.migrate.records import (
    DraftPatch,
    ModuleOutcome,
    ModuleTask,
    RoundResult,
    RoundStage,
)
from reviewgraph.migrate.result import ModuleLabel, ModuleStatus
from reviewgraph.patches.gate import GateRequest, run_gate
from reviewgraph.patches.records import CheckFailure, Patch
from reviewgraph.patches.stack import stack_patches
from reviewgraph.records import Commit

DEFAULT_CHECKLIST = (
    "The task is carried out completely, as it was asked.",
    "Nothing else changes: no other behaviour, and no unrelated edits.",
    "No test or check is weakened, special-cased or worked around.",
)


async def migrate_module(task: ModuleTask) -> ModuleOutcome:
    """Run the loop for one module. If a step fails, the outcome is incomplete. Pipeline code."""
    loop = _ModuleLoop(task)
    try:
        if not await loop.run_initial_round():
            await loop.run_editor_rounds()
    except StepFailedError as error:
        return loop.build_outcome().mark_incomplete(str(error))
    return loop.build_outcome()


class _ModuleLoop:
    """The state of the loop for one module."""

    def __init__(self, task: ModuleTask) -> None:
        self.task = task
        self.round_number = task.previous_rounds
        self.rounds: list[RoundResult] = []
        self.labels: list[str] = []
        self.stop_reason = ""
        self.abort_failure: CheckFailure | None = None

    @property
    def best_round(self) -> RoundResult:
        """The round with the highest stage, then the fewest failures, then the highest number."""
        return max(
            reversed(self.rounds),
            key=lambda result: (result.stage, -result.failure_count),
            default=RoundResult(commit=self.task.start, stage=RoundStage.EDIT),
        )

    @property
    def may_join(self) -> bool:
        """Whether the best round could pass if the module were joined with others."""
        task, best = self.task, self.best_round
        if self.abort_failure or not task.may_join:
            return False
        if task.is_provisional:
            return best.stage >= RoundStage.USER_CHECKS
        has_changes = best.commit != task.start
        return has_changes and RoundStage.USER_CHECKS <= best.stage <= RoundStage.TESTS

    async def run_initial_round(self) -> bool:
        """Evaluate the initial patch or the codemods. Return whether the loop is finished."""
        task, module = self.task, self.task.module
        initial_commit = None
        if module.initial_patch:
            name = self._get_step_name("start")
            (initial_commit,) = await stack_patches(name, task.start, [module.initial_patch])
        # A codemod's result also depends on its version and configuration, so it is run again.
        reruns_codemods = module.is_cached and module.by_codemod and task.may_edit
        if initial_commit and not reruns_codemods:
            return await self._evaluate_initial_commit(initial_commit)
        if task.rules.codemods and task.may_edit:
            return await self._run_codemod_round(initial_commit)
        return not task.has_editor and await self._evaluate_draft(DraftPatch(commit=task.start))

    async def run_editor_rounds(self) -> None:
        """Run the editor until a draft passes, a failure repeats or no round remains."""
        task = self.task
        seen_signatures = set(map(_format_failure_signature, task.previous_failures))
        is_repeat = any(
            _format_failure_signature(result.failure) in seen_signatures for result in self.rounds
        )
        if not task.has_editor or is_repeat:
            if task.may_edit and not seen_signatures:
                self.stop_reason = "codemods alone cannot finish it"
            return
        for _ in range(task.rules.rounds):
            self.round_number += 1
            editor_input = EditorInput(
                task=task, commit=self.best_round.commit, failed_rounds=tuple(self.rounds)
            )
            draft = await execute_step(self._get_step_name("make"), run_editor, editor_input)
            self.abort_failure = draft.failure if draft.is_aborted else None
            if await self._evaluate_draft(draft) or self.abort_failure:
                return
            last = self.rounds[-1]
            signature = _format_failure_signature(last.failure)
            if not (last.failure and last.failure.detail):
                # A check without output cannot show progress, so the commit must repeat too.
                signature += last.commit
            if signature in seen_signatures:
                self.stop_reason = "the same failure twice"
                return
            seen_signatures.add(signature)
        self.stop_reason = "no rounds left"

    def build_outcome(self) -> ModuleOutcome:
        """Return the module's outcome, with the patch of the best round."""
        task, best = self.task, self.best_round
        status: ModuleStatus = "migrated" if best.commit != task.start else "unchanged"
        failure, reason = None, best.summary
        if best.stage != RoundStage.PASSED:
            status, failure, reason = "blocked", self._select_reported_failure(), self.stop_reason
        return ModuleOutcome(
            module=task.module,
            status=status,
            patch=Patch(base=task.start, head=best.commit),
            rounds=self.round_number,
            reason=reason,
            failure=failure,
            labels=self._collect_labels(status),
            is_exercised=bool(best.is_exercised),
            may_join=status == "blocked" and self.may_join,
        )

    async def _evaluate_initial_commit(self, commit: Commit) -> bool:
        is_cached = self.task.module.is_cached
        approved_commit = commit if is_cached or commit == self.task.start else None
        is_finished = await self._evaluate_draft(DraftPatch(commit=commit), approved_commit)
        if is_finished and is_cached:
            self.labels.append(ModuleLabel.CACHED)
        return is_finished

    async def _run_codemod_round(self, cached_commit: Commit | None) -> bool:
        task = self.task
        self.round_number += 1
        draft = await execute_step(self._get_step_name("codemod"), run_codemods, task)
        if draft.commit == task.start and task.has_editor and not draft.failure:
            self.round_number -= 1  # Codemods that change nothing do not count as a round.
            return False
        if not await self._evaluate_draft(draft, cached_commit):
            return False
        if self.best_round.commit == cached_commit:
            self.labels.append(ModuleLabel.CACHED)
        if draft.commit != task.start:
            self.labels.append(ModuleLabel.CODEMODS_ONLY)
        return True

    async def _evaluate_draft(
        self, draft: DraftPatch, approved_commit: Commit | None = None
    ) -> bool:
        """Check `draft`, then run the gate unless the result is `approved_commit`.

        Return whether the loop is finished: the draft passed, or it must wait to be joined.
        """
        task = self.task
        check_input = CheckInput(
            rules=task.rules,
            module=task.module,
            base=task.base,
            start=task.start,
            draft=draft,
            is_provisional=task.is_provisional,
        )
        result = await execute_step(self._get_step_name("check"), check_draft, check_input)
        self.rounds.append(result)
        if result.failure:
            return result.stage >= RoundStage.USER_CHECKS and draft.needs_callers and self.may_join
        if task.is_provisional:
            return True
        for previous in self.rounds[:-1]:
            # A rejected commit could pass a repeated gate only because of a reviewer error.
            if previous.commit == result.commit and previous.stage == RoundStage.GATE:
                self.rounds[-1] = previous
                return False
        if task.has_model and result.commit != approved_commit:
            gate_result = await run_gate(
                self._get_step_name("gate"), _build_gate_request(task, result.commit)
            )
            if gate_result.failure:
                update = {
                    "failure": gate_result.failure,
                    "failure_count": len(gate_result.failed_items),
                }
                self.rounds[-1] = result.model_copy(update=update)
                return False
        self.rounds[-1] = result.model_copy(update={"stage": RoundStage.PASSED})
        return True

    def _get_step_name(self, stage: str) -> StepName:
        return StepName(stage, self.task.module.name, self.round_number)

    def _select_reported_failure(self) -> CheckFailure | None:
        """Return the best round's failure, unless the last round aborted or violated integrity."""
        if self.abort_failure:
            return self.abort_failure
        if self.rounds and self.rounds[-1].stage == RoundStage.INTEGRITY:
            return self.rounds[-1].failure
        return self.best_round.failure

    def _collect_labels(self, status: ModuleStatus) -> tuple[str, ...]:
        labels, evidence = list(self.labels), self.task.module.evidence
        if status == "migrated":
            if self.best_round.is_exercised is False and not (evidence and evidence.repro):
                labels.append(ModuleLabel.UNEXERCISED)
            if not self.task.has_model:
                labels.append(ModuleLabel.UNGATED)
        if reverted := sorted({path for result in self.rounds for path in result.reverted_paths}):
            labels.append(f"kept from changing {', '.join(reverted[:5])}")
        return tuple(labels)


def _build_gate_request(task: ModuleTask, head: Commit) -> GateRequest:
    rules = task.rules
    return GateRequest(
        base=task.start,
        head=head,
        checklist=DEFAULT_CHECKLIST + rules.checklist,
        instructions=f"{rules.task}\n\n{rules.instructions}".strip(),
        notes=rules.notes,
        subject=task.module.hint,
        paths=() if task.module.writable is None else task.module.paths,
        examples=rules.examples,
        codemods=rules.codemods,
        may_remove=rules.may_remove,
        reviewers=rules.reviewers,
    )


def _format_failure_signature(failure: CheckFailure | None) -> str:
    """Return a string that is equal for repeats of the same failure."""
    return f"{failure.cause}{failure.tests or failure.detail}" if failure else ""
