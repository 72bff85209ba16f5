"""Run one step in one round: decide whether it runs, merge its input files, and execute its jobs.

This is pipeline code: it does no I/O. Reasons can appear in later prompts, so rewording one
changes step keys.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from reviewgraph.engine.records import ApprovalRequest, StepName
from reviewgraph.engine.steps import ApprovalPendingError, StepFailedError, wait_for_approval
from reviewgraph.flow.executor import execute_jobs
from reviewgraph.flow.expressions import ExpressionError, evaluate_expression
from reviewgraph.flow.job_builder import StepContext
from reviewgraph.flow.jobs import AgentJob
from reviewgraph.flow.layers import LayerStack, format_exclusion, format_layer_name, merge_stacks
from reviewgraph.flow.result import UNFINISHED_STATUSES, FlowStepStatus, StepOutcome
from reviewgraph.patches.records import Patch
from reviewgraph.records import PipelineResult
from reviewgraph.text.masking import mask_values


class StepState(NamedTuple):
    """The state of a step after its most recent round."""

    outcome: StepOutcome
    stacks: tuple[LayerStack, ...] = ()
    """The files that dependent steps receive. A skipped step forwards its inputs unmerged."""
    round: int = 0
    patches: Mapping[str, Patch] = frozendict()
    """By layer name, the patches from the last round in which the step ran."""


type WaitingCallback = Callable[[StepState], PipelineResult]
"""Records that a step is waiting for approval, and returns the flow's partial result."""


async def run_step(
    context: StepContext, states: Mapping[str, StepState], record_waiting: WaitingCallback
) -> StepState:
    """Run or skip the step of `context`, given the `states` of all steps, and return its state."""
    flow, step = context.request.flow, context.step
    previous_patches = states[context.name].patches
    input_stacks = [stack for name in step.needs for stack in states[name].stacks]
    stacks = tuple({id(stack): stack for stack in input_stacks}.values())

    def build_state(
        status: FlowStepStatus, reason: str, stacks: tuple[LayerStack, ...] = ()
    ) -> StepState:
        outcome = StepOutcome(status=status, reason=reason)
        return StepState(outcome, stacks, context.round, previous_patches)

    statuses = {name: states[name].outcome.status for name in step.needs}
    for name, status in statuses.items():
        if status == "blocked" or (status == "failed" and not flow.steps[name].allow_failure):
            return build_state("blocked", f"needs {name}")
    if any(status in UNFINISHED_STATUSES for status in statuses.values()):
        return build_state("pending", "")
    if set(statuses.values()) == {"skipped"}:
        return build_state("skipped", "all that it needs was skipped", stacks)
    try:
        if step.when and not evaluate_expression(step.when, context.scope):
            return build_state("skipped", f"not true: {step.when}", stacks)
        stack = await merge_stacks(context.request.base, stacks, flow.may_remove)
        stacks = (stack,)
        if exclusions := _format_new_exclusions(stack, input_stacks):
            return build_state("failed", exclusions, stacks)
        if step.approval:
            return await _request_approval(context, stack, record_waiting)
        return await _run_jobs(context, stack, previous_patches)
    except ExpressionError as error:
        return build_state("failed", mask_values(str(error), context.secrets), stacks)
    except StepFailedError as error:
        return build_state("incomplete", str(error))


async def _request_approval(
    context: StepContext, stack: LayerStack, record_waiting: WaitingCallback
) -> StepState:
    question = ApprovalRequest(
        name=str(StepName(context.name, "", context.round)),
        text=context.render_question(stack.head),
    )
    waiting_state = StepState(StepOutcome(status="waiting"), (stack,), context.round)
    try:
        decision = await wait_for_approval(question, record_waiting(waiting_state))
    except ApprovalPendingError:
        return waiting_state
    outcome = StepOutcome(result={"approved": decision.approved, "reason": decision.reason})
    if not decision.approved:
        reason = f"Rejected: {decision.reason or 'no reason was given.'}"
        outcome = outcome.mark_failed(reason, failure_count=0)
    return StepState(outcome, (stack,), context.round)


async def _run_jobs(
    context: StepContext, stack: LayerStack, previous_patches: Mapping[str, Patch]
) -> StepState:
    """Execute the step's jobs on `stack`, and merge their changes into it."""
    jobs = [
        job.model_copy(update={"previous_patch": previous_patches.get(format_layer_name(job.name))})
        if isinstance(job, AgentJob)
        else job
        for job in context.build_jobs(stack.head)
    ]
    job_outcomes = list(zip(jobs, await execute_jobs(jobs), strict=True))
    if context.step.for_each is None:
        [(_, outcome)] = job_outcomes
    else:
        outcome = _combine_outcomes({job.name.subject: item for job, item in job_outcomes})
    if outcome.status == "incomplete":
        return StepState(outcome, (), context.round)
    commits = [(job, item.commit) for job, item in job_outcomes if item.commit]
    patches = {
        format_layer_name(job.name): Patch(base=stack.head, head=commit) for job, commit in commits
    }
    stacks = [stack, *(stack.add_layer(job, commit) for job, commit in commits)]
    merged = await merge_stacks(stack.base, stacks, context.request.flow.may_remove)
    updates: dict[str, object] = {"commit": merged.head if commits else None}
    if exclusions := _format_new_exclusions(merged, stacks):
        updates |= {"status": "failed", "reason": f"{outcome.reason}\n{exclusions}".strip()}
    return StepState(outcome.model_copy(update=updates), (merged,), context.round, patches)


def _combine_outcomes(outcomes_by_label: Mapping[str, StepOutcome]) -> StepOutcome:
    """Combine the outcomes of a step's `for_each` items. The worst status takes precedence."""
    outcomes, labeled = outcomes_by_label.values(), outcomes_by_label.items()
    statuses = {outcome.status for outcome in outcomes}
    precedence: tuple[FlowStepStatus, ...] = ("incomplete", "failed")
    secrets = tuple(sorted({secret for outcome in outcomes for secret in outcome.secrets}))
    return StepOutcome(
        secrets=secrets,
        unmasked_result=[outcome.exact_result for outcome in outcomes] if secrets else None,
        status=next((status for status in precedence if status in statuses), "passed"),
        result=[outcome.result for outcome in outcomes],
        reason="\n".join(
            f"{label}: {outcome.reason}" for label, outcome in labeled if outcome.reason
        ),
        item_labels=tuple(outcomes_by_label),
        failure_count=sum(outcome.failure_count for outcome in outcomes),
        notes=tuple(f"{label}: {note}" for label, outcome in labeled for note in outcome.notes),
        reviews=tuple(review for outcome in outcomes for review in outcome.reviews),
        migrations=tuple(migration for outcome in outcomes for migration in outcome.migrations),
    )


def _format_new_exclusions(merged: LayerStack, inputs: Sequence[LayerStack]) -> str:
    """Return one line per layer that `merged` excludes and that none of its `inputs` excluded."""
    already_excluded = {name for stack in inputs for name in stack.excluded}
    return "\n".join(
        format_exclusion(name, reason)
        for name, reason in merged.excluded.items()
        if name not in already_excluded
    )
