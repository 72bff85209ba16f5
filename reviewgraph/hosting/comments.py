"""Format the bodies of inline comments and of the summary, within GitHub's size limit."""

import re
from collections.abc import Sequence
from dataclasses import replace

from reviewgraph.hosting.markers import FindingMarker, compact_marker, encode_marker
from reviewgraph.hosting.reconcile import FindingStatus, TrackedFinding
from reviewgraph.hosting.records import ReviewThread
from reviewgraph.records import Commit
from reviewgraph.report import status as run_status
from reviewgraph.report.blocks import Block, Card, Fold, Notice
from reviewgraph.report.formats.markdown import render_blocks, render_code_block, render_inline
from reviewgraph.report.model import Report
from reviewgraph.report.views.finding import build_finding_card, format_headline, format_location
from reviewgraph.report.views.review import build_review_blocks
from reviewgraph.review.records import Finding, Review, is_test_gap
from reviewgraph.text.formatting import format_count, format_list, sanitize_text
from reviewgraph.text.masking import truncate_middle

type Variants = list[str]
"""Alternative texts for one section of the summary, from the shortest to the most detailed."""

MAX_INLINE_TEXT_BYTES = 36_000
"""Leaves space for the largest marker and a status line within GitHub's limit on a comment."""
SEPARATOR = "\n\n"
TRUNCATION_NOTICE = "Shortened to fit. `reviewgraph show` and the job's summary have the rest."
STATUS_LABELS = frozendict(
    open="open",
    fixed="fixed",
    closed="closed, since its cause is no longer part of the change",
    unchecked="reported earlier, and not checked by this run",
    dismissed="dismissed by a maintainer",
    refuted="dismissed by a later review",
    undetermined="not found again, and no proof shows whether it is fixed",
)
SUGGESTION_FENCE = re.compile(r"^(`{3,})suggestion$", re.MULTILINE)


def format_new_comment(marker: FindingMarker, *, can_suggest: bool) -> str:
    """Return the body of the inline comment for a newly reported finding."""
    return _join_comment(marker, "", _format_finding(marker.finding, can_suggest=can_suggest))


def format_closed_comment(
    thread: ReviewThread, marker: FindingMarker, status: FindingStatus
) -> str:
    """Return the body of `thread` with a status line that reports it as fixed or closed."""
    label, reason = "Fixed", "the repro now passes"
    if status == "closed":
        label, reason = "Closed", "its cause is no longer part of the change"
    elif is_test_gap(marker.finding):
        reason = "a test now kills the mutant"
    elif marker.finding.evidence.kind == "slowdown":
        reason = "the workload is no longer clearly slower than on the base"
    # The suggestion was tested on a previous head, so turn it into a plain code block.
    text = SUGGESTION_FENCE.sub(r"\1", thread.body.split("\n", 2)[-1].lstrip())
    return _join_comment(marker, f"**{label}** in {marker.commit[:7]}: {reason}.", text)


def format_reopened_comment(marker: FindingMarker) -> str:
    """Return the body of the inline comment for a finding that recurred after it was closed."""
    text = _format_finding(marker.finding, can_suggest=False)
    return _join_comment(marker, f"**Back** in {marker.commit[:7]}.", text)


def replace_marker(thread: ReviewThread, marker: FindingMarker) -> str:
    """Return the body of `thread` with `marker` as its first line."""
    return encode_marker(compact_marker(marker)) + "\n" + thread.body.partition("\n")[2]


def format_review_body(comment_count: int, head: Commit) -> str:
    """Return the body of the review that contains `comment_count` inline comments."""
    return (
        f"reviewgraph has {format_count(comment_count, 'new finding')} on {head[:7]}. "
        "Its summary comment has the rest. "
        "A maintainer can dismiss one by resolving its thread, or with a thumbs-down."
    )


def format_summary(
    report: Report,
    review: Review,
    lens_names: Sequence[str],
    tracked_findings: Sequence[TrackedFinding],
    notes: Sequence[str],
    max_bytes: int,
) -> str:
    """Return the text of the summary comment, within `max_bytes`.

    Every finding gets one line while there is space. Any remaining space is used for details.
    """
    header, footer = _build_header_and_footer(report, review, lens_names, notes)
    free_bytes = max_bytes - sum(map(_get_min_bytes, header + footer))
    free_bytes -= 2 * _count_bytes(TRUNCATION_NOTICE)
    reserved_bytes = max_bytes // 10  # For coverage and notes.
    finding_sections: list[Variants] = []
    for tracked in sorted(
        tracked_findings, key=lambda tracked: (tracked.status != "open", tracked.thread is None)
    ):
        variants = _build_finding_variants(tracked)
        if _get_min_bytes(variants) > free_bytes - reserved_bytes:
            omitted_count = len(tracked_findings) - len(finding_sections)
            finding_sections.append([f"And {omitted_count:,} more."])
            break
        free_bytes -= _get_min_bytes(variants)
        finding_sections.append(variants)
    sections = [*header, *finding_sections, *footer]
    texts = _select_variants(sections, free_bytes)
    has_all_details = texts == [variants[-1] for variants in sections]
    if not has_all_details or len(finding_sections) != len(tracked_findings):
        texts.append(TRUNCATION_NOTICE)
    return SEPARATOR.join(filter(None, texts))


