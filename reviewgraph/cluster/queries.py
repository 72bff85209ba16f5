"""Synchronous cluster operations for commands that do not follow a run."""

from contextlib import suppress

from temporalio.service import RPCError

from reviewgraph.cluster import connection
from reviewgraph.cluster.collector import LogCallback, RunCollector
from reviewgraph.cluster.health import MISSING_RESULT
from reviewgraph.engine.event_loop import run_coroutine
from reviewgraph.engine.journal import Journal
from reviewgraph.engine.local import acquire_run_lock, is_run_active
from reviewgraph.engine.records import Run
from reviewgraph.errors import ReviewgraphError, UsageError
from reviewgraph.git.repository import Repository


def has_worker_with_model(address: str, repository: Repository) -> bool:
    """Return whether any worker at `address` that serves `repository` has a model endpoint."""

    async def query_workers() -> bool:
        client = await connection.connect_client(address)
        workers = await connection.find_workers(client, repository.identity)
        return any(worker.has_model for worker in workers)

    return run_coroutine(query_workers())


def collect_run_progress(
    run: Run, repository: Repository, journal: Journal, log_message: LogCallback
) -> Run:
    """Return `run` with the progress that its workers made while no client was following it."""
    if not is_run_active(journal, run.id):
        try:
            with acquire_run_lock(journal, run.id):
                run_coroutine(_collect_log(RunCollector(run, repository, journal, log_message)))
        except ReviewgraphError as error:
            log_message(f"The status of run {run.id} may be out of date. {error}")
    return journal.find_run(run.id)


async def _collect_log(collector: RunCollector) -> None:
    """Fetch the run's log, and finalize the run if it has a result or its workflow has closed."""
    run, mirror = collector.run, collector.mirror
    await mirror.fetch_batcher.run_batch()
    if not mirror.execution_result:
        with connection.translate_rpc_errors(run.temporal):
            client = await connection.connect_client(run.temporal)
            if await connection.find_active_task_queue(client, run.id):
                return
        await mirror.fetch_batcher.run_batch()
    elif mirror.execution_result.status != "waiting":
        with suppress(UsageError):  # The log is sufficient if the server is unreachable.
            await connection.close_workflows(await connection.connect_client(run.temporal), run.id)
    await collector.finalize_run(mirror.execution_result or MISSING_RESULT)


def discard_run(
    run: Run, repository: Repository, journal: Journal, log_message: LogCallback
) -> None:
    """Remove `run` from the cluster and the remote, where they are reachable.

    Raise UsageError if the run is still executing on the cluster.
    """

    async def remove_run() -> None:
        is_running = False
        if run.status in ("running", "waiting"):
            with suppress(UsageError, RPCError):
                client = await connection.connect_client(run.temporal)
                if run.status == "waiting":
                    await connection.terminate_run_workflows(client, run.id)
                is_running = bool(await connection.find_active_task_queue(client, run.id))
        if is_running:
            raise UsageError(
                f"Run {run.id} is still running at {run.temporal}. "
                f"To stop it, run `reviewgraph resume {run.id}` and press Ctrl-C."
            )
        await RunCollector(run, repository, journal, log_message).delete_remote_log()

    run_coroutine(remove_run())
