"""Connect a run to the terminal: its progress, approval prompts, signals, report and exit code."""

import sys
from collections.abc import Callable
from contextlib import closing, nullcontext
from typing import Any, NoReturn

import click

from reviewgraph.api.calls import Cancellation
from reviewgraph.api.progress import ProgressEvent, RunEnded, RunStarted, format_event
from reviewgraph.api.results import RunResult
from reviewgraph.cli.approval_prompt import prompt_for_decision
from reviewgraph.cli.options import Destination
from reviewgraph.cli.output import is_terminal, print_message, write_report
from reviewgraph.cli.signals import install_signal_handlers, interrupt_on_sigterm
from reviewgraph.engine.records import ApprovalRequest, Decision
lazy from reviewgraph.cli.live_progress import LiveProgress


def run_and_exit(
    api_function: Callable[..., RunResult], destination: Destination, *args: Any, **options: Any
) -> NoReturn:
    """Call `api_function` with progress on stderr, write its report, and exit with its code."""
    with closing(RunMonitor()) as monitor:
        run = api_function(
            *args,
            on_progress=monitor.handle_event,
            on_approval=monitor.request_approval,
            cancellation=monitor.cancellation,
            **options,
        )
    write_report(run.render_report, destination)
    if run.status_message:
        print_message(run.status_message)
    click.get_current_context().exit(run.exit_code)


def print_event(event: ProgressEvent) -> None:
    """Print `event` on stderr as a plain log line, unless `format_event` returns None."""
    if (text := format_event(event)) is not None:
        print_message(text)


class RunMonitor:
    """The callbacks of one run: a live view on a terminal, and plain log lines elsewhere."""

    def __init__(self) -> None:
        self.cancellation = Cancellation()
        self._live_view: LiveProgress | None = None

    def handle_event(self, event: ProgressEvent) -> None:
        if isinstance(event, RunStarted):
            install_signal_handlers(self.cancellation)
            if is_terminal(sys.stderr):
                self._live_view = LiveProgress(event)
        elif isinstance(event, RunEnded):
            interrupt_on_sigterm()  # Closing the event loop reset the handler.
            self.close()
        if self._live_view:
            self._live_view.handle_event(event)
        else:
            print_event(event)

    async def request_approval(self, question: ApprovalRequest) -> Decision | None:
        """Prompt for a decision if the session is interactive, or else return None."""
        if not (is_terminal(sys.stdin) and is_terminal(sys.stderr)):
            return None
        with self._live_view.pause_rendering() if self._live_view else nullcontext():
            return await prompt_for_decision(question)

    def close(self) -> None:
        if self._live_view:
            self._live_view.close()
            self._live_view = None