def _build_header_and_footer(
    report: Report, review: Review, lens_names: Sequence[str], notes: Sequence[str]
) -> tuple[list[Variants], list[Variants]]:
    """Return the summary's sections before the findings, and those after them."""
    result_block, *other_blocks = [
        block
        for block in build_review_blocks(review.model_copy(update={"dropped": ()}))
        if not isinstance(block, Card)
    ]
    status_blocks = [
        *run_status.build_no_model_notice(report),
        *run_status.build_status_blocks(report),
    ]
    title = f"reviewgraph: review of {review.change.head[:7]} ({format_list(lens_names)})"
    header = [[_format_notice_title(block), render_blocks([block])] for block in status_blocks]
    header.append([f"## {render_inline(title)}\n\n{render_blocks([result_block])}"])
    header += [[render_blocks([Notice(note)])] for note in notes]
    header += [["", render_blocks([block])] for block in other_blocks if isinstance(block, Notice)]
    footer = [
        ["", render_blocks([block])] for block in other_blocks if not isinstance(block, Notice)
    ]
    footer.append([render_blocks(run_status.build_footer(report))])
    return header, footer


def _build_finding_variants(tracked: TrackedFinding) -> Variants:
    line = f"- {_format_finding_line(tracked.finding)}"
    if tracked.thread:
        return [f"{line}: [{STATUS_LABELS[tracked.status]}]({tracked.thread.url})"]
    if tracked.status != "open":
        return [f"{line}: {STATUS_LABELS[tracked.status]}"]
    full_card = build_finding_card(tracked.finding)
    return [line, render_blocks([_remove_folds(full_card)]), render_blocks([full_card])]


def _select_variants(sections: Sequence[Variants], free_bytes: int) -> list[str]:
    """Select one variant per section, using at most `free_bytes` more than the shortest ones."""
    texts = [variants[0] for variants in sections]
    # Coverage and notes have fewer variants than a finding, so they are expanded first.
    indexes = sorted(range(len(sections)), key=lambda index: len(sections[index]))
    for level in (1, 2):
        for index in indexes:
            if level >= len(sections[index]):
                continue
            longer_text = sections[index][level]
            extra_bytes = _count_bytes(longer_text) - _count_bytes(texts[index])
            if extra_bytes <= free_bytes:
                texts[index] = longer_text
                free_bytes -= extra_bytes
    return texts


def _get_min_bytes(variants: Variants) -> int:
    return _count_bytes(variants[0]) + len(SEPARATOR)


def _count_bytes(text: str) -> int:
    """Return the UTF-8 size of `text`, which is an upper bound on GitHub's character count."""
    return len(text.encode())


def _join_comment(marker: FindingMarker, status_line: str, text: str) -> str:
    return f"{encode_marker(compact_marker(marker))}\n{status_line}\n\n{text}"


def _format_finding(finding: Finding, *, can_suggest: bool) -> str:
    """Return the most detailed text for `finding` that fits in an inline comment."""
    suggestion = _format_suggestion(finding) if can_suggest else ""
    full_card = build_finding_card(finding, patch=not suggestion)
    short_card = _remove_folds(full_card)
    folds = full_card.blocks[len(short_card.blocks) :]
    variants = (
        [render_blocks([short_card]), suggestion, render_blocks(folds)],
        [render_blocks([short_card]), suggestion, TRUNCATION_NOTICE],
        [
            _format_finding_line(finding),
            render_inline(truncate_middle(finding.claim, 3000)),
            TRUNCATION_NOTICE,
        ],
    )
    texts = [SEPARATOR.join(filter(None, parts)) for parts in variants]
    return next((text for text in texts if _count_bytes(text) <= MAX_INLINE_TEXT_BYTES), texts[-1])


def _format_finding_line(finding: Finding) -> str:
    truncated = finding.model_copy(update={"title": finding.title[:200]})
    return render_inline([format_headline(truncated), " at ", format_location(truncated)])


def _format_notice_title(block: Block) -> str:
    """Return the Markdown of a notice without its items, or "" for any other block."""
    return render_blocks([replace(block, items=())]) if isinstance(block, Notice) else ""


def _remove_folds(full_card: Card) -> Card:
    blocks = [block for block in full_card.blocks if not isinstance(block, Fold)]
    return replace(full_card, blocks=blocks)


def _format_suggestion(finding: Finding) -> str:
    """Return the suggestion block of `finding`, or "" if it would differ from the tested fix.

    GitHub commits a suggestion with one click, so the text must be exact.
    """
    assert finding.fix and finding.fix.suggestion
    text = finding.fix.suggestion.text.replace("\r\n", "\n")
    if not text:
        return "```suggestion\n```"
    return (
        render_code_block(f"{text}\n", "suggestion")
        if text.strip() and sanitize_text(text) == text
        else ""
    )
