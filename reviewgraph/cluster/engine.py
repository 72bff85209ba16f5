"""The engine inside a workflow: a step is an activity, and a child pipeline is a child workflow."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import cast

from temporalio import workflow
from temporalio.common import Priority, RawValue, RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError, ChildWorkflowError
from temporalio.exceptions import CancelledError as TemporalCancelledError

from reviewgraph.cluster.codec import pack_record, unpack_record
from reviewgraph.cluster.identifiers import CHILD_WORKFLOW, EVENT_ACTIVITY, STEP_ACTIVITY
from reviewgraph.cluster.messages import ApprovalEvent, CallResult, RemoteCall, WorkflowEvent
from reviewgraph.cluster.rpc import (
    AsyncFunction,
    execute_call,
    format_placeholder,
    get_function_name,
    unwrap_result,
)
from reviewgraph.engine.records import APPROVED_BY_YES, ApprovalRequest, Decision, StepName
from reviewgraph.engine.serialization import compute_step_key, get_type_adapter
from reviewgraph.engine.steps import (
    CLIENT_STEPS,
    CURRENT_ENGINE,
    ApprovalPendingError,
    Pipeline,
    StepFunction,
)
from reviewgraph.records import PipelineResult

type CallExecutor = Callable[[str, RemoteCall], Awaitable[RawValue]]
"""Takes a call id and a call, and returns the CallResult as a payload."""

# Temporal allows a workflow 2,000 pending calls and 51,200 history events.
MAX_PENDING_CALLS = 500
MAX_HISTORY_EVENTS = 20_000
WORKFLOW_TASK_TIMEOUT = timedelta(seconds=30)
"""Longer than the default, since a workflow task may have to fetch and push."""
HEARTBEAT_TIMEOUT = timedelta(seconds=20)
STEP_RETRY_POLICY = RetryPolicy(maximum_attempts=10, maximum_interval=timedelta(seconds=30))
"""Applies when a worker dies or cannot reach the remote. A step's error is not retried."""


