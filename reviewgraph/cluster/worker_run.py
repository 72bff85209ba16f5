"""A worker's configuration, and the state that it has for each open run."""

import asyncio
import time
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from functools import partial

from temporalio.client import Client

from reviewgraph.cluster.budget import SharedBudget
from reviewgraph.cluster.git_log.reader import LogMirror
from reviewgraph.cluster.git_log.store import GitLog, get_worker_name
from reviewgraph.cluster.git_log.writer import OutboxJournal
from reviewgraph.cluster.messages import CallResult, RemoteCall
from reviewgraph.cluster.rpc import AsyncFunction, execute_call
from reviewgraph.engine.journal import Journal
from reviewgraph.engine.node import RunContext, StepObserver
from reviewgraph.engine.records import Run
from reviewgraph.engine.shared_tasks import SharedTasks
from reviewgraph.errors import ReviewgraphError, UsageError
from reviewgraph.git.public_names import PublicNames
from reviewgraph.git.repository import Repository
from reviewgraph.llm.endpoint import ENDPOINT_SETUP_HINT, is_endpoint_configured
from reviewgraph.migrate.request import AgentGrants
from reviewgraph.settings import Settings
from reviewgraph.text.masking import MaskingScope, mask_secrets, open_masking_scope
from reviewgraph.workspace.workspace import open_workspace

WORKER_ONLY_SETTINGS = ("base_url", "api", "sandbox", "readable")
"""The settings for which the worker's value replaces the run's."""


@dataclass(frozen=True)
class WorkerConfig:
    """The configuration with which the worker was started. No run can override it."""

    repository: Repository
    remote: str
    settings: Settings
    grants: AgentGrants
    observer: StepObserver
    log_message: Callable[[str], None]

    def admit_run(self, run: Run) -> Run:
        """Return `run` with this worker's settings and limits, or raise UsageError to refuse it."""
        local, requested = self.settings, run.settings
        if run.repository != self.repository.identity:
            raise UsageError("It runs in a clone of another repository.")
        if requested.has_model and not is_endpoint_configured(local):
            raise UsageError(
                f"It has no endpoint for {requested.model}. {ENDPOINT_SETUP_HINT}, on the worker."
            )
        if options := self._list_missing_grant_options(run):
            raise UsageError(
                f"It lacks grants that the run needs. Start it with {' '.join(options)}."
            )
        overrides = {name: getattr(local, name) for name in WORKER_ONLY_SETTINGS} | {
            "prices": requested.prices | local.prices,
            "jobs": min(requested.jobs, local.jobs),
            "memory_mb": min(requested.memory_mb, local.memory_mb),
            "test_jobs": min(filter(None, (requested.test_jobs, local.test_jobs)), default=None),
        }
        return run.model_copy(update={"settings": requested.model_copy(update=overrides)})

    def _list_missing_grant_options(self, run: Run) -> list[str]:
        """Return the command line options that `run` needs and this worker was not given."""
        run_input = run.input if isinstance(run.input, dict) else {}
        required = AgentGrants.model_validate(run_input.get("grants", {}))
        options = [
            f"--agent-env {variable}"
            for variable in required.variables
            if variable not in self.grants.variables
        ]
        if required.network and not self.grants.network:
            options.append("--agent-network")
        return options


