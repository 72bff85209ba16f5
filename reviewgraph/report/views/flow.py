"""The report of a flow: its branch, step results, loops and patches."""

from collections import Counter
from typing import get_args

from reviewgraph.engine.records import Run
from reviewgraph.flow.drawing import FlowPlan
from reviewgraph.flow.expressions import encode_json, format_for_display
from reviewgraph.flow.result import FlowResult, FlowStepStatus, LoopResult, StepResult
from reviewgraph.report import blocks as b
from reviewgraph.report.model import Report
from reviewgraph.report.views.base import RunView
from reviewgraph.report.views.migration import build_migration_blocks
from reviewgraph.report.views.review import build_review_blocks, has_finding_with_min_severity
from reviewgraph.review.records import Review
from reviewgraph.text.formatting import format_count, format_one_line

_STATUS_TONES: frozendict[str, b.Tone] = frozendict(
    {
        "passed": "good",
        "failed": "bad",
        "incomplete": "bad",
        "waiting": "warn",
    }
)
MAX_EXPANDED_ITEMS = 30


def _summarize_flow(result: FlowResult) -> str:
    status_counts = Counter(step.status for step in result.steps)
    breakdown = ", ".join(
        f"{status_counts[name]} {name}"
        for name in get_args(FlowStepStatus.__value__)
        if status_counts[name]
    )
    return f"{format_count(len(result.steps), 'step')}: {breakdown}"


def _build_report_body(report: Report) -> list[b.Block]:
    if report.dry_run:
        plan = FlowPlan.model_validate(report.run.result)
        return [
            *b.parse_prose(plan.description),
            b.Listing(plan.drawing),
            *_build_input_table(plan),
        ]
    if not (result := _load_result(report.run)):
        return []
    tone: b.Tone = "good" if result.status == "complete" else "plain"
    if result.needs_person:
        tone = "bad"
    blocks: list[b.Block] = [
        b.Paragraph(
            [b.Strong(f"{_summarize_flow(result)}.", tone), _format_changes_location(result)]
        )
    ]
    if result.needs_person:
        blocks.append(b.Notice(b.Strong("This needs manual review."), "bad", result.needs_person))
    notes = [f"{step.name}: {note}" for step in result.steps for note in step.notes]
    rows = [
        (b.Code(step.name), step.kind, _build_status_badge(step), _format_notes(step))
        for step in result.steps
    ]
    dependencies = {name for step in result.steps for name in step.needs}
    inputs: list[b.InlineText] = [
        [b.Code(name), ": ", b.Span(encode_json(value))] for name, value in result.inputs.items()
    ]
    patches = (
        b.Fold(
            b.Code(change.name), [b.Listing(report.read_patch(change.base, change.head), "diff")]
        )
        for change in result.changes
    )
    return [
        *blocks,
        *b.build_bullets([*result.notes, *notes]),
        *b.build_table(("Step", "Kind", "Status", "Notes"), rows),
        *(
            block
            for step in result.steps
            for block in _build_step_blocks(step, report, step.name not in dependencies)
        ),
        *(block for loop in result.loops for block in _build_round_failure_folds(loop)),
        *b.build_fold("Inputs", b.build_bullets(inputs)),
        *b.build_section("Changes", list(patches) if report.full else []),
    ]


def _build_input_table(plan: FlowPlan) -> list[b.Block]:
    rows = [
        (
            b.Code(name),
            "required" if spec.default is None else b.Code(encode_json(spec.default)),
            spec.description,
        )
        for name, spec in plan.flow.inputs.items()
    ]
    return b.build_table(("Input", "Default", "Description"), rows)


