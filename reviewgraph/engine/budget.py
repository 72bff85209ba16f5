"""A run's budget. A model call reserves its worst-case usage, so parallel calls never overspend."""

import asyncio
from typing import Protocol

from reviewgraph.errors import BudgetLimit, OutOfBudgetError
from reviewgraph.records import Usage
from reviewgraph.settings import Settings


class BudgetTracker(Protocol):
    """The interface of a run's budget, whether it is tracked in this process or on a cluster."""

    async def reserve_usage(self, reservation_id: str, worst_case: Usage, /) -> None:
        """Reserve `worst_case` under `reservation_id`, waiting for other reservations to settle.

        Raise OutOfBudgetError if the spent usage plus `worst_case` exceeds the budget.
        """

    async def settle_reservation(self, reservation_id: str, actual_usage: Usage, /) -> None:
        """Release the reservation, and record `actual_usage` as spent."""


class LocalBudget:
    """A budget that is tracked in this process."""

    def __init__(self, settings: Settings, spent: Usage) -> None:
        self._settings = settings
        self._spent = spent
        self._reservations: dict[str, Usage] = {}
        # The lock is FIFO, and callers start their most important calls first.
        self._queue = asyncio.Lock()
        self._reservation_released = asyncio.Event()

    async def reserve_usage(self, reservation_id: str, worst_case: Usage) -> None:
        settings = self._settings
        async with self._queue:
            # In-flight calls usually use far less than they reserved, so wait for them to end.
            while find_exceeded_limit(
                settings, sum(self._reservations.values(), self._spent + worst_case)
            ):
                if limit := find_exceeded_limit(settings, self._spent + worst_case):
                    raise build_budget_error(settings, limit)
                self._reservation_released.clear()
                await self._reservation_released.wait()
            self._reservations[reservation_id] = worst_case

    async def settle_reservation(self, reservation_id: str, actual_usage: Usage) -> None:
        self._reservations.pop(reservation_id, None)
        self._spent += actual_usage
        self._reservation_released.set()


def find_exceeded_limit(settings: Settings, usage: Usage) -> BudgetLimit | None:
    """Return the name of the setting that `usage` exceeds, if any."""
    if usage.cost > settings.max_cost:
        return "max_cost"
    if usage.tokens > settings.max_tokens:
        return "max_tokens"
    return None


def build_budget_error(settings: Settings, limit: BudgetLimit) -> OutOfBudgetError:
    """Return the error that tells the user to raise the setting named `limit`."""
    if limit == "max_cost":
        option = f"--max-cost (now {settings.max_cost:g})"
    else:
        option = f"--max-tokens (now {settings.max_tokens})"
    return OutOfBudgetError(f"The budget is exhausted. Raise {option} to continue.", limit)
