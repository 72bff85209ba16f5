"""The local engine, which runs steps as asyncio tasks and records them in the journal."""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from reviewgraph.engine.budget import LocalBudget
from reviewgraph.engine.journal import Journal, JournalError
from reviewgraph.engine.node import RunContext, StepObserver
from reviewgraph.engine.records import ApprovalRequest, Decision, Run, RunKind, StepName
from reviewgraph.engine.serialization import get_type_adapter
from reviewgraph.engine.shared_tasks import SharedTasks
from reviewgraph.engine.steps import (
    CURRENT_ENGINE,
    ApprovalPendingError,
    Pipeline,
    StepFailedError,
    StepFunction,
)
from reviewgraph.errors import ReviewgraphError, UsageError, describe_error
from reviewgraph.records import PipelineResult, Record
from reviewgraph.settings import Settings

LOCK_DIRECTORY = "locks"

type ApprovalCallback = Callable[[ApprovalRequest], Awaitable[Decision | None]]
"""A callback that prompts for approval. It returns None to defer to `approve` or `reject`."""


def create_run(
    kind: RunKind, title: str, repository: str, settings: Settings, value: Record
) -> Run:
    """Return an unsaved run with a random id and the pipeline input `value`."""
    return Run(
        id=secrets.token_hex(4),
        kind=kind,
        title=title,
        repository=repository,
        settings=settings,
        input=value.model_dump(mode="json"),
        created=time.time(),
    )


def get_run_lock(journal: Journal, run_id: str) -> FileLock:
    """Return the file lock that a process holds while it executes the run."""
    return FileLock(journal.state_dir / LOCK_DIRECTORY / run_id, blocking=False)


def is_run_active(journal: Journal, run_id: str) -> bool:
    """Return whether any process is executing the run."""
    return _is_locked(get_run_lock(journal, run_id))


def has_active_run(state_dir: Path) -> bool:
    """Return whether any process is executing a run, without reading the journal."""
    lock_paths = state_dir.glob(f"{LOCK_DIRECTORY}/*")
    return any(_is_locked(FileLock(path, blocking=False)) for path in lock_paths)


def _is_locked(lock: FileLock) -> bool:
    try:
        with lock:
            return False
    except Timeout:
        return True


def acquire_run_lock(journal: Journal, run_id: str) -> AbstractContextManager[object]:
    """Acquire the run's lock, or raise UsageError if another process holds it."""
    try:
        return get_run_lock(journal, run_id).acquire()
    except Timeout:
        raise UsageError(f"Run {run_id} is active in another process.") from None


async def execute_local_run(
    run: Run,
    pipeline: Pipeline[Any, PipelineResult],
    root: Path,
    journal: Journal,
    observer: StepObserver,
    prompt_approval: ApprovalCallback,
) -> Run:
    """Start or resume `run`, and return it with its final status and result."""
    with acquire_run_lock(journal, run.id):
        run = run.model_copy(update={"status": "running", "error": ""})
        journal.save_run(run)
        context = RunContext(
            run, root, journal, LocalBudget(run.settings, journal.sum_usage(run.id)), observer
        )
        engine = LocalEngine(context, prompt_approval)
        CURRENT_ENGINE.set(engine)
        final_fields: dict[str, object] = {"status": "interrupted"}
        try:
            result = await pipeline(get_type_adapter(pipeline, "input").validate_python(run.input))
            final_fields = {"status": result.status, "result": result.model_dump(mode="json")}
        except ApprovalPendingError as error:
            partial_json = (
                error.partial_result.model_dump(mode="json") if error.partial_result else None
            )
            final_fields = {"status": "waiting", "result": partial_json}
        except ReviewgraphError as error:
            status = "failed" if isinstance(error, UsageError) else "incomplete"
            final_fields = {"status": status, "error": str(error)}
        finally:
            await engine.close()
            await context.close()
            run = run.model_copy(update=final_fields)
            journal.save_run(run)
    return run


class LocalEngine:
    """The `Engine` that runs every step in this process."""

    def __init__(self, context: RunContext, prompt_approval: ApprovalCallback) -> None:
        self._context = context
        self._prompt_approval = prompt_approval
        self._prompt_lock = asyncio.Lock()
        self._running_steps = SharedTasks(cache_results=False)

    async def execute_step[In, Out](
        self, key: str, name: StepName, function: StepFunction[In, Out], value: In
    ) -> Out:
        try:
            return await self._running_steps.run_once(
                key, lambda: self._context.execute_step(key, name, function, value)
            )
        except UsageError, JournalError:
            raise
        except Exception as error:  # Even a bug in one step must not cancel the other steps.
            raise StepFailedError(describe_error(error)) from error

    async def execute_child_pipeline[In, Out](
        self, name: StepName, pipeline: Pipeline[In, Out], value: In
    ) -> Out:
        return await pipeline(value)

    async def wait_for_approval(
        self, request: ApprovalRequest, partial_result: PipelineResult | None
    ) -> Decision:
        journal, run_id = self._context.journal, self._context.run.id
        async with self._prompt_lock:
            decision = journal.add_approval_request(run_id, request)
            if decision is None:
                decision = await self._prompt_approval(request)
        if decision is None:
            raise ApprovalPendingError(partial_result)
        journal.save_decision(run_id, request.name, decision)
        return decision

    async def close(self) -> None:
        """Cancel the steps that are still running."""
        await self._running_steps.close()
