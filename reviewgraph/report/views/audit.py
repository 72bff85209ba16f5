"""The audit trail of a run: its settings, approvals, steps and transcripts."""

import json
from typing import Any

from reviewgraph.engine.records import Decision, Step
from reviewgraph.errors import UsageError
from reviewgraph.report import blocks as b
from reviewgraph.report.critical_path import compute_active_intervals, get_step_seconds
from reviewgraph.report.formats.public_json import serialize_step, serialize_transcript
from reviewgraph.report.model import Report
from reviewgraph.report.status import build_no_model_notice
from reviewgraph.report.units import (
    format_cost,
    format_duration,
    format_timestamp,
    format_tokens_and_cost,
    format_usage,
)
from reviewgraph.settings import Settings

STEP_TONES: frozendict[str, b.Tone] = frozendict(
    {"done": "plain", "running": "warn", "failed": "bad"}
)
_ALWAYS_LISTED_SETTINGS = ("model", "max_cost", "max_tokens", "sandbox")


def build_audit_trail(report: Report, *, include_steps: bool) -> list[b.Block]:
    """Return the sections on the run's settings, its approvals and, optionally, its steps."""
    run = report.run
    settings = [
        b.Code(f"{name} = {json.dumps(value, ensure_ascii=False)}")
        for name, value in run.settings.model_dump(mode="json").items()
        if name in _ALWAYS_LISTED_SETTINGS
        or getattr(run.settings, name) != getattr(Settings(), name)
    ]
    usage = format_usage(report.usage) or "no model calls"
    details: list[b.InlineText] = [
        f"Run {run.id} started {format_timestamp(run.created)} and is {run.status}.",
        f"Usage: {format_duration(report.active_seconds)}, {usage}.",
        ["Settings: ", b.join_inline(settings)],
        *([["Commits: ", commits]] if (commits := _list_commits(run.result)) else []),
    ]
    approvals = [
        b.Card(
            [b.Strong(question.name), ": ", _format_decision(decision)],
            b.build_fold("Question", [b.Listing(question.text)]),
        )
        for question, decision in report.questions
    ]
    return [
        *b.build_section("Audit trail", b.build_bullets(details)),
        *b.build_section("Approvals", approvals),
        *b.build_section("Steps", _build_step_table(report) if include_steps else []),
    ]


def build_step_list(report: Report) -> tuple[b.Document, object]:
    """Return the run's steps as a document and as JSON data."""
    document = b.Document(
        f"Steps of run {report.run.id}", _build_step_table(report), build_no_model_notice(report)
    )
    return document, [serialize_step(number, step) for number, step in enumerate(report.steps, 1)]


def build_transcript(report: Report, selector: str) -> tuple[b.Document, object]:
    """Return one step's transcript as a document and as JSON data.

    `selector` is the step's number, its name or a substring of its name.
    """
    number, step = _find_step(report, selector)
    messages = report.read_transcript(step)
    details = [step.status, format_duration(get_step_seconds(step)), format_usage(step.usage)]
    blocks = [
        b.Paragraph(", ".join(filter(None, details)), "faint"),
        *b.parse_prose(step.note),
        *(b.Section(message.role.title(), [b.Listing(message.text)]) for message in messages),
        *b.parse_prose("" if messages else "This step has no transcript."),
    ]
    json_data = serialize_transcript(number, step, messages)
    return b.Document(f"Step {number}: {step.name}", blocks), json_data


def _find_step(report: Report, selector: str) -> tuple[int, Step]:
    """Return the number and the step that `selector` matches. Raise UsageError unless unique."""
    steps = list(enumerate(report.steps, 1))
    if selector.isdecimal():
        matches = [(number, step) for number, step in steps if str(number) == selector]
    else:
        matches = [(number, step) for number, step in steps if str(step.name) == selector]
        matches = matches or [
            (number, step) for number, step in steps if selector.lower() in str(step.name).lower()
        ]
    if len(matches) != 1:
        raise UsageError(
            f"{len(matches) or 'No'} steps match {selector!r}. "
            f"`reviewgraph show {report.run.id} --steps` lists the step numbers."
        )
    return matches[0]


def _build_step_table(report: Report) -> list[b.Block]:
    if not report.steps:
        return [b.Paragraph("No step has started.")]
    intervals = compute_active_intervals(report.steps)
    rows = [
        (
            str(number),
            b.Span(step.status, tone=STEP_TONES[step.status]),
            format_duration(intervals[step.key][0]),
            format_duration(get_step_seconds(step)),
            *(
                (f"{step.usage.tokens:,}", format_cost(step.usage))
                if format_tokens_and_cost(step.usage)
                else ("", "")
            ),
            b.Span(str(step.name)),
            b.Faint(step.note),
        )
        for number, step in enumerate(report.steps, 1)
    ]
    hint = f"One step's transcript: `reviewgraph show {report.run.id} --step NUMBER`"
    header = ("No.", "Status", "Start", "Duration", "Tokens", "Cost", "Step", "Note")
    return [b.Table(header, rows), b.Paragraph(hint, "faint")]


def _format_decision(decision: Decision | None) -> b.InlineText:
    if decision is None:
        return b.Badge("waiting", "warn")
    label = b.Badge("approved", "good") if decision.approved else b.Badge("rejected", "bad")
    return [label, f" ({decision.reason})" if decision.reason else ""]


def _list_commits(result: Any) -> list[b.InlineText]:
    record = result.get("change", result) if isinstance(result, dict) else {}
    return b.join_inline(
        [[f"{key} ", b.Code(record[key])] for key in ("base", "head") if record.get(key)]
    )
