"""Handle SIGINT and SIGTERM during a run."""

import os
import signal
import sys
lazy import asyncio

from reviewgraph.cli.output import is_terminal, write_text
lazy from reviewgraph.api.calls import Cancellation

INTERRUPTED_EXIT_CODE = 130
BLOCKED_LOOP_TIMEOUT_SECONDS = 5
SHOW_CURSOR = "\x1b[?25h"


def install_signal_handlers(cancellation: Cancellation) -> None:
    """Cancel the run in the current event loop on the first signal, and exit on the second.

    An immediate exit loses nothing, because the journal is always current. The process also exits
    if the event loop is blocked, for example by a regular expression in a user's schema.
    """

    def cancel_run(signal_number: signal.Signals) -> None:
        signal.alarm(0)
        if cancellation.is_cancelled:
            _exit_immediately()
        cancellation.cancel(signal_number)

    def start_exit_timer(*_: object) -> None:
        signal.signal(signal.SIGALRM, lambda *_: _exit_immediately())
        signal.alarm(signal.alarm(0) or BLOCKED_LOOP_TIMEOUT_SECONDS)

    for signal_number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(signal_number, cancel_run, signal_number)
        # The loop reads the signal from its wakeup descriptor, so it still calls `cancel_run`.
        signal.signal(signal_number, start_exit_timer)


def interrupt_on_sigterm() -> None:
    """Make SIGTERM raise KeyboardInterrupt, as SIGINT does."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)


def _exit_immediately() -> None:
    if is_terminal(sys.stderr):
        write_text(sys.stderr, f"{SHOW_CURSOR}\n")  # The live view hides the cursor.
    os._exit(INTERRUPTED_EXIT_CODE)
