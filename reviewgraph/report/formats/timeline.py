"""Render the HTML timeline: one lane per subject, which expands to its steps and transcripts."""

from collections import defaultdict

from reviewgraph.engine.records import Step
from reviewgraph.report import blocks as b
from reviewgraph.report.critical_path import (
    compute_active_intervals,
    find_critical_path,
    get_step_seconds,
)
from reviewgraph.report.formats import html
from reviewgraph.report.model import Report
from reviewgraph.report.units import format_cost, format_duration, format_usage, sum_usage
from reviewgraph.report.views.audit import STEP_TONES
from reviewgraph.text.formatting import format_count

COLOR_COUNT = 8
MAX_PRIMARY_LANES = 40
MAX_REPEATED_CHARS = 400


def render_timeline(report: Report) -> str:
    return _Timeline(report).render_section() if report.steps else ""


class _Timeline:
    def __init__(self, report: Report) -> None:
        self._report = report
        self._step_numbers = {step.key: number for number, step in enumerate(report.steps, 1)}
        self._intervals = compute_active_intervals(report.steps)
        self._total_seconds = report.active_seconds or 1
        self._critical_path = find_critical_path(report.steps)
        self._critical_keys = {step.key for step in self._critical_path}
        self._stages: dict[str, list[Step]] = defaultdict(list)
        self._lanes: dict[str, list[Step]] = defaultdict(list)
        for step in report.steps:
            self._stages[step.name.stage].append(step)
            self._lanes[step.name.subject or step.name.stage].append(step)
        self._color_indexes = {
            stage: index % COLOR_COUNT for index, stage in enumerate(self._stages)
        }
        self._first_step_by_message: dict[str, int] = {}

    def render_section(self) -> str:
        stages = "".join(self._render_stage_row(*entry) for entry in self._stages.items())
        path = b.build_bullets(
            [
                f"{step.name}, {format_duration(get_step_seconds(step))}"
                for step in self._critical_path
            ]
        )
        steps = format_count(len(self._critical_path), "step")
        title = f"Critical path: {steps}, inferred from their times"
        ticks = "".join(
            f"<span>{format_duration(self._total_seconds * quarter / 4)}</span>"
            for quarter in range(5)
        )
        return f"""
<section><h2>Timeline</h2>
<div class="wide"><table class="figures"><tr><th>Stage</th><th>Steps</th><th>Total time</th>
<th>On the critical path</th><th>Tokens</th><th>Cost</th></tr>{stages}</table></div>
{html.render_blocks(b.build_fold(title, path))}
<p class="faint">Outlined bars are on the critical path, and striped ones did not finish.
Idle time is omitted. Open a row for its steps and transcripts.</p>
<div class="lanes"><div class="axis"><span></span><div>{ticks}</div><span>Tokens</span>
<span>Cost</span></div>
{self._render_lanes()}</div></section>"""

    def _render_stage_row(self, stage: str, steps: list[Step]) -> str:
        color_key = f'<i class="key c{self._color_indexes[stage]}"></i>'
        critical_steps = [step for step in steps if step.key in self._critical_keys]
        usage = sum_usage(steps)
        cells = (
            color_key + html.escape_text(stage),
            f"{len(steps):,}",
            format_duration(sum(map(get_step_seconds, steps))),
            format_duration(sum(map(get_step_seconds, critical_steps))),
            f"{usage.tokens:,}",
            format_cost(usage),
        )
        return "<tr>" + "".join(f"<td>{cell}</td>" for cell in cells) + "</tr>"

    def _render_lanes(self) -> str:
        """Render all lanes. If there are many, those on the critical path come first."""
        primary_lanes = dict(self._lanes)
        if len(primary_lanes) > MAX_PRIMARY_LANES:
            primary_lanes = {
                name: steps
                for name, steps in primary_lanes.items()
                if self._has_critical_step(steps)
            }
        primary_html = "\n".join(
            self._render_lane(name, steps) for name, steps in primary_lanes.items()
        )
        other_lanes = [
            self._render_lane(name, steps)
            for name, steps in self._lanes.items()
            if name not in primary_lanes
        ]
        rows = format_count(len(other_lanes), "more row")
        summary = f"<summary>{rows}, off the critical path</summary>"
        return primary_html + (
            f"<details open>{summary}{''.join(other_lanes)}</details>" if other_lanes else ""
        )

    def _has_critical_step(self, steps: list[Step]) -> bool:
        return any(step.key in self._critical_keys for step in steps)

    def _render_lane(self, name: str, steps: list[Step]) -> str:
        usage, label = sum_usage(steps), html.escape_text(name)
        tag = "b" if self._has_critical_step(steps) else "span"
        metrics = (f"{usage.tokens:,}", format_cost(usage)) if usage.tokens else ("", "")
        return (
            f'<details class="lane"><summary><{tag} title="{label}">{label}</{tag}>'
            f'<span class="track">{"".join(map(self._render_bar, steps))}</span>'
            f"<span>{metrics[0]}</span><span>{metrics[1]}</span></summary>"
            f"<div>{''.join(map(self._render_step, steps))}</div></details>"
        )

    def _render_bar(self, step: Step) -> str:
        start, end = (100 * time / self._total_seconds for time in self._intervals[step.key])
        classes = f"c{self._color_indexes[step.name.stage]} {step.status}"
        classes += " critical" if step.key in self._critical_keys else ""
        title = html.escape_text(f"{step.name}, {format_duration(get_step_seconds(step))}")
        position = f"left:{start:.2f}%;width:{end - start:.2f}%"
        return f'<i class="{classes}" style="{position}" title="{title}"></i>'

    def _render_step(self, step: Step) -> str:
        number = self._step_numbers[step.key]
        metrics = ", ".join(
            filter(None, [format_duration(get_step_seconds(step)), format_usage(step.usage)])
        )
        status_badge = (
            "" if step.status == "done" else b.Badge(step.status, STEP_TONES[step.status])
        )
        heading = html.render_inline(
            [b.Strong(f"{number}. {step.name}"), " ", status_badge, " ", b.Faint(metrics)]
        )
        messages = [
            self._render_message(number, message.role, message.text)
            for message in self._report.read_transcript(step)
        ]
        summary = f"<summary>Transcript, {format_count(len(messages), 'message')}</summary>"
        transcript = (
            f"<details>{summary}<div>{''.join(messages)}</div></details>" if messages else ""
        )
        note = html.render_blocks(b.parse_prose(step.note))
        return f'<p id="step-{number}">{heading}</p>{note}{transcript}'

    def _render_message(self, number: int, role: str, text: str) -> str:
        """Render `text`, or link to its first step if it repeats and exceeds MAX_REPEATED_CHARS."""
        first_step = self._first_step_by_message.setdefault(text, number)
        if first_step != number and len(text) > MAX_REPEATED_CHARS:
            body = f'<p class="faint">As in <a href="#step-{first_step}">step {first_step}</a>.</p>'
        else:
            body = html.render_blocks([b.Listing(text)])
        return f'<div class="message"><span>{role}</span>{body}</div>'