def _format_changes_location(result: FlowResult) -> b.InlineText:
    """Return a sentence with the branch of `result`, or the command that prints its diff."""
    if result.branch:
        return [" The result is on the branch ", b.Code(result.branch), "."]
    if result.head:
        changes = b.Code(f"reviewgraph diff {result.base[:12]} {result.head[:12]}")
        is_complete = result.status == "complete"
        return [
            " The changes are not on a branch: " if is_complete else " The changes so far: ",
            changes,
        ]
    return " No file was changed." if result.status == "complete" else ""


def _build_status_badge(step: StepResult) -> b.Span:
    is_allowed_failure = step.status == "failed" and step.allow_failure
    return b.Badge(
        step.status, "warn" if is_allowed_failure else _STATUS_TONES.get(step.status, "faint")
    )


def _format_notes(step: StepResult) -> b.Span:
    notes = []
    if step.round > 1 and step.status not in ("blocked", "pending"):
        notes.append(f"round {step.round}")
    if step.item_labels:
        notes.append(format_count(len(step.item_labels), "item"))
    if step.commit:
        notes.append("changed files")
    if step.status == "failed" and step.allow_failure:
        notes.append("allowed to fail")
    if reason := format_one_line(step.reason.partition("\n")[0], 100):
        notes.append(reason)
    return b.Span("; ".join(notes))


def _build_step_blocks(step: StepResult, report: Report, is_final: bool) -> list[b.Block]:
    """Return the details of `step`, folded unless it failed, has a report or `is_final`."""
    blocks = [
        block for review in step.reviews for block in build_review_blocks(review, full=report.full)
    ]
    blocks += [
        block
        for migration in step.migrations
        for block in build_migration_blocks(migration, report)
    ]
    if blocks:
        return b.build_section(step.name, blocks)
    if step.status == "failed":
        return b.build_section(f"{step.name} failed", [b.Listing(step.reason)])
    if step.result in (None, "") or step.kind == "approval":
        return []
    if step.item_labels and isinstance(step.result, list):
        for item, result in zip(step.item_labels, step.result, strict=True):
            blocks += [b.Paragraph(b.Code(item)), b.Listing(format_for_display(result))]
    elif step.kind == "agent" and isinstance(step.result, dict) and [*step.result] == ["summary"]:
        blocks = b.parse_prose(format_for_display(step.result))
    else:
        blocks = [b.Listing(format_for_display(step.result))]
    if is_final and step.kind != "gate" and len(step.item_labels) <= MAX_EXPANDED_ITEMS:
        return b.build_section(f"Result of {step.name}", blocks)
    return b.build_fold(["Result of ", b.Code(step.name)], blocks)


def _build_round_failure_folds(loop: LoopResult) -> list[b.Block]:
    return [
        b.Fold(
            f"Round {failure.round}: {failure.step} failed, so "
            f"{', '.join(failure.target_results)} ran again",
            [b.Listing(failure.reason)],
        )
        for failure in loop.round_failures
    ]


def _load_result(run: Run) -> FlowResult | None:
    return None if run.result is None else FlowResult.model_validate(run.result)


def _merge_reviews(run: Run) -> Review | None:
    """Return one review that has the findings of all reviews in the flow."""
    steps = result.steps if (result := _load_result(run)) else ()
    reviews = [review for step in steps for review in step.reviews]
    reviews += [
        migration.review for step in steps for migration in step.migrations if migration.review
    ]
    merged = {
        name: tuple(item for review in reviews for item in getattr(review, name))
        for name in ("findings", "unverified", "failures")
    }
    return reviews[-1].model_copy(update=merged) if reviews else None


def _is_failure(run: Run) -> bool:
    if not (result := _load_result(run)):
        return False
    return bool(result.needs_person) or any(
        has_finding_with_min_severity(migration.review, run.settings.fail_on)
        for step in result.steps
        for migration in step.migrations
    )


FLOW_VIEW = RunView(
    label="Flow",
    build_body=_build_report_body,
    summarize_run=lambda run: _summarize_flow(result) if (result := _load_result(run)) else "",
    is_failure=_is_failure,
    get_review=_merge_reviews,
)
