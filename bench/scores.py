"""Format the evaluation's metrics, and list every finding so that a reader can check them."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from bench.baseline import EvaluationReport
from bench.cases import GROUPS, Case
from bench.matching import MatchKind
from bench.tables import format_table
from reviewgraph.review.records import Finding
from reviewgraph.text.formatting import format_one_line

REVIEWER_TITLES = frozendict(review="reviewgraph", baseline="One diff-only call")


class Score(NamedTuple):
    """One reviewer's report on one case, with the classification of its findings."""

    case: Case
    reviewer: str
    report: EvaluationReport
    matches: dict[Finding, MatchKind]

    @property
    def reported_findings(self) -> list[Finding]:
        """The correctness, security and performance findings, including unverified ones."""
        findings = (*self.report.findings, *self.report.unverified)
        return [finding for finding in findings if finding.evidence.kind != "test-gap"]

    @property
    def known_bug_findings(self) -> list[Finding]:
        findings = self.reported_findings
        return [finding for finding in findings if self.matches.get(finding) == "known"]

    @property
    def matches_location_only(self) -> bool:
        return not self.known_bug_findings and any(map(self.matches.get, self.reported_findings))


def _format_fraction(values: Sequence[object]) -> str:
    """Return "N of M", where N is the number of truthy `values`, or "-" if there are no values."""
    return f"{sum(map(bool, values))} of {len(values)}" if values else "-"


def _is_reproduced(finding: Finding) -> bool:
    return finding.evidence.level == "reproduced"


def _has_tested_fix(finding: Finding) -> bool:
    return bool(finding.fix and finding.fix.tested)


def _compute_metrics(scores: Sequence[Score]) -> dict[str, object]:
    """Return the summary's cells for one reviewer's `scores`, by row label."""
    bug_scores = [score for score in scores if not score.case.is_control]
    control_scores = [score for score in scores if score.case.is_control]
    findings = [finding for score in scores for finding in score.reported_findings]
    control_finding_count = sum(len(score.reported_findings) for score in control_scores)

    def format_known_bug_fraction(predicate: Callable[[Finding], bool]) -> str:
        return _format_fraction(
            [any(map(predicate, score.known_bug_findings)) for score in bug_scores]
        )

    return {
        "Models": ", ".join(sorted({str(score.report.model) for score in scores})),
        "Complete runs": _format_fraction([score.report.status == "complete" for score in scores]),
        **{
            f"Known bugs found: {group}": _format_fraction(
                [score.known_bug_findings for score in bug_scores if score.case.group == group]
            )
            for group in GROUPS
            if group != "controls"
        },
        "Same location, but not shown to be the known bug": sum(
            score.matches_location_only for score in bug_scores
        ),
        "Known bugs reproduced": format_known_bug_fraction(_is_reproduced),
        "Known bugs with a tested fix": format_known_bug_fraction(_has_tested_fix),
        "All findings: reproduced": _format_fraction(list(map(_is_reproduced, findings))),
        "All findings: with a tested fix": _format_fraction(list(map(_has_tested_fix, findings))),
        "Findings on controls": f"{control_finding_count} on {len(control_scores)}",
        "Candidates dropped": sum(len(score.report.dropped) for score in scores),
        "Dropped at a known bug's location": sum(
            bool(score.matches.get(finding))
            for score in bug_scores
            for finding in score.report.dropped
        ),
        "Model calls": sum(score.report.usage.calls for score in scores),
        "Input tokens": f"{sum(score.report.usage.input_tokens for score in scores):,}",
        "Output tokens": f"{sum(score.report.usage.output_tokens for score in scores):,}",
    }


def format_summary(scores: Sequence[Score]) -> str:
    """Return a Markdown table of metrics, with one column per reviewer."""
    columns = {
        title: _compute_metrics(reviewer_scores)
        for reviewer, title in REVIEWER_TITLES.items()
        if (reviewer_scores := [score for score in scores if score.reviewer == reviewer])
    }
    labels = next(iter(columns.values()))
    rows = ([label, *(column[label] for column in columns.values())] for label in labels)
    return format_table(["", *columns], rows)


def format_details(scores: Sequence[Score]) -> Iterator[str]:
    """Yield Markdown lines that list the findings by case and reviewer."""
    for case in {score.case.id: score.case for score in scores}.values():
        case_kind = "Control" if case.is_control else f"Known bug, {case.file}:{case.lines[0]}"
        yield f"\n### {case.id}\n\n{case_kind}. {case.description}\n"
        for score in (score for score in scores if score.case == case):
            report, title = score.report, REVIEWER_TITLES[score.reviewer]
            yield f"- {title} ({report.status}, {report.usage.tokens:,} tokens)"
            for finding in report.all_findings:
                yield f"  - {_format_finding(finding, score.matches.get(finding, ''))}"


def _format_finding(finding: Finding, match_kind: MatchKind) -> str:
    labels = [
        match_kind.upper(),
        "dropped" if finding.is_dropped else "",
        finding.evidence.level,
        finding.evidence.kind,
        finding.severity,
        "tested fix" if _has_tested_fix(finding) else "",
    ]
    description = format_one_line(f"{finding.location} {finding.title}")
    return f"[{', '.join(filter(None, labels))}] {description}"
