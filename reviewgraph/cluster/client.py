"""Start or resume a run on the cluster, and poll its log until the run ends."""

import asyncio
import signal
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from temporalio.client import Client
from temporalio.service import RPCError

from reviewgraph.cluster import connection
from reviewgraph.cluster.collector import LogCallback, RunCollector
from reviewgraph.cluster.engine import WORKFLOW_TASK_TIMEOUT
from reviewgraph.cluster.health import HealthMonitor
from reviewgraph.cluster.identifiers import (
    REQUEST_SIGNAL,
    ROOT_WORKFLOW,
    get_task_queue,
    get_workflow_id,
)
from reviewgraph.cluster.messages import ExecutionResult
from reviewgraph.engine.journal import Journal
from reviewgraph.engine.local import ApprovalCallback, acquire_run_lock
from reviewgraph.engine.node import StepObserver
from reviewgraph.engine.records import Run
from reviewgraph.engine.steps import Pipeline
from reviewgraph.errors import ReviewgraphError, UsageError
from reviewgraph.git.remote import RemoteError
from reviewgraph.git.repository import Repository
from reviewgraph.records import PipelineResult

MIN_POLL_INTERVAL_SECONDS = 0.25
MAX_POLL_INTERVAL_SECONDS = 2.0
POLL_INTERVAL_FACTOR = 8
"""The interval between two fetches of the log, as a multiple of the duration of a fetch."""


async def execute_cluster_run(
    run: Run,
    pipeline: Pipeline[Any, PipelineResult],
    root: Path,
    journal: Journal,
    observer: StepObserver,
    prompt_approval: ApprovalCallback,
    *,
    log_message: LogCallback,
) -> Run:
    """Start or resume `run` on its cluster, and return it with its latest status and result.

    Ctrl-C stops the run. If this process ends in any other way, the workers continue the run.
    """
    with acquire_run_lock(journal, run.id), closing(Repository.from_checkout(root)) as repository:
        collector = RunCollector(run, repository, journal, log_message, observer)
        client = await connection.connect_client(run.temporal)
        follower = _RunFollower(client, collector, pipeline, prompt_approval)
        try:
            return await follower.follow_run()
        except asyncio.CancelledError as cancellation:
            if signal.SIGTERM in cancellation.args:
                log_message(f"The run continues. To follow it again: reviewgraph resume {run.id}")
            else:
                await follower.stop_run()
            raise


class _RunFollower:
    """Sends one run's execution requests, polls its log and prompts for its approvals."""

    def __init__(
        self,
        client: Client,
        collector: RunCollector,
        pipeline: Pipeline[Any, PipelineResult],
        prompt_approval: ApprovalCallback,
    ) -> None:
        self._client = client
        self._collector = collector
        self._pipeline = pipeline
        self._prompt_approval = prompt_approval
        self._run_id = collector.run.id
        self._monitor = HealthMonitor(client, collector)
        self._handled_approvals = {
            request.name
            for request, decision in collector.journal.list_approval_requests(self._run_id)
            if decision
        }

    async def follow_run(self) -> Run:
        collector = self._collector
        is_running = await self._monitor.is_workflow_running()
        await collector.mirror.fetch_batcher.run_batch()
        if (result := collector.mirror.execution_result) and result.status == "complete":
            return await self._finalize_run(result)  # Only client-side work remains.
        if not is_running:
            await connection.find_workers(self._client, collector.run.repository)
        collector.update_run(status="running", error="")
        await collector.prepare_push()
        await self._prompt_new_approvals()
        try:
            await self._send_request(is_running)
        except UsageError as error:
            if is_running:
                raise
            failure = ExecutionResult(serial=0, status="failed", error=str(error))
            return await collector.finalize_run(failure)
        try:
            result = await self._wait_for_result()
        except ReviewgraphError as error:
            collector.log_message(
                f"{error}\nThe run is saved. To follow it again: reviewgraph resume {self._run_id}"
            )
            return collector.run
        return await self._finalize_run(result)

    async def stop_run(self) -> None:
        """Cancel the workflow, and wait up to RPC_TIMEOUT for steps to push their checkpoints."""
        collector = self._collector
        collector.log_message("Stopping the run on the workers.")
        with suppress(RPCError):
            handle = self._client.get_workflow_handle(get_workflow_id(self._run_id))
            await handle.cancel(rpc_timeout=connection.RPC_TIMEOUT)
            await connection.close_workflows(self._client, self._run_id)
        try:
            await self._monitor.is_workflow_running()  # It raises if the server is unreachable.
        except ReviewgraphError as error:
            collector.log_message(f"The run may still be running. {error}")
        else:
            await collector.finalize_run(ExecutionResult(serial=0, status="interrupted"))

    async def _finalize_run(self, result: ExecutionResult) -> Run:
        if result.status != "waiting":
            await connection.close_workflows(self._client, self._run_id)
        return await self._collector.finalize_run(result)

    async def _send_request(self, is_running: bool) -> None:
        """Send a new execution request.

        Signal-with-start is atomic, so the request is not lost if the workflow closes meanwhile.
        """
        run = self._collector.run
        claim = await self._collector.push_request(self._pipeline)
        if not is_running:
            if refusal := await self._monitor.check_admission():
                raise UsageError(refusal)
            # Another code version may have left the run's workflows open.
            await connection.terminate_run_workflows(self._client, run.id)
        with connection.translate_rpc_errors(run.temporal):
            await self._client.start_workflow(
                ROOT_WORKFLOW,
                claim,
                id=get_workflow_id(run.id),
                task_queue=get_task_queue(run.repository),
                task_timeout=WORKFLOW_TASK_TIMEOUT,
                start_signal=REQUEST_SIGNAL,
                start_signal_args=[claim],
            )

    async def _wait_for_result(self) -> ExecutionResult:
        mirror = self._collector.mirror
        monitor_task = asyncio.create_task(self._monitor.monitor_workflow())
        try:
            while not monitor_task.done():
                start_time = time.monotonic()
                with suppress(RemoteError):  # The monitor reports a persistent failure.
                    await mirror.fetch_batcher.run_batch()
                interval = POLL_INTERVAL_FACTOR * (time.monotonic() - start_time)
                if await self._prompt_new_approvals() and not self._collector.run.yes:
                    await self._send_request(is_running=True)
                if mirror.execution_result:
                    return mirror.execution_result
                await asyncio.sleep(
                    min(max(MIN_POLL_INTERVAL_SECONDS, interval), MAX_POLL_INTERVAL_SECONDS)
                )
            return monitor_task.result()
        finally:
            monitor_task.cancel()

    async def _prompt_new_approvals(self) -> bool:
        """Prompt once for each new approval request. Return whether any received a decision."""
        journal = self._collector.journal
        has_new_decision = False
        for request, _ in journal.list_approval_requests(self._run_id):
            if request.name not in self._handled_approvals:
                self._handled_approvals.add(request.name)
                if decision := await self._prompt_approval(request):
                    journal.save_decision(self._run_id, request.name, decision)
                    has_new_decision = True
        return has_new_decision