class WorkerRun:
    """One run on one worker: its log, its masking scope and the resources that its steps share."""

    def __init__(self, config: WorkerConfig, journal: Journal, run_id: str) -> None:
        self.last_used = time.monotonic()
        self.masking_scope = MaskingScope(
            is_repository_name=PublicNames(config.repository.git).contains
        )
        self._config = config
        self._run_id = run_id
        worker_name = get_worker_name(journal.state_dir)
        self._log = GitLog(config.repository, config.remote, run_id, worker_name)
        self._mirror = LogMirror(self._log, journal, run_id)
        self.outbox = OutboxJournal(journal.state_dir, self._log, run_id)
        self._push_task = asyncio.create_task(self._run_push_loop())
        self._running_steps = SharedTasks(cache_results=False)
        self._contexts_by_serial: dict[int, RunContext] = {}
        self._exit_stack = AsyncExitStack()

    def is_idle(self, min_idle_seconds: float) -> bool:
        """Return whether no step is running, and the last use was `min_idle_seconds` ago."""
        idle_seconds = time.monotonic() - self.last_used
        return self._running_steps.is_idle() and idle_seconds >= min_idle_seconds

    def add_payload(self, digest: str, content: str) -> None:
        """Queue a payload for the next push, unless the log already contains it."""
        if digest not in self._mirror.payloads:
            self._mirror.payloads[digest] = content
            self.outbox.add_payload(digest, content)

    async def push_payload(self, digest: str) -> None:
        """Wait until the remote has the payload with `digest`."""
        outbox = self.outbox
        await outbox.push_batcher.run_batch_unless(lambda: digest not in outbox.unpushed_digests)

    async def fetch_payload(self, digest: str) -> str:
        await self._require_in_log(lambda: digest in self._mirror.payloads)
        return self._mirror.payloads[digest]

    async def load_admitted_run(self, serial: int) -> Run:
        """Return the run of request `serial` or a later one, with this worker's settings."""
        await self._require_in_log(lambda: self._mirror.serial >= serial)
        assert self._mirror.latest_request
        return self._config.admit_run(self._mirror.latest_request.run)

    async def execute_step(self, client: Client, call: RemoteCall, is_retry: bool) -> CallResult:
        """Execute `call`, or await an attempt with the same key that this worker is running."""
        if is_retry:  # Another worker may have pushed checkpoints or the result.
            await self._mirror.fetch_batcher.run_batch()
        await self._require_in_log(lambda: self._mirror.serial >= call.parameters.serial)
        try:
            return await self._running_steps.run_once(
                call.key, lambda: execute_call(call, partial(self._invoke_step, client, call))
            )
        except asyncio.CancelledError:
            with suppress(ReviewgraphError):  # Push the checkpoints for the next attempt.
                await self.outbox.push_batcher.run_batch()
            raise
        finally:
            self.last_used = time.monotonic()

    async def close(self) -> None:
        with open_masking_scope(self.masking_scope):
            self._push_task.cancel()
            await self._exit_stack.aclose()
            with suppress(ReviewgraphError):
                await self.outbox.push_batcher.run_batch()
                await asyncio.to_thread(self._log.delete_worker_refs)
            self.outbox.delete_run(self._run_id)
            self.outbox.close()

    async def _run_push_loop(self) -> None:
        # This also keeps the scope open between activities, for threads that have no scope.
        with open_masking_scope(self.masking_scope):
            await self.outbox.push_periodically()

    async def _require_in_log(self, is_present: Callable[[], bool]) -> None:
        """Fetch the log unless `is_present` is true, and raise if it is still false afterwards."""
        await self._mirror.fetch_batcher.run_batch_unless(is_present)
        if not is_present():
            raise ReviewgraphError(
                f"Run {self._run_id} is not on this worker's remote, "
                f"{mask_secrets(self._config.remote)}. "
                "Start the run and its workers with the same --remote."
            )

    async def _invoke_step(
        self, client: Client, call: RemoteCall, function: AsyncFunction, argument: object
    ) -> object:
        try:
            run = await self.load_admitted_run(call.parameters.serial)
        except UsageError as error:
            raise UsageError(f"A worker refused the run. {error}") from None
        serial = self._mirror.serial
        if serial not in self._contexts_by_serial:  # A new request can change the settings.
            self._contexts_by_serial[serial] = self._open_context(client, run)
        context = self._contexts_by_serial[serial]
        workspace = await context.get_resource(open_workspace)
        workspace.repository.set_pin_handler(self.outbox.add_commits)
        return await context.execute_step(call.key, call.name, function, argument)

    def _open_context(self, client: Client, run: Run) -> RunContext:
        config = self._config
        budget = SharedBudget(client, run, self.outbox.sum_usage(run.id))
        context = RunContext(run, config.repository.root, self.outbox, budget, config.observer)
        self._exit_stack.push_async_callback(budget.close)
        self._exit_stack.push_async_callback(context.close)
        return context
