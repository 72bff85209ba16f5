"""Execute a run's pipeline in an event loop, and connect it to the caller's callbacks."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from inspect import isawaitable
from typing import Any

from reviewgraph.api.calls import CURRENT_CANCELLATION, Cancellation
from reviewgraph.api.errors import describe_unexpected_error
from reviewgraph.api.progress import LogMessage, ProgressEvent, RunEnded, RunStarted, StepUpdated
from reviewgraph.api.session import Session
from reviewgraph.api.temporal import require_temporal_extra
from reviewgraph.engine import local
from reviewgraph.engine.event_loop import run_coroutine
from reviewgraph.engine.journal import JournalError
from reviewgraph.engine.records import (
    APPROVED_BY_YES,
    ApprovalRequest,
    Decision,
    Run,
    RunKind,
    Step,
)
from reviewgraph.engine.steps import Pipeline
from reviewgraph.errors import ReviewgraphError
from reviewgraph.records import PipelineResult
lazy from reviewgraph.cluster import client
lazy from reviewgraph.flow.pipeline import run_flow
lazy from reviewgraph.migrate.pipeline import run_migration
lazy from reviewgraph.review.pipeline import run_review


def execute_run(session: Session, run: Run) -> Run:
    """Start or resume `run`, and return it with its final status, even if its pipeline failed."""
    callbacks = _CallbackAdapter(session, run)
    try:
        ended_run = _run_event_loop(session, run, callbacks)
    finally:
        callbacks.emit_event(RunEnded(run.id))
    if callbacks.error:
        raise callbacks.error
    return ended_run


def _run_event_loop(session: Session, run: Run, callbacks: _CallbackAdapter) -> Run:
    """Run the pipeline in a new event loop, and convert an exception to a status of the run."""
    journal = session.journal
    try:
        return run_coroutine(_execute_pipeline(session, run, callbacks))
    except asyncio.CancelledError:
        # The engine has saved the run, unless it was cancelled before its first step.
        journal.add_run(run.model_copy(update={"status": "interrupted"}))
        return journal.find_run(run.id)
    except JournalError as error:
        # The final status cannot be saved, but the saved steps can be reported and resumed.
        if not journal.list_steps(run.id):
            raise
        return run.model_copy(update={"status": "incomplete", "error": str(error)})
    except ReviewgraphError:
        raise
    except Exception as error:
        message = describe_unexpected_error(error)
        run = run.model_copy(update={"status": "incomplete", "error": message})
        journal.save_run(run)
        return run


async def _execute_pipeline(session: Session, run: Run, callbacks: _CallbackAdapter) -> Run:
    task = asyncio.current_task()
    assert task
    CURRENT_CANCELLATION.get().attach_task(task)
    callbacks.cancellation.attach_task(task)
    execute = partial(local.execute_local_run)
    if run.temporal:
        require_temporal_extra()
        execute = partial(client.execute_cluster_run, log_message=callbacks.log_message)
    callbacks.report_start()
    return await execute(
        run,
        _get_pipeline(run.kind),
        session.repository.root,
        session.journal,
        callbacks.report_step,
        callbacks.request_approval,
    )


def _get_pipeline(kind: RunKind) -> Pipeline[Any, PipelineResult]:
    """Return the pipeline for `kind`. Only that pipeline's module is imported."""
    match kind:
        case "review":
            return run_review
        case "migrate":
            return run_migration
        case "flow":
            return run_flow


class _CallbackAdapter:
    """Calls the session's callbacks for the engine.

    The engine would record an exception in a callback as a failed step. This class instead stores
    the first one in `error`, and interrupts the run through `cancellation`.
    """

    def __init__(self, session: Session, run: Run) -> None:
        self.error: Exception | None = None
        self.cancellation = Cancellation()
        self._session = session
        self._run = run
        self._steps = {step.key: step for step in session.journal.list_steps(run.id)}

    def emit_event(self, event: ProgressEvent) -> None:
        with self._capture_error():
            self._session.emit_event(event)

    def log_message(self, text: str) -> None:
        self.emit_event(LogMessage(text))

    def report_start(self) -> None:
        run, steps = self._run, tuple(self._steps.values())
        self.emit_event(RunStarted(run.id, run.kind, run.title, run.settings.max_cost, steps))

    def report_step(self, step: Step) -> None:
        """Emit `StepUpdated`, unless `step` equals its last known state, as on a resume."""
        if step != self._steps.get(step.key):
            self._steps[step.key] = step
            self.emit_event(StepUpdated(step))

    async def request_approval(self, question: ApprovalRequest) -> Decision | None:
        """Return the decision on `question`, or None to leave the run waiting."""
        if self._run.yes:
            self.log_message(f"{question.text}\nApproved by --yes.")
            return APPROVED_BY_YES
        if self._session.on_approval:
            with self._capture_error():
                answer = self._session.on_approval(question)
                return _to_decision(await answer if isawaitable(answer) else answer)
        return None

    @contextmanager
    def _capture_error(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.error = self.error or error
            self.cancellation.cancel()


def _to_decision(answer: object) -> Decision | None:
    if isinstance(answer, bool):
        return Decision(approved=answer)
    if answer is None or isinstance(answer, Decision):
        return answer
    raise TypeError(f"`on_approval` must return a Decision, a bool or None, not {answer!r}.")
