"""The flow pipeline: run every step after its `needs`, repeat loops, then create a branch."""

import asyncio
from collections.abc import Awaitable, Mapping

from reviewgraph.engine.records import StepName
from reviewgraph.engine.steps import (
    ApprovalPendingError,
    StepFailedError,
    execute_step,
    gather_branches,
)
from reviewgraph.flow.graph import StepGraph
from reviewgraph.flow.job_builder import StepContext
from reviewgraph.flow.layers import LayerStack, merge_stacks
from reviewgraph.flow.loops import RoundTracker
from reviewgraph.flow.result import UNFINISHED_STATUSES, FlowRequest, FlowResult, StepOutcome
from reviewgraph.flow.steps import StepState, run_step
from reviewgraph.flow.summary import build_branch_request, build_flow_result
from reviewgraph.patches.branch import make_branch


async def run_flow(request: FlowRequest) -> FlowResult:
    """Run the flow in `request`. Raise `ApprovalPendingError` if an approval is undecided."""
    scheduler = StepScheduler(request)
    await scheduler.run_steps()
    result = scheduler.build_result()
    if any(step_result.status == "waiting" for step_result in result.steps):
        raise ApprovalPendingError(result)
    if any(step_result.status in UNFINISHED_STATUSES for step_result in result.steps):
        return result
    try:
        stacks = (stack for state in scheduler.states.values() for stack in state.stacks)
        final_stack = await merge_stacks(request.base, stacks, request.flow.may_remove)
        result = scheduler.build_result(final_stack)
        if branch_request := build_branch_request(request, result):
            branch = await execute_step(StepName("branch"), make_branch, branch_request)
            return result.model_copy(update={"branch": branch})
    except StepFailedError as error:
        return result.model_copy(update={"status": "incomplete", "failures": (str(error),)})
    return result


class StepScheduler:
    """Runs a flow's steps concurrently, starting each one when its `needs` have finished."""

    def __init__(self, request: FlowRequest) -> None:
        self._request, self._graph = request, StepGraph(request.flow)
        self._trackers = [
            RoundTracker(request, self._graph, group) for group in self._graph.list_groups()
        ]
        self._group_tasks: dict[str, Awaitable[None]] = {}
        """By step name, the task that runs all rounds of the step's group."""
        self.states = {name: StepState(StepOutcome(status="pending")) for name in self._graph.order}

    async def run_steps(self) -> None:
        tasks = []
        for tracker in self._trackers:
            tasks.append(asyncio.ensure_future(self._run_group(tracker)))
            self._group_tasks |= dict.fromkeys(tracker.group, tasks[-1])
        await gather_branches(tasks)

    def build_result(self, final_stack: LayerStack | None = None) -> FlowResult:
        """Return the flow's result, which is incomplete without `final_stack`."""
        return build_flow_result(self._request, self.states, self._trackers, final_stack)

    async def _run_group(self, tracker: RoundTracker) -> None:
        external_tasks = {
            name: task for name, task in self._group_tasks.items() if name not in tracker.group
        }
        names = list(tracker.group)
        while names:
            tasks = dict(external_tasks)
            for name in names:
                tasks[name] = asyncio.ensure_future(self._run_when_ready(name, tasks, tracker))
            await gather_branches(tasks[name] for name in names)
            names = tracker.finish_round(self.states)
        self.states |= tracker.selected_states

    async def _run_when_ready(
        self, name: str, tasks: Mapping[str, Awaitable[None]], tracker: RoundTracker
    ) -> None:
        """Wait for the `tasks` of the steps that step `name` needs, then run it."""
        for dependency in self._request.flow.steps[name].needs:
            if dependency in tasks:
                await tasks[dependency]

        def record_waiting(state: StepState) -> FlowResult:
            self.states[name] = state
            return self.build_result()

        ancestors = self._graph.list_ancestors(name)
        context = StepContext(
            request=self._request,
            name=name,
            round=tracker.current_round,
            ancestor_outcomes={ancestor: self.states[ancestor].outcome for ancestor in ancestors},
            round_failures=tracker.get_round_failures(name),
        )
        self.states[name] = await run_step(context, self.states, record_waiting)
