"""A worker's Temporal activities, and its registry of open runs."""

import asyncio
import re
import time

from temporalio import activity
from temporalio.common import RawValue

from reviewgraph.cluster.codec import get_digest_and_content, pack_record, unpack_record
from reviewgraph.cluster.identifiers import ADMISSION_ACTIVITY, EVENT_ACTIVITY, STEP_ACTIVITY
from reviewgraph.cluster.messages import RemoteCall, WorkflowEvent
from reviewgraph.cluster.worker_run import WorkerConfig, WorkerRun
from reviewgraph.engine.journal import Journal
from reviewgraph.errors import ReviewgraphError, UsageError
from reviewgraph.text.masking import open_masking_scope

HEARTBEAT_INTERVAL_SECONDS = 2
IDLE_TIMEOUT_SECONDS = 120


class WorkerActivities:
    """The activities of one worker. Each executes in the masking scope of its run."""

    def __init__(self, config: WorkerConfig, journal: Journal) -> None:
        self._config = config
        self._journal = journal
        self._open_runs: dict[str, WorkerRun] = {}
        self._close_tasks: dict[str, asyncio.Task[None]] = {}

    @activity.defn(name=STEP_ACTIVITY)
    async def execute_step(self, payload: RawValue) -> RawValue:
        """Execute the RemoteCall in `payload`, and return its CallResult as a payload."""
        call = unpack_record(RemoteCall, payload)
        run_id = call.parameters.run_id
        is_retry = call.failure_count > 0 or activity.info().attempt > 1
        heartbeat_task = asyncio.create_task(_send_heartbeats())
        try:
            worker_run = await self.open_run(run_id)
            with open_masking_scope(worker_run.masking_scope):
                result = await worker_run.execute_step(activity.client(), call, is_retry)
                result_payload = pack_record(run_id, result)
                # Push the step's record and commits before Temporal marks the activity completed.
                worker_run.add_payload(*get_digest_and_content(result_payload))
                await worker_run.outbox.push_batcher.run_batch()
            return result_payload
        finally:
            heartbeat_task.cancel()

    @activity.defn(name=EVENT_ACTIVITY)
    async def publish_event(self, payload: RawValue) -> None:
        """Push the WorkflowEvent in `payload` to its run's log."""
        event = unpack_record(WorkflowEvent, payload)
        worker_run = await self.open_run(event.run_id)
        with open_masking_scope(worker_run.masking_scope):
            worker_run.outbox.add_event(event)
            await worker_run.outbox.push_batcher.run_batch()

    @activity.defn(name=ADMISSION_ACTIVITY)
    async def check_admission(self, run_id: str, serial: int) -> str:
        """Return the reason why this worker refuses request `serial`, or an empty string."""
        try:
            worker_run = await self.open_run(run_id)
            with open_masking_scope(worker_run.masking_scope):
                await worker_run.load_admitted_run(serial)
        except ReviewgraphError as error:
            self._config.log_message(f"Refused run {run_id}. {error}")
            return str(error)
        return ""

    async def open_run(self, run_id: str) -> WorkerRun:
        """Return this worker's state for `run_id`, and create it if the run is not open."""
        if not re.fullmatch("[0-9a-f]{8}", run_id):
            raise UsageError(f"{run_id!r} is not a run id, which has 8 hexadecimal digits.")
        if close_task := self._close_tasks.get(run_id):
            await asyncio.wait([close_task])
        if run_id not in self._open_runs:
            self._open_runs[run_id] = WorkerRun(self._config, self._journal, run_id)
        self._open_runs[run_id].last_used = time.monotonic()
        return self._open_runs[run_id]

    async def close_idle_runs_periodically(self) -> None:
        while True:
            await asyncio.sleep(IDLE_TIMEOUT_SECONDS / 4)
            await self.close_idle_runs(IDLE_TIMEOUT_SECONDS)

    async def close_idle_runs(self, min_idle_seconds: float = 0) -> None:
        """Close the runs unused for `min_idle_seconds`. `open_run` reloads one from its log."""
        for run_id, worker_run in list(self._open_runs.items()):
            if worker_run.is_idle(min_idle_seconds):
                del self._open_runs[run_id]
                self._close_tasks[run_id] = asyncio.create_task(worker_run.close())
        if self._close_tasks:
            await asyncio.wait(self._close_tasks.values())
            self._close_tasks.clear()


async def _send_heartbeats() -> None:
    while True:
        await asyncio.sleep(HEARTBEAT_INTERVAL_SECONDS)
        activity.heartbeat()
