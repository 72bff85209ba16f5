"""Group commit: one push or fetch serves all callers that requested it before it started."""

import asyncio
import time
from collections.abc import Awaitable, Callable

MAX_DELAY_SECONDS = 0.5


class Batcher:
    """Runs `operation` once for each batch of callers, and never concurrently."""

    def __init__(self, operation: Callable[[], Awaitable[None]]) -> None:
        self._operation = operation
        self._current_batch: asyncio.Task[None] | None = None
        self._next_batch: asyncio.Task[None] | None = None
        self._caller_count = 0
        self._delay_seconds = 0.0

    async def run_batch(self) -> None:
        """Wait for an execution of the operation that starts after this call."""
        self._caller_count += 1
        if not self._next_batch:
            self._next_batch = asyncio.create_task(self._execute_next_batch())
            # Mark the exception as retrieved, since all callers may have been cancelled by then.
            self._next_batch.add_done_callback(lambda task: task.cancelled() or task.exception())
        await asyncio.shield(self._next_batch)

    async def run_batch_unless(self, is_satisfied: Callable[[], bool]) -> None:
        """Call `run_batch`, unless `is_satisfied` is true now or after the current batch."""
        if not is_satisfied():
            await self._wait_for_current_batch()
        if not is_satisfied():
            await self.run_batch()

    async def _wait_for_current_batch(self) -> None:
        if self._current_batch and not self._current_batch.done():
            await asyncio.wait([self._current_batch])

    async def _execute_next_batch(self) -> None:
        await self._wait_for_current_batch()
        await asyncio.sleep(self._delay_seconds)
        self._current_batch, self._next_batch = self._next_batch, None
        is_contended = self._caller_count > 1
        self._caller_count = 0
        start_time = time.monotonic()
        await self._operation()
        # Without a delay, consecutive small batches would keep a CPU busy with git.
        duration = time.monotonic() - start_time
        self._delay_seconds = min(MAX_DELAY_SECONDS, 2 * duration) if is_contended else 0
