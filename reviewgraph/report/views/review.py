"""The report of a review."""

from collections import Counter

from reviewgraph.engine.records import Run
from reviewgraph.records import SEVERITIES, Severity
from reviewgraph.report import blocks as b
from reviewgraph.report.model import Report
from reviewgraph.report.views.base import RunView
from reviewgraph.report.views.finding import (
    build_finding_card,
    format_file_note,
    format_headline,
    format_location,
)
from reviewgraph.review.records import FileStatus, Finding, Review, TestSummary
from reviewgraph.text.formatting import format_count
lazy from reviewgraph.report.views.plan import build_plan_blocks

MAX_LISTED_FINDINGS = 20


def has_finding_with_min_severity(review: Review | None, severity: Severity | None) -> bool:
    """Return whether `review` has a finding of at least `severity`."""
    return review is not None and any(
        finding.has_min_severity(severity) for finding in review.findings
    )


def summarize_review(review: Review) -> str:
    """Return a one-line summary of `review`."""
    if review.findings:
        severities = Counter(finding.severity for finding in review.findings)
        breakdown = ", ".join(
            f"{severities[name]} {name}" for name in SEVERITIES if severities[name]
        )
        summary = f"{format_count(len(review.findings), 'finding')} ({breakdown})"
    elif review.status != "complete":
        summary = "Nothing proved so far"
    elif not any(file.status == "reviewed" for file in review.files):
        summary = "Nothing to review"
    else:
        summary = "No proved findings" if review.unverified else "No findings"
    if review.unverified:
        summary += f", {len(review.unverified):,} unverified"
    if review.tests and review.tests.is_incomplete:
        extent = "some" if review.tests.status == "partial" else "the"
        summary += f", and {extent} tests did not check the change"
    return summary


def build_review_blocks(review: Review, *, full: bool = False) -> list[b.Block]:
    """Return the blocks for `review`. `full` adds test output and unverified findings' details."""
    if not review.files and review.status == "complete" and not (review.findings or review.notes):
        return [b.Paragraph("Nothing to review: the change is empty.")]
    is_clean = review.status == "complete" and not (review.unverified or review.notes)
    tone: b.Tone = "bad" if review.findings else "good" if is_clean else "warn"
    status_counts = Counter(file.status for file in review.files)
    coverage = (
        f"{status_counts['reviewed']:,} of {format_count(len(review.files), 'file')} reviewed"
    )
    coverage += "".join(
        f", {status_counts[name]:,} {name}" for name in ("skipped", "failed") if status_counts[name]
    )
    dropped = (
        f" {format_count(len(review.dropped), 'candidate')} dropped." if review.dropped else ""
    )
    failed_files = [format_file_note(file) for file in review.files if file.status == "failed"]
    tests = f" Tests: {review.tests.describe_counts()}." if review.tests else ""
    return [
        b.Paragraph(
            [b.Strong(f"{summarize_review(review)}.", tone), f" {coverage}.{tests}{dropped}"]
        ),
        *([b.Notice(b.Strong("Not checked:"), items=review.notes)] if review.notes else []),
        *(build_finding_card(finding, number) for number, finding in enumerate(review.findings, 1)),
        *b.build_section("Unverified", _build_unverified_blocks(review.unverified, full)),
        *b.build_section("Files that were not fully reviewed", b.build_bullets(failed_files)),
        *b.build_fold(
            f"Dropped candidates ({len(review.dropped):,})",
            list(map(build_finding_card, review.dropped)),
        ),
        *b.build_fold(f"Files ({len(review.files):,})", _build_file_table(review.files)),
        *(_build_test_output_sections(review.tests) if full and review.tests else []),
    ]


def _build_test_output_sections(tests: TestSummary) -> list[b.Block]:
    outputs = {"head": tests.output, "base": tests.base_output}
    return [
        block
        for side, output in outputs.items()
        if output.strip()
        for block in b.build_fold(f"Test output on {side}", [b.Listing(output)])
    ]


def _build_unverified_blocks(findings: tuple[Finding, ...], full: bool) -> list[b.Block]:
    if full:
        return [build_finding_card(finding) for finding in findings]
    items: list[b.InlineText] = [
        [
            format_headline(finding),
            " at ",
            format_location(finding),
            ". ",
            finding.claim,
            " ",
            b.Faint(finding.evidence.reason),
        ]
        for finding in findings[:MAX_LISTED_FINDINGS]
    ]
    if omitted_count := len(findings[MAX_LISTED_FINDINGS:]):
        items.append(f"And {omitted_count:,} more, which `reviewgraph show` lists.")
    return b.build_bullets(items)


def _build_file_table(files: tuple[FileStatus, ...]) -> list[b.Block]:
    return b.build_table(
        ("File", "Status", "Reason"),
        [(b.Code(file.path), file.status, file.reason) for file in files],
    )


def _load_review(run: Run) -> Review | None:
    return None if run.result is None else Review.model_validate(run.result)


def _build_report_body(report: Report) -> list[b.Block]:
    review = _load_review(report.run)
    if report.dry_run and review and review.files:
        return build_plan_blocks(report)
    return build_review_blocks(review, full=report.full) if review else []


REVIEW_VIEW = RunView(
    label="Review",
    build_body=_build_report_body,
    summarize_run=lambda run: summarize_review(review) if (review := _load_review(run)) else "",
    is_failure=lambda run: has_finding_with_min_severity(_load_review(run), run.settings.fail_on),
    get_review=_load_review,
)
