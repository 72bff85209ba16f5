"""Run a coroutine from synchronous code, without installing a signal handler."""

import asyncio
from collections.abc import Coroutine
from typing import Any


def run_coroutine[R](coroutine: Coroutine[Any, Any, R]) -> R:
    """Run `coroutine` in a new event loop, like `asyncio.run` but without its SIGINT handler."""
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        loop = runner.get_loop()
        task = loop.create_task(coroutine)
        try:
            return loop.run_until_complete(task)
        except KeyboardInterrupt:
            # The runner would cancel all tasks at once, including those that the cleanup awaits.
            if task.cancel():
                loop.run_until_complete(asyncio.gather(task, return_exceptions=True))
            raise
