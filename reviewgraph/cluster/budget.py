"""A run's budget across workers. One workflow tracks it, and workers send reservation requests.

A request contains totals, so it is idempotent. It also covers all of a worker's waiting model
calls, so the workflow history grows more slowly than the number of calls.
"""

import asyncio
import secrets
from contextlib import suppress
from datetime import timedelta
from typing import NamedTuple

from temporalio import workflow
from temporalio.client import Client, WithStartWorkflowOperation
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.exceptions import TemporalError
from temporalio.service import RPCError, RPCStatusCode

from reviewgraph.cluster.identifiers import (
    BUDGET_WORKFLOW,
    RESERVATION_UPDATE,
    get_budget_workflow_id,
    get_task_queue,
)
from reviewgraph.engine.budget import build_budget_error, find_exceeded_limit
from reviewgraph.engine.records import Run
from reviewgraph.errors import BudgetLimit, UsageError
from reviewgraph.records import Record, Usage
from reviewgraph.settings import Settings

LEASE_SECONDS = 30
"""A worker's reservations expire if it sends no request for this long."""
LEASE_RENEWAL_SECONDS = 5
RETRY_INTERVAL_SECONDS = 0.5
MAX_HISTORY_EVENTS = 2000
IDLE_TIMEOUT = timedelta(days=1)
PERMANENT_ERROR_STATUSES = (RPCStatusCode.PERMISSION_DENIED, RPCStatusCode.UNIMPLEMENTED)


class WorkerUsage(Record):
    """One worker's total spent and reserved usage."""

    spent: Usage
    reserved: Usage
    updated_at: float = 0


class BudgetState(Record):
    """The input of the budget workflow."""

    initial_usage: Usage
    """The run's usage before the workflow first started."""
    workers: dict[str, WorkerUsage]


class ReservationRequest(Record):
    """A worker's totals, its pending reservations and the run's current limits."""

    worker_id: str
    worker_usage: WorkerUsage
    requested_usage: dict[str, Usage]
    """The worst-case usage by reservation id, in order of arrival."""
    max_cost: float
    max_tokens: int


class ReservationResponse(Record):
    """The granted and the refused reservation ids. Any other waits for in-flight model calls."""

    granted: tuple[str, ...]
    refused: dict[str, BudgetLimit]
    """The limit that each refused reservation would exceed."""


@workflow.defn(name=BUDGET_WORKFLOW)
class BudgetWorkflow:
    """Tracks the usage of all workers of one run, and grants their reservations."""

    @workflow.init
    def __init__(self, state_json: str) -> None:
        state = BudgetState.model_validate_json(state_json)
        self._initial_usage = state.initial_usage
        self._workers = state.workers

    @workflow.run
    async def serve_requests(self, state_json: str) -> None:
        """Continue as new when the history is full, and end after IDLE_TIMEOUT with no request."""
        with suppress(TimeoutError):
            await workflow.wait_condition(
                lambda: workflow.info().get_current_history_length() > MAX_HISTORY_EVENTS,
                timeout=IDLE_TIMEOUT,
            )
        idle_cutoff = workflow.time() - IDLE_TIMEOUT.total_seconds()
        if any(worker.updated_at > idle_cutoff for worker in self._workers.values()):
            state = BudgetState(initial_usage=self._initial_usage, workers=self._workers)
            workflow.continue_as_new(state.model_dump_json())

    @workflow.update(name=RESERVATION_UPDATE)
    def reserve_usage(self, request_json: str) -> str:
        """Apply a ReservationRequest, and return a ReservationResponse. Both are JSON."""
        request = ReservationRequest.model_validate_json(request_json)
        now = workflow.time()
        limits = Settings(max_cost=request.max_cost, max_tokens=request.max_tokens)
        requester = request.worker_usage.model_copy(update={"updated_at": now})
        workers = (self._workers | {request.worker_id: requester}).values()
        spent = sum((worker.spent for worker in workers), self._initial_usage)
        live_workers = (worker for worker in workers if now - worker.updated_at < LEASE_SECONDS)
        committed = sum((worker.reserved for worker in live_workers), spent)
        reserved = requester.reserved
        granted, refused = [], {}
        for reservation_id, worst_case in request.requested_usage.items():
            if limit := find_exceeded_limit(limits, spent + worst_case):
                refused[reservation_id] = limit
            elif find_exceeded_limit(limits, committed + worst_case):
                break  # Reservations are granted in FIFO order.
            else:
                committed += worst_case
                reserved += worst_case
                granted.append(reservation_id)
        self._workers[request.worker_id] = requester.model_copy(update={"reserved": reserved})
        return ReservationResponse(granted=tuple(granted), refused=refused).model_dump_json()


