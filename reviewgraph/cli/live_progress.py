"""The live view of a run: step counts by stage, the running steps, and the cost."""

import io
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import copy_context

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from reviewgraph.api.progress import ProgressEvent, RunStarted, StepUpdated, format_event
from reviewgraph.engine.records import Step
from reviewgraph.errors import describe_error
from reviewgraph.report.model import has_proved_finding
from reviewgraph.report.units import format_duration, format_tokens_and_cost, sum_usage
from reviewgraph.text.ci_escaping import escape_ci_commands
from reviewgraph.text.formatting import format_one_line, sanitize_text

MAX_ROWS = 12


class LiveProgress:
    """A view on stderr that rich redraws. Proved findings, failures and messages print above it."""

    def __init__(self, start: RunStarted) -> None:
        self._max_cost = start.max_cost
        self._steps = {step.key: step for step in start.previous_steps}
        self._start_time = time.time()
        if isinstance(sys.stderr, io.TextIOWrapper):
            # An escaped character would widen its row, and rich would then erase too few rows.
            sys.stderr.reconfigure(errors="replace")
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        self._spinner = Spinner(
            "line" if self._console.options.ascii_only else "dots", style="cyan"
        )
        self._deferred_lines: list[Text] | None = None
        self._live = self._create_live()

    def handle_event(self, event: ProgressEvent) -> None:
        if isinstance(event, StepUpdated):
            self._update_step(event.step)
        elif (text := format_event(event)) is not None:
            self._print_line(Text(escape_ci_commands(sanitize_text(text))))
        if isinstance(event, RunStarted):
            self._live.start(refresh=True)

    @contextmanager
    def pause_rendering(self) -> Iterator[None]:
        """Hide the view and defer printed lines, so that a prompt can use the terminal."""
        self._live.stop()
        deferred_lines = self._deferred_lines = []
        try:
            yield
        finally:
            self._deferred_lines = None
            for line in deferred_lines:
                self._print_line(line)
            self._live = self._create_live()  # A restarted Live would erase the lines above it.
            self._live.start()

    def close(self) -> None:
        self._live.stop()
        self._console.line()

    def _update_step(self, step: Step) -> None:
        self._steps[step.key] = step
        if has_proved_finding(step):
            level, _, summary = step.note.partition(" ")
            self._print_line(
                Text.assemble((sanitize_text(level), "bold red"), " ", _to_text(summary))
            )
        elif step.status == "failed" and step.note != describe_error(KeyboardInterrupt()):
            failure = _to_text(f"{step.name}: {step.note}")
            self._print_line(Text.assemble(("failed ", "yellow"), failure))

    def _print_line(self, line: Text) -> None:
        if self._deferred_lines is None:
            self._console.print(line)
        else:
            self._deferred_lines.append(line)

    def _create_live(self) -> Live:
        context = copy_context()  # Rich's refresh thread needs the run's masking scope.
        return Live(
            console=self._console,
            get_renderable=lambda: context.copy().run(self._render_view),
            refresh_per_second=6,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )

    def _render_view(self) -> RenderableType:
        steps = list(self._steps.values())  # A copy, because rich calls this from its thread.
        usage = sum_usage(steps)
        budget = f" of ${self._max_cost:.2f}" if usage.cost else ""
        metrics = [
            format_duration(time.time() - self._start_time),
            format_tokens_and_cost(usage) + budget,
        ]
        self._spinner.update(text=Text(", ".join(filter(None, metrics)), "bold"))
        stages = _render_stages(steps)
        max_rows = max(min(MAX_ROWS, self._console.height - stages.row_count - 6), 1)
        return Group("", stages, "", *self._render_running_steps(steps, max_rows), self._spinner)

    def _render_running_steps(self, steps: list[Step], max_rows: int) -> list[RenderableType]:
        running_steps = [
            step for step in steps if step.status == "running" and step.started >= self._start_time
        ]
        if not running_steps:
            return []
        steps_by_subject = defaultdict(list)
        for step in steps:
            steps_by_subject[step.name.subject or step.key].append(step)
        table = Table.grid(padding=(0, 2), expand=True)
        table.add_column(style="cyan", no_wrap=True)
        table.add_column(no_wrap=True, max_width=self._console.width * 2 // 5)
        table.add_column(style="dim", no_wrap=True, ratio=1)
        table.add_column(justify="right", no_wrap=True)
        table.add_column(style="dim", justify="right", no_wrap=True)
        for step in running_steps[:max_rows]:
            stage, subject, round_number = step.name
            table.add_row(
                _to_text(f"{stage}, round {round_number}" if round_number else stage),
                _to_text(subject),
                _to_text(step.note),
                format_tokens_and_cost(
                    sum_usage(steps_by_subject[subject or step.key]), short=True
                ),
                format_duration(time.time() - step.started),
            )
        if (hidden_count := len(running_steps) - max_rows) > 0:
            return [table, Text(f"and {hidden_count} more", "dim"), ""]
        return [table, ""]


def _render_stages(steps: list[Step]) -> Table:
    """Return a table with one progress bar for each stage."""
    status_counts: dict[str, Counter[str]] = defaultdict(Counter)
    for step in steps:
        status_counts[step.name.stage][step.status] += 1
    table = Table.grid(padding=(0, 2))
    for stage, counts in status_counts.items():
        table.add_row(
            _to_text(stage),
            ProgressBar(counts.total(), counts["done"], width=20, complete_style="cyan"),
            f"{counts['done']}/{counts.total()}",
            Text(f"{counts['failed']} failed" if counts["failed"] else "", "yellow"),
        )
    return table


def _to_text(untrusted: str) -> Text:
    """Convert `untrusted` to one sanitized line without markup."""
    return Text(escape_ci_commands(format_one_line(untrusted)))
