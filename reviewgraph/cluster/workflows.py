"""The Temporal workflows. They execute the pipeline that their input names."""

from datetime import timedelta

from temporalio import workflow
from temporalio.common import RawValue, RetryPolicy

from reviewgraph.cluster.codec import pack_record, unpack_record
from reviewgraph.cluster.engine import WorkflowEngine, publish_event
from reviewgraph.cluster.identifiers import (
    ADMISSION_ACTIVITY,
    ADMISSION_WORKFLOW,
    CHILD_WORKFLOW,
    REQUEST_SIGNAL,
    ROOT_WORKFLOW,
)
from reviewgraph.cluster.messages import CallResult, ExecutionResult, RemoteCall, WorkflowEvent
from reviewgraph.engine.records import RunStatus
from reviewgraph.records import PipelineResult


@workflow.defn(name=CHILD_WORKFLOW)
class ChildWorkflow:
    """Executes one branch of a fan-out, with a separate history."""

    @workflow.run
    async def run_pipeline(self, payload: RawValue) -> RawValue:
        call = unpack_record(RemoteCall, payload)
        run_id = call.parameters.run_id
        engine = WorkflowEngine(call)
        if not (result := await engine.run_pipeline()):
            workflow.continue_as_new(pack_record(run_id, engine.build_continuation()))
        return pack_record(run_id, result)


@workflow.defn(name=ROOT_WORKFLOW)
class RootWorkflow:
    """Executes a run's top-level pipeline.

    It continues as new for each new execution request. Finished steps return their stored results.
    """

    @workflow.init
    def __init__(self, payload: RawValue) -> None:
        self._call = self._latest_call = unpack_record(RemoteCall, payload)
        self._engine = WorkflowEngine(self._call)

    @workflow.signal(name=REQUEST_SIGNAL)
    def receive_request(self, payload: RawValue) -> None:
        """Accept an execution request with an approval, a rejection or new limits."""
        call = unpack_record(RemoteCall, payload)
        if call.parameters.serial > self._latest_call.parameters.serial:
            self._latest_call = call
        self._engine.decisions |= self._latest_call.parameters.decisions

    @workflow.run
    async def run_pipeline(self, payload: RawValue) -> str:
        """Execute the pipeline, publish its result and return the run's status."""
        run_id = self._call.parameters.run_id
        if call_result := await self._engine.run_pipeline():
            result = _build_execution_result(self._call, call_result)
            is_complete = result.status == "complete"
            if is_complete or not self._has_newer_request():
                await publish_event(WorkflowEvent(run_id=run_id, execution_result=result))
            if result.status == "waiting":
                await workflow.wait_condition(self._has_newer_request)
            if is_complete or not self._has_newer_request():
                return result.status
        if self._has_newer_request():
            workflow.continue_as_new(pack_record(run_id, self._latest_call))
        return workflow.continue_as_new(pack_record(run_id, self._engine.build_continuation()))

    def _has_newer_request(self) -> bool:
        return self._latest_call is not self._call


@workflow.defn(name=ADMISSION_WORKFLOW)
class AdmissionWorkflow:
    """Returns a worker's reason for refusing a run, or an empty string.

    It uses a local activity, so a worker responds even when all its activity slots are in use.
    """

    @workflow.run
    async def check_admission(self, run_id: str, serial: int) -> str:
        reason: str = await workflow.execute_local_activity(
            ADMISSION_ACTIVITY,
            args=[run_id, serial],
            start_to_close_timeout=timedelta(minutes=10),
            retry_policy=RetryPolicy(maximum_attempts=1),
        )
        return reason


def _build_execution_result(call: RemoteCall, result: CallResult) -> ExecutionResult:
    status: RunStatus
    match result.kind:
        case "done":
            status = PipelineResult.model_validate(result.value).status
        case "waiting":
            status = "waiting"
        case "usage":
            status = "failed"
        case "failed":
            status = "incomplete"
    return ExecutionResult(
        serial=call.parameters.serial, status=status, result=result.value, error=result.error
    )
