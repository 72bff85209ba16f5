"""The worker process, which serves the runs of its clone's repository until it gets a signal."""

import asyncio
import logging
import signal
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from contextvars import Context
from datetime import timedelta
from itertools import count

from filelock import FileLock, Timeout
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from reviewgraph.cluster.activities import HEARTBEAT_INTERVAL_SECONDS, WorkerActivities
from reviewgraph.cluster.budget import BudgetWorkflow
from reviewgraph.cluster.codec import ClaimCheckCodec
from reviewgraph.cluster.connection import connect_client, list_pollers
from reviewgraph.cluster.git_log.store import get_worker_name
from reviewgraph.cluster.identifiers import DISCOVERY_QUEUE, WorkerIdentity, get_task_queue
from reviewgraph.cluster.worker_run import WorkerConfig
from reviewgraph.cluster.workflows import AdmissionWorkflow, ChildWorkflow, RootWorkflow
from reviewgraph.engine.journal import Journal
from reviewgraph.errors import ReviewgraphError
from reviewgraph.git.repository import Repository
from reviewgraph.llm.endpoint import find_endpoint, is_endpoint_configured
from reviewgraph.text.masking import mask_secrets

THREAD_COUNT = 16
"""A slow remote blocks threads, and asyncio's default pool is too small on a machine with few
CPUs."""
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


async def serve_runs(address: str, config: WorkerConfig) -> None:
    """Execute workflows and activities for the server at `address`, until SIGINT or SIGTERM."""
    has_model = is_endpoint_configured(config.settings)
    if has_model:
        find_endpoint(config.settings)  # Fail at startup if the endpoint is misconfigured.
    logging.getLogger("temporalio").addHandler(_WarningHandler(config.log_message))
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(THREAD_COUNT))
    with _open_worker_journal(config.repository) as journal:
        activities = WorkerActivities(config, journal)
        identity = WorkerIdentity.from_current_process(config.repository.identity, has_model)
        client = await connect_client(address, ClaimCheckCodec(activities.open_run), identity)
        await list_pollers(client, DISCOVERY_QUEUE)  # Fail at startup on an unknown namespace.
        stop_event = _install_signal_handlers()
        cleanup_task = asyncio.create_task(activities.close_idle_runs_periodically())
        discovery_worker = Worker(
            client,
            task_queue=DISCOVERY_QUEUE,
            workflows=[AdmissionWorkflow],
            workflow_runner=UnsandboxedWorkflowRunner(),
        )
        try:
            async with discovery_worker, _create_worker(client, config, activities):
                model_note = "with a model" if has_model else "without a model"
                config.log_message(
                    f"Worker {identity.process} ({identity.version}, {model_note}) is waiting for "
                    f"runs at {address}. "
                    f"Commits are exchanged through {mask_secrets(config.remote)}."
                )
                await stop_event.wait()
                config.log_message("Stopping. Other workers will retry the running steps.")
        except RuntimeError as error:
            cause = error.__cause__ or error
            raise ReviewgraphError(
                mask_secrets(f"The worker for {address} failed: {cause}")
            ) from None
        finally:
            cleanup_task.cancel()
            await activities.close_idle_runs()


def _create_worker(client: Client, config: WorkerConfig, activities: WorkerActivities) -> Worker:
    return Worker(
        client,
        task_queue=get_task_queue(config.repository.identity),
        workflows=[RootWorkflow, ChildWorkflow, AdmissionWorkflow, BudgetWorkflow],
        activities=[activities.execute_step, activities.publish_event, activities.check_admission],
        # Pipeline code is deterministic, and the SDK's sandbox would import all of reviewgraph
        # again for each of thousands of workflows.
        workflow_runner=UnsandboxedWorkflowRunner(),
        # The only way to disable the two-second deadlock detector, which a large plan can trigger.
        debug_mode=True,
        # By default a failing workflow task is retried forever. `resume` restarts the workflow.
        workflow_failure_exception_types=[Exception],
        # Steps also run tests and wait for git, so `jobs` model calls need more than `jobs` steps.
        max_concurrent_activities=2 * config.settings.jobs,
        max_heartbeat_throttle_interval=timedelta(seconds=HEARTBEAT_INTERVAL_SECONDS),
        sticky_queue_schedule_to_start_timeout=timedelta(seconds=5),
    )


@contextmanager
def _open_worker_journal(repository: Repository) -> Iterator[Journal]:
    """Lock and open a journal that neither the user nor another worker in this clone uses.

    The runs of a previous worker are deleted from it, and its reply cache is retained.
    """
    for number in count(1):
        state_dir = repository.state_dir / "workers" / str(number)
        lock = FileLock(state_dir / "worker.lock", blocking=False)
        with suppress(Timeout):
            lock.acquire()
            break
    with closing(Journal(state_dir)) as journal:
        for run in journal.list_runs():
            journal.delete_run(run.id)
        repository.store.unpin_run(get_worker_name(state_dir))
        yield journal
    lock.release()


def _install_signal_handlers() -> asyncio.Event:
    """Return an event that the first stop signal sets. A second signal has its default effect."""
    stop_event = asyncio.Event()
    loop = asyncio.get_running_loop()

    def request_stop() -> None:
        stop_event.set()
        for signal_number in STOP_SIGNALS:
            loop.remove_signal_handler(signal_number)
            signal.signal(signal_number, signal.SIG_DFL)

    for signal_number in STOP_SIGNALS:
        loop.add_signal_handler(signal_number, request_stop)
    return stop_event


class _WarningHandler(logging.Handler):
    """Passes each warning of the SDK to `log_message` as one line."""

    def __init__(self, log_message: Callable[[str], None]) -> None:
        super().__init__(logging.WARNING)
        self._log_message = log_message

    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info[1] if record.exc_info else None
        if isinstance(error, asyncio.CancelledError):
            return
        if isinstance(error, ReviewgraphError):
            text = str(error)
        else:
            text = record.getMessage()[:200]
            if error:
                text += f": {error!r}"
        # A warning can be about any run. An empty context masks the secrets of all open scopes.
        self._log_message(Context().run(mask_secrets, f"Warning: {text}"))
