"""Limit and order concurrent model calls."""

import asyncio
import heapq
import itertools
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from reviewgraph.llm.messages import CHARACTERS_PER_TOKEN, InitialPrompt

LARGE_PREFIX_TOKENS = 4000
CACHE_WARMUP_SECONDS = 3


class AdaptiveLimiter:
    """A priority semaphore with `max_concurrency` slots, or fewer while rate-limited."""

    def __init__(self, max_concurrency: int) -> None:
        self._max_concurrency = max_concurrency
        self._limit = float(max_concurrency)
        self._active_count = 0
        self._waiters: list[tuple[int, int, asyncio.Future[None]]] = []
        self._arrival_counter = itertools.count()

    @asynccontextmanager
    async def acquire_slot(self, priority: int) -> AsyncIterator[None]:
        """Wait for a slot. Slots are granted by lowest `priority`, then in order of arrival."""
        granted = asyncio.get_running_loop().create_future()
        heapq.heappush(self._waiters, (priority, next(self._arrival_counter), granted))
        self._grant_slots()
        try:
            await granted
            yield
        finally:
            if not granted.cancelled():
                self._active_count -= 1
                self._grant_slots()

    def decrease_limit(self) -> None:
        """Lower the limit to the number of other in-flight calls, after a call was rate-limited."""
        self._limit = max(1, min(self._limit, self._active_count - 1))

    def increase_limit(self) -> None:
        """Raise the limit by half a slot, after a call succeeded."""
        self._limit = min(self._max_concurrency, self._limit + 0.5)

    def _grant_slots(self) -> None:
        while self._waiters and self._active_count + 1 <= self._limit:
            *_, granted = heapq.heappop(self._waiters)
            if not granted.cancelled():
                self._active_count += 1
                granted.set_result(None)


class PrefixCacheWarmup:
    """Delays requests that share a large prefix until the first of them has been sent.

    Providers cache a prefix only after they have read it, so simultaneous requests would all miss.
    """

    def __init__(self) -> None:
        self._events_by_prefix: dict[str, asyncio.Event] = {}

    @asynccontextmanager
    async def wait_for_prefix(self, prompt: InitialPrompt) -> AsyncIterator[None]:
        """Enter at once for the first request with this prefix; otherwise wait for the warm-up."""
        is_large = prompt.prefix_length > LARGE_PREFIX_TOKENS * CHARACTERS_PER_TOKEN
        if prompt.prefix_key in self._events_by_prefix:
            await self._events_by_prefix[prompt.prefix_key].wait()
        elif prompt.shared_prefix and is_large:
            self._events_by_prefix[prompt.prefix_key] = asyncio.Event()
        try:
            yield
        finally:
            if event := self._events_by_prefix.get(prompt.prefix_key):
                event.set()

    def start_timer(self, prompt: InitialPrompt) -> None:
        """End the warm-up after `CACHE_WARMUP_SECONDS`. Call it when the request is sent.

        The timer does not start earlier because the first request may be queued for a long time.
        """
        if (event := self._events_by_prefix.get(prompt.prefix_key)) and not event.is_set():
            asyncio.get_running_loop().call_later(CACHE_WARMUP_SECONDS, event.set)