class _PendingReservation(NamedTuple):
    worst_case: Usage
    exceeded_limit: asyncio.Future[BudgetLimit | None]
    """Resolves to None when the reservation is granted."""


class SharedBudget:
    """A worker's budget tracker, which synchronizes with the run's BudgetWorkflow."""

    def __init__(self, client: Client, run: Run, initial_usage: Usage) -> None:
        self._client = client
        self._run = run
        self._initial_state = BudgetState(initial_usage=initial_usage, workers={})
        self._worker_id = secrets.token_hex(8)
        self._spent = Usage()
        self._granted: dict[str, Usage] = {}
        self._pending: dict[str, _PendingReservation] = {}
        self._state_changed = asyncio.Event()
        self._has_unsent_changes = False
        self._sync_task = asyncio.create_task(self._run_sync_loop())

    async def reserve_usage(self, reservation_id: str, worst_case: Usage) -> None:
        reservation = _PendingReservation(worst_case, asyncio.get_running_loop().create_future())
        self._pending[reservation_id] = reservation
        self._state_changed.set()
        try:
            limit = await reservation.exceeded_limit
        except asyncio.CancelledError:
            await self.settle_reservation(reservation_id, Usage())
            raise
        if limit:
            raise build_budget_error(self._run.settings, limit)

    async def settle_reservation(self, reservation_id: str, actual_usage: Usage) -> None:
        self._pending.pop(reservation_id, None)
        self._granted.pop(reservation_id, None)
        self._spent += actual_usage
        self._has_unsent_changes = True
        self._state_changed.set()

    async def close(self) -> None:
        self._sync_task.cancel()
        await asyncio.gather(self._sync_task, return_exceptions=True)

    async def _run_sync_loop(self) -> None:
        # The SDK converts a cancellation to a TemporalError, so the loop must check for it.
        while not self._sync_task.cancelling():
            with suppress(TimeoutError):
                await asyncio.wait_for(self._state_changed.wait(), self._get_sync_interval())
            self._state_changed.clear()
            try:
                await self._sync_reservations()
            except TemporalError as error:  # No model call starts while the server is unavailable.
                if isinstance(error, RPCError) and error.status in PERMANENT_ERROR_STATUSES:
                    self._fail_pending_reservations(error)

    def _get_sync_interval(self) -> float | None:
        """Return the maximum seconds until the next request, or None if none is needed."""
        if self._pending or self._has_unsent_changes:
            return RETRY_INTERVAL_SECONDS
        return LEASE_RENEWAL_SECONDS if self._granted else None

    def _fail_pending_reservations(self, error: RPCError) -> None:
        message = (
            f"Cannot track the budget: {error}. "
            "Use a Temporal server that allows Update-with-Start."
        )
        while self._pending:
            _, reservation = self._pending.popitem()
            if not reservation.exceeded_limit.done():
                reservation.exceeded_limit.set_exception(UsageError(message))

    async def _sync_reservations(self) -> None:
        sent_totals = self._spent, dict(self._granted)
        response = await self._send_request()
        self._has_unsent_changes = sent_totals != (self._spent, self._granted)
        for reservation_id in (*response.granted, *response.refused):
            reservation = self._pending.pop(reservation_id, None)
            if reservation is None or reservation.exceeded_limit.done():
                self._has_unsent_changes = True  # It was cancelled during the request.
                continue
            reservation.exceeded_limit.set_result(response.refused.get(reservation_id))
            if reservation_id in response.granted:
                self._granted[reservation_id] = reservation.worst_case

    async def _send_request(self) -> ReservationResponse:
        """Send a ReservationRequest to the budget workflow, which is started if necessary."""
        reserved = sum(self._granted.values(), Usage())
        request = ReservationRequest(
            worker_id=self._worker_id,
            worker_usage=WorkerUsage(spent=self._spent, reserved=reserved),
            requested_usage={
                reservation_id: reservation.worst_case
                for reservation_id, reservation in self._pending.items()
            },
            max_cost=self._run.settings.max_cost,
            max_tokens=self._run.settings.max_tokens,
        )
        start_operation = WithStartWorkflowOperation(
            BudgetWorkflow.serve_requests,
            self._initial_state.model_dump_json(),
            id=get_budget_workflow_id(self._run.id),
            task_queue=get_task_queue(self._run.repository),
            id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
        )
        response_json = await self._client.execute_update_with_start_workflow(
            BudgetWorkflow.reserve_usage,
            request.model_dump_json(),
            start_workflow_operation=start_operation,
        )
        return ReservationResponse.model_validate_json(response_json)
