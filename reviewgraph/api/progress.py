"""The events that `on_progress` receives, and their form as log lines."""

from collections.abc import Callable
from dataclasses import dataclass

from reviewgraph.engine.records import RunKind, Step
from reviewgraph.report.critical_path import get_step_seconds
from reviewgraph.report.model import has_proved_finding
from reviewgraph.report.units import format_duration, format_tokens_and_cost
from reviewgraph.text.formatting import format_one_line


@dataclass(frozen=True)
class RunStarted:
    """A run started or resumed. The callback receives this event in the run's event loop."""

    run_id: str
    kind: RunKind
    title: str
    max_cost: float
    previous_steps: tuple[Step, ...]
    """The steps that a resumed run has recorded so far."""


@dataclass(frozen=True)
class StepUpdated:
    """A step started or ended, or its note or usage changed."""

    step: Step


@dataclass(frozen=True)
class RunEnded:
    """The run's event loop has closed. Only log messages, such as those of posting, can follow."""

    run_id: str


@dataclass(frozen=True)
class LogMessage:
    """A message for the user. It may contain text from a repository, a server or a model."""

    text: str


type ProgressEvent = RunStarted | StepUpdated | RunEnded | LogMessage
type ProgressCallback = Callable[[ProgressEvent], object]


def format_event(event: ProgressEvent) -> str | None:
    """Return the log text for `event`, or None if a plain log omits the event."""
    match event:
        case RunStarted():
            line = f"Run {event.run_id}: {event.kind} {event.title}"
            if event.previous_steps:
                done_count = sum(step.status == "done" for step in event.previous_steps)
                line += f" (resumed; finished steps reused: {done_count})"
            return format_one_line(line)
        case StepUpdated(step) if step.status != "running":
            return _format_ended_step(step)
        case LogMessage(text):
            return text
    return None


def _format_ended_step(step: Step) -> str:
    metrics = ", ".join(
        filter(None, [format_duration(get_step_seconds(step)), format_tokens_and_cost(step.usage)])
    )
    status = "proved" if has_proved_finding(step) else step.status
    name = step.name.stage if step.note.endswith(f": {step.name.subject}") else step.name
    note = f": {step.note}" if step.note else ""
    return format_one_line(f"{status} {name}{note} ({metrics})")
