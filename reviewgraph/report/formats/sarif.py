"""Convert a run's findings to SARIF 2.1.0, within the limits of GitHub code scanning."""

from collections import Counter
from importlib.metadata import version
from typing import Any
from urllib.parse import quote

from reviewgraph.report import status
from reviewgraph.report.formats.markdown import render_blocks, render_inline
from reviewgraph.report.kinds import get_run_view
from reviewgraph.report.model import Report
from reviewgraph.report.views.finding import build_finding_card
from reviewgraph.review.records import Finding
from reviewgraph.text.masking import truncate_middle

SCHEMA_URL = "https://json.schemastore.org/sarif-2.1.0.json"
MAX_RESULTS = 25_000
LEVELS = frozendict({"critical": "error", "high": "error", "medium": "warning", "low": "note"})
SECURITY_SCORES = frozendict({"critical": "9.5", "high": "8.0", "medium": "5.5", "low": "2.0"})


def build_sarif_log(report: Report) -> dict[str, Any]:
    """Return the SARIF log for `report`.

    Unverified findings are notifications, because code scanning raises an alert for every result.
    """
    run = report.run
    review = get_run_view(run).get_review(run)
    findings = review.findings[:MAX_RESULTS] if review else ()
    rules = {_get_rule_id(finding): _build_rule(finding) for finding in findings}
    warnings = [] if run.settings.has_model else [status.NO_MODEL_NOTICE]
    if review:
        warnings += review.notes
        warnings += [
            f"Unverified, at {finding.location}: {finding.title}" for finding in review.unverified
        ]
    notifications = [
        {"level": level, "message": {"text": _escape_links(text)}}
        for level, texts in (("error", status.list_failures(run)), ("warning", warnings))
        for text in texts
    ]
    driver = {"name": "reviewgraph", "version": version("reviewgraph"), "rules": [*rules.values()]}
    invocation = {
        "executionSuccessful": run.status == "complete",
        "toolExecutionNotifications": notifications,
    }
    # A finding from an earlier push can share a fingerprint with a new one, and equal hashes
    # would be merged into one alert.
    occurrences: Counter[str] = Counter()
    results = []
    for finding in findings:
        occurrences[finding.fingerprint] += 1
        results.append(_build_result(finding, occurrences[finding.fingerprint]))
    return {
        "$schema": SCHEMA_URL,
        "version": "2.1.0",
        "runs": [{"tool": {"driver": driver}, "invocations": [invocation], "results": results}],
    }


def _is_security_finding(finding: Finding) -> bool:
    return "security" in finding.lenses or finding.evidence.kind == "secret"


def _get_rule_id(finding: Finding) -> str:
    """Return the rule id. It includes a security severity, which GitHub reads only from rules."""
    return (
        f"security/{finding.severity}" if _is_security_finding(finding) else finding.evidence.kind
    )


def _build_rule(finding: Finding) -> dict[str, Any]:
    kind = finding.evidence.kind
    noun = "bug" if kind == "fault" else kind.replace("-", " ")
    if _is_security_finding(finding):
        noun = "security bug"
    security = {"tags": ["security"], "security-severity": SECURITY_SCORES[finding.severity]}
    return {
        "id": _get_rule_id(finding),
        "shortDescription": {"text": noun.capitalize()},
        "fullDescription": {"text": f"A {noun} in the change, reproduced or traced by reading."},
        "help": {"text": "`reviewgraph show` prints the proof and the fix."},
        "properties": security if _is_security_finding(finding) else {},
    }


def _build_result(finding: Finding, occurrence: int) -> dict[str, Any]:
    start = max(finding.start_line, 1)
    region = {"startLine": start, "endLine": max(finding.end_line, start)}
    side_note = ""
    if finding.side == "base":  # Its line numbers are not valid in the head commit.
        region, side_note = (
            {"startLine": 1},
            f" In removed code, from line {start} of the base.",
        )
    text = f"{finding.title.rstrip('.')}. {finding.claim} ({finding.evidence.level}){side_note}"
    location = {"artifactLocation": {"uri": quote(finding.path)}, "region": region}
    markdown = render_blocks([build_finding_card(finding)])
    return {
        "ruleId": _get_rule_id(finding),
        "level": LEVELS[finding.severity],
        "message": {
            "text": _escape_links(truncate_middle(text, 4000)),
            "markdown": markdown
            if len(markdown) < 20_000
            else render_inline(truncate_middle(text, 4000)),
        },
        "locations": [{"physicalLocation": location}],
        "partialFingerprints": {"primaryLocationLineHash": f"{finding.fingerprint}:{occurrence}"},
        "properties": {"severity": finding.severity, "lenses": finding.lenses},
    }


def _escape_links(text: str) -> str:
    """Escape the brackets in `text` if SARIF would parse `[label](target)` in it as a link."""
    return text.replace("[", "\\[").replace("]", "\\]") if "](" in text else text
