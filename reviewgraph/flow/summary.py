"""Build a flow's result, and the request for the branch that contains its changes."""

from collections.abc import Mapping, Sequence

from reviewgraph.flow.layers import LayerStack, format_exclusion
from reviewgraph.flow.loops import RoundTracker
from reviewgraph.flow.result import FlowRequest, FlowResult, StepChange, StepResult
from reviewgraph.flow.steps import StepState
from reviewgraph.git.repository import SNAPSHOT_MESSAGE
from reviewgraph.patches.branch import BranchRequest


def build_flow_result(
    request: FlowRequest,
    states: Mapping[str, StepState],
    trackers: Sequence[RoundTracker],
    final_stack: LayerStack | None,
) -> FlowResult:
    """Return the flow's result.

    If `final_stack` is None, the result is incomplete and reports the stack with the most layers.
    """
    stack = final_stack or max(
        (stack for state in states.values() for stack in state.stacks),
        key=lambda stack: len(stack.layers),
        default=LayerStack(request.base),
    )
    steps = tuple(_build_step_result(request, name, state) for name, state in states.items())
    loops = tuple(tracker.build_result() for tracker in trackers if tracker.current_round)
    failed_steps = [
        step.name for step in steps if step.status == "failed" and not step.allow_failure
    ]
    needs_person = [
        f"The loop of {', '.join(loop.steps)} ended without passing: {loop.abort_reason}. "
        f"Round {loop.selected_round} of {loop.rounds} was the best, so its result is used."
        for loop in loops
        if loop.abort_reason and any(name in loop.steps for name in failed_steps)
    ]
    needs_person += [f"The step {name} failed." for name in failed_steps]
    needs_person += [format_exclusion(name, reason) for name, reason in stack.excluded.items()]
    notes = request.notes
    if request.snapshot_parent:
        notes = ("The flow started from your uncommitted work.", *notes)
    return FlowResult(
        status="complete" if final_stack else "incomplete",
        base=request.base,
        head=stack.head if stack.layers else None,
        inputs=request.inputs,
        steps=steps,
        loops=loops,
        changes=tuple(
            StepChange(name=name, base=layer.patch.base, head=layer.patch.head)
            for name, layer in stack.layers.items()
        ),
        needs_person=tuple(needs_person),
        notes=notes,
        failures=tuple(
            f"{step.name}: {line}"
            for step in steps
            if step.status == "incomplete"
            for line in step.reason.split("\n")
        ),
    )


def build_branch_request(request: FlowRequest, result: FlowResult) -> BranchRequest | None:
    """Return the branch to create, or None if no file changed or an approval was rejected."""
    was_rejected = any(
        step.kind == "approval" and step.status == "failed" and not step.allow_failure
        for step in result.steps
    )
    if not result.changes or was_rejected:
        return None
    commits = [(request.base, SNAPSHOT_MESSAGE)] if request.snapshot_parent else []
    commits += [(change.head, f"{request.flow.name}: {change.name}") for change in result.changes]
    if result.needs_person:
        head, subject = commits.pop()
        reasons = "\n".join(reason.partition("\n")[0] for reason in result.needs_person)
        commits.append((head, f"{subject} (needs a person)\n\n{reasons}"))
    base = request.snapshot_parent or request.base
    return BranchRequest(name=request.branch, base=base, commits=tuple(commits))


def _build_step_result(request: FlowRequest, name: str, state: StepState) -> StepResult:
    step = request.flow.steps[name]
    return StepResult(
        **dict(state.outcome.model_copy(update={"secrets": (), "unmasked_result": None})),
        name=name,
        kind=step.kind,
        needs=step.needs,
        round=state.round,
        allow_failure=step.allow_failure,
    )
