"""Detect that a run cannot make progress, so that the client reports it instead of hanging."""

import asyncio
import secrets
import time
from contextlib import suppress
from datetime import timedelta

from temporalio.client import Client, WorkflowFailureError

from reviewgraph.cluster import connection
from reviewgraph.cluster.collector import RunCollector
from reviewgraph.cluster.connection import RPC_TIMEOUT
from reviewgraph.cluster.identifiers import ADMISSION_WORKFLOW, get_task_queue, get_workflow_id
from reviewgraph.cluster.messages import ExecutionResult
from reviewgraph.errors import ReviewgraphError

CHECK_INTERVAL_SECONDS = 10
ADMISSION_TIMEOUT_SECONDS = 15
OUTAGE_TIMEOUT_SECONDS = 120
INITIAL_HISTORY_LENGTH = 2
"""The number of history events of a workflow that no worker has started."""
MISSING_RESULT = ExecutionResult(
    serial=0, status="incomplete", error="The run's Temporal workflow ended without a result."
)


class HealthMonitor:
    """Checks the workflow, the workers and the remote of one run."""

    def __init__(self, client: Client, collector: RunCollector) -> None:
        self._client = client
        self._collector = collector
        self._outage_start: float | None = None

    async def is_workflow_running(self) -> bool:
        """Return whether the root workflow is running on this code version's task queue."""
        run = self._collector.run
        with connection.translate_rpc_errors(run.temporal):
            task_queue = await connection.find_active_task_queue(self._client, run.id)
        return task_queue == get_task_queue(run.repository)

    async def monitor_workflow(self) -> ExecutionResult:
        """Check the cluster whenever the log stops growing, and return when the workflow closes.

        Raise ReviewgraphError if an outage lasts longer than OUTAGE_TIMEOUT_SECONDS.
        """
        mirror = self._collector.mirror
        while True:
            previous_entry_count = mirror.entry_count
            error_message = ""
            await asyncio.sleep(CHECK_INTERVAL_SECONDS)
            if mirror.entry_count == previous_entry_count:
                try:
                    is_running = await self.is_workflow_running()
                    await mirror.fetch_batcher.run_batch()
                    if not is_running:
                        return mirror.execution_result or MISSING_RESULT
                    error_message = await self.check_admission()
                except ReviewgraphError as error:
                    error_message = str(error)
            if error_message and mirror.entry_count == previous_entry_count:
                self._record_outage(error_message)
            else:
                self._outage_start = None

    async def check_admission(self) -> str:
        """Return the reason why no worker serves the run, or an empty string if one does.

        It runs a workflow, because the server still lists a dead worker for minutes.
        """
        run, client = self._collector.run, self._client
        with connection.translate_rpc_errors(run.temporal):
            handle = await client.start_workflow(
                ADMISSION_WORKFLOW,
                args=[run.id, self._collector.mirror.serial],
                id=f"{get_workflow_id(run.id)}.admit-{secrets.token_hex(4)}",
                task_queue=get_task_queue(run.repository),
                execution_timeout=timedelta(minutes=10),
                rpc_timeout=RPC_TIMEOUT,
            )
            previous_length, history_length = 0, INITIAL_HISTORY_LENGTH
            # The history keeps growing while a worker is busy with its first fetch.
            while history_length > previous_length:
                with suppress(TimeoutError):
                    try:
                        reason = await asyncio.wait_for(handle.result(), ADMISSION_TIMEOUT_SECONDS)
                    except WorkflowFailureError as error:
                        reason = f"It could not fetch the run ({error.cause})."
                    return f"A worker refused the run. {reason}" if reason else ""
                previous_length = history_length
                history_length = (await handle.describe(rpc_timeout=RPC_TIMEOUT)).history_length
        await connection.terminate_workflow(client, handle.id)
        return await connection.diagnose_missing_workers(client, run.repository)

    def _record_outage(self, error_message: str) -> None:
        """Log `error_message` once, and raise ReviewgraphError after OUTAGE_TIMEOUT_SECONDS."""
        if self._outage_start is None:
            self._outage_start = time.monotonic()
            self._collector.log_message(f"Waiting. {error_message}")
        elif time.monotonic() - self._outage_start > OUTAGE_TIMEOUT_SECONDS:
            raise ReviewgraphError(error_message)