class WorkflowEngine:
    """The engine that executes the pipeline of `call` in the current workflow."""

    def __init__(self, call: RemoteCall) -> None:
        self.decisions = dict(call.parameters.decisions)
        self._pipeline_call = call
        self._run_id = call.parameters.run_id
        self._results = dict(call.completed_calls)
        self._failure_counts: Counter[str] = Counter()
        self._call_tasks: dict[str, asyncio.Task[None]] = {}
        self._semaphore = asyncio.Semaphore(MAX_PENDING_CALLS)
        self._pending_count = 0
        self._is_history_full = False

    async def run_pipeline(self) -> CallResult | None:
        """Return the pipeline's result, or None if the workflow must continue as new."""
        CURRENT_ENGINE.set(self)
        pipeline_task = asyncio.create_task(
            execute_call(self._pipeline_call, lambda pipeline, argument: pipeline(argument))
        )
        try:
            await workflow.wait_condition(
                lambda: pipeline_task.done() or (self._is_history_full and not self._pending_count)
            )
            return pipeline_task.result() if pipeline_task.done() else None
        finally:
            tasks = [pipeline_task, *self._call_tasks.values()]
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    def build_continuation(self) -> RemoteCall:
        """Return the input for continue-as-new, which includes the results received so far."""
        return self._pipeline_call.model_copy(update={"completed_calls": self._results})

    async def execute_step[In, Out](
        self, key: str, name: StepName, function: StepFunction[In, Out], value: In
    ) -> Out:
        call = self._build_call(key, name, function, value)
        if function in CLIENT_STEPS:
            await publish_event(WorkflowEvent(run_id=self._run_id, client_step=call))
            return cast(Out, format_placeholder(key))
        result = await self._get_call_result(self._execute_activity, call)
        return cast(Out, unwrap_result(function, result))

    async def execute_child_pipeline[In, Out](
        self, name: StepName, pipeline: Pipeline[In, Out], value: In
    ) -> Out:
        call = self._build_call(compute_step_key(name, pipeline, value), name, pipeline, value)
        result = await self._get_call_result(self._execute_child_workflow, call)
        return cast(Out, unwrap_result(pipeline, result))

    async def wait_for_approval(
        self, request: ApprovalRequest, partial_result: PipelineResult | None
    ) -> Decision:
        name = request.name
        if name not in self.decisions:
            decision = APPROVED_BY_YES if self._pipeline_call.parameters.auto_approve else None
            event = ApprovalEvent(request=request, decision=decision)
            await publish_event(WorkflowEvent(run_id=self._run_id, approval=event))
            if decision:
                return decision
            # Suspend the run only when no other branch has a pending call.
            await workflow.wait_condition(lambda: name in self.decisions or not self._pending_count)
        if name not in self.decisions:
            raise ApprovalPendingError(partial_result)
        return self.decisions[name]

    def _build_call(
        self, key: str, name: StepName, function: AsyncFunction, argument: object
    ) -> RemoteCall:
        return RemoteCall(
            parameters=self._pipeline_call.parameters,
            key=key,
            name=name,
            function_name=get_function_name(function),
            argument=get_type_adapter(function, "input").dump_python(argument, mode="json"),
            failure_count=self._failure_counts[key],
        )

    async def _get_call_result(self, executor: CallExecutor, call: RemoteCall) -> CallResult:
        """Return the result of `call`, memoized by key. After a failure, the next call retries."""
        call_id = f"{call.key[:16]}-{call.failure_count}"
        if call_id not in self._results:
            if call_id not in self._call_tasks:
                task = asyncio.create_task(self._dispatch_call(executor, call_id, call))
                self._call_tasks[call_id] = task
            await asyncio.shield(self._call_tasks[call_id])
            self._call_tasks.pop(call_id, None)
        if self._results[call_id].kind == "failed":
            self._failure_counts[call.key] = call.failure_count + 1
        return self._results[call_id]

    async def _dispatch_call(self, executor: CallExecutor, call_id: str, call: RemoteCall) -> None:
        """Execute `call`, and store its result under `call_id`.

        Wait while MAX_PENDING_CALLS are pending. Past MAX_HISTORY_EVENTS, request continue-as-new.
        """
        async with self._semaphore:
            if workflow.info().get_current_history_length() > MAX_HISTORY_EVENTS:
                self._is_history_full = True
                await asyncio.Event().wait()  # Block until `run_pipeline` cancels this task.
            self._pending_count += 1
            try:
                self._results[call_id] = unpack_record(CallResult, await executor(call_id, call))
            except (ActivityError, ChildWorkflowError) as error:
                if isinstance(error.cause, TemporalCancelledError):
                    raise asyncio.CancelledError from None
                self._results[call_id] = CallResult(kind="failed", error=_format_call_error(error))
            finally:
                self._pending_count -= 1

    async def _execute_activity(self, call_id: str, call: RemoteCall) -> RawValue:
        result: RawValue = await workflow.execute_activity(
            STEP_ACTIVITY,
            pack_record(self._run_id, call),
            result_type=RawValue,
            activity_id=call_id,
            summary=call.name.stage,
            start_to_close_timeout=timedelta(days=7),
            heartbeat_timeout=HEARTBEAT_TIMEOUT,
            retry_policy=STEP_RETRY_POLICY,
            cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
            # Started pipelines take priority over new ones, so checks overlap with model calls.
            priority=Priority(priority_key=2 if self._results else 3),
        )
        return result

    async def _execute_child_workflow(self, call_id: str, call: RemoteCall) -> RawValue:
        parent_id = workflow.info().workflow_id
        result: RawValue = await workflow.execute_child_workflow(
            CHILD_WORKFLOW,
            pack_record(self._run_id, call),
            result_type=RawValue,
            id=f"{parent_id}.{call.parameters.serial}-{call.name.stage}-{call_id}",
            task_timeout=WORKFLOW_TASK_TIMEOUT,
        )
        return result


async def publish_event(event: WorkflowEvent) -> None:
    """Write `event` to the run's log through an activity, from inside a workflow."""
    await workflow.execute_activity(
        EVENT_ACTIVITY,
        pack_record(event.run_id, event),
        start_to_close_timeout=2 * WORKFLOW_TASK_TIMEOUT,
        retry_policy=RetryPolicy(maximum_interval=WORKFLOW_TASK_TIMEOUT),
        priority=Priority(priority_key=1),
    )


def _format_call_error(error: ActivityError | ChildWorkflowError) -> str:
    if isinstance(error.cause, ApplicationError):
        return f"A worker failed: {error.cause.message}"
    return f"The workers returned no result ({error.cause or error})."
