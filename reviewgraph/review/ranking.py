"""Sort findings by importance, and by the strength of their evidence."""

from collections.abc import Iterable

from reviewgraph.records import SEVERITIES
from reviewgraph.review.records import Finding, is_test_gap

_LEVEL_RANKS = frozendict({"reproduced": 0, "traced": 1, "unverified": 2})


def rank_findings(findings: Iterable[Finding]) -> list[Finding]:
    """Sort `findings` for a report: by severity, then evidence level, then number of lenses."""
    return sorted(
        findings,
        key=lambda finding: (
            SEVERITIES.index(finding.severity),
            _get_level_rank(finding),
            -len(finding.lenses),
            is_test_gap(finding),
            _get_evidence_sort_key(finding),
        ),
    )


def sort_by_evidence(findings: Iterable[Finding]) -> list[Finding]:
    """Sort `findings` with the strongest evidence first. Location and text break ties."""
    return sorted(findings, key=_get_evidence_sort_key)


def _get_evidence_sort_key(finding: Finding) -> tuple[int, bool, int, str, int, str, str]:
    return (
        _get_level_rank(finding),
        not finding.has_tested_fix,
        SEVERITIES.index(finding.severity),
        finding.path,
        finding.start_line,
        finding.title,
        finding.claim,
    )


def _get_level_rank(finding: Finding) -> int:
    return _LEVEL_RANKS.get(finding.evidence.level, len(_LEVEL_RANKS))
