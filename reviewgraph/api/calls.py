"""The execution context of an API call: its thread, event loop, masking scope and cancellation."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor
from contextlib import nullcontext, suppress
from contextvars import ContextVar, copy_context
from functools import wraps
from typing import Any

from reviewgraph.text.masking import has_masking_scope, open_masking_scope


class Cancellation:
    """A token that interrupts the runs that receive it as `cancellation`. It is thread-safe."""

    def __init__(self) -> None:
        self._reason: Future[object] = Future()

    @property
    def is_cancelled(self) -> bool:
        return self._reason.done()

    def cancel(self, reason: object = None) -> None:
        """Interrupt the run. Only the first call has an effect.

        If `reason` is `signal.SIGTERM`, a run on a cluster continues there without this client.
        """
        with suppress(InvalidStateError):
            self._reason.set_result(reason)

    def attach_task(self, task: asyncio.Task[Any]) -> None:
        """Cancel `task` when this token is cancelled, which may have happened already."""

        def cancel_task(reason: Future[object]) -> None:
            with suppress(RuntimeError):  # The loop is closed, so the task has ended.
                task.get_loop().call_soon_threadsafe(task.cancel, reason.result())

        self._reason.add_done_callback(cancel_task)


CURRENT_CANCELLATION: ContextVar[Cancellation] = ContextVar("cancellation")


def isolate_call[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Decorate an API function, so that each call has a separate context and masking scope.

    A caller that prints errors, as the CLI does, can open the masking scope itself.

    The function starts event loops. If the calling thread already runs one, the call therefore
    moves to a helper thread, and the calling thread waits for it.
    """

    @wraps(function)
    def call_isolated(*args: P.args, **kwargs: P.kwargs) -> R:
        token = kwargs.get("cancellation")
        cancellation = token if isinstance(token, Cancellation) else Cancellation()

        def call_in_scope() -> R:
            is_nested = CURRENT_CANCELLATION.get(None) is not None
            CURRENT_CANCELLATION.set(cancellation)
            with nullcontext() if has_masking_scope() and not is_nested else open_masking_scope():
                return function(*args, **kwargs)

        if not _has_running_loop():
            return copy_context().run(call_in_scope)
        with ThreadPoolExecutor(1, "reviewgraph") as executor:
            try:
                return executor.submit(copy_context().run, call_in_scope).result()
            except KeyboardInterrupt:
                cancellation.cancel()
                raise

    return call_isolated


def _has_running_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
