"""Share one in-flight task among the callers that request the same key."""

import asyncio
from collections import Counter
from collections.abc import Callable, Coroutine, Hashable
from typing import Any, cast


class SharedTasks:
    """A registry of tasks by key.

    With `cache_results`, a finished task's result or exception is also returned to later callers.
    """

    def __init__(self, *, cache_results: bool = True) -> None:
        self._cache_results = cache_results
        self._tasks: dict[Hashable, asyncio.Task[Any]] = {}
        self._waiter_counts: Counter[Hashable] = Counter()

    async def run_once[T](self, key: Hashable, start: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Return the result of the task for `key`, calling `start` if there is no such task.

        Cancelling the last waiting caller cancels the task, and waits until it has ended.
        """
        task = self._tasks.get(key)
        # A finished task stays registered until all of its waiters have resumed.
        if task is None or (task.done() and not self._cache_results):
            task = self._tasks[key] = asyncio.create_task(start())
        self._waiter_counts[key] += 1
        try:
            if not task.done():
                # Unlike `shield`, `wait` logs nothing if the task fails after a cancellation.
                await asyncio.wait([task])
            return cast(T, task.result())
        finally:
            self._waiter_counts[key] -= 1
            if not self._waiter_counts[key]:
                del self._waiter_counts[key]
                latest_task = self._tasks[key]
                if not (self._cache_results and latest_task.done()):
                    del self._tasks[key]
                if latest_task.cancel():
                    await asyncio.gather(latest_task, return_exceptions=True)

    def is_idle(self) -> bool:
        """Return whether no caller is waiting for a task."""
        return not self._waiter_counts

    async def close(self) -> None:
        """Cancel all tasks, and wait until they have ended."""
        for task in self._tasks.values():
            task.cancel()
        await asyncio.gather(*self._tasks.values(), return_exceptions=True)
