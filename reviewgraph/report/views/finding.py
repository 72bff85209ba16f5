"""Describe one finding concisely: the problem, its location, the proof and the fix."""

from difflib import unified_diff
from itertools import groupby
from textwrap import dedent

from reviewgraph.records import NewFile, Severity
from reviewgraph.report import blocks as b
from reviewgraph.review.records import Evidence, FileStatus, Finding, Fix, Level
from reviewgraph.text.formatting import format_list, sanitize_text

_SEVERITY_TONES: frozendict[Severity, b.Tone] = frozendict(
    {"critical": "bad", "high": "bad", "medium": "warn", "low": "faint"}
)
_LEVEL_BADGES: frozendict[Level, tuple[str, b.Tone]] = frozendict(
    {
        "reproduced": ("reproduced", "good"),
        "traced": ("traced by reading", "warn"),
        "unverified": ("unverified", "warn"),
    }
)
MAX_QUOTED_LINES = 6
MAX_OUTPUT_LINES = 4
MAX_LINE_CHARS = 300


def build_finding_card(
    finding: Finding, number: int | None = None, *, patch: bool = True
) -> b.Card:
    """Build the card for `finding`. Pass `patch=False` if the fix is displayed as a suggestion."""
    title = [f"{number}. " if number else "", format_headline(finding)]
    level = b.Badge(*_LEVEL_BADGES.get(finding.evidence.level, (finding.evidence.level, "faint")))
    lenses = ", ".join(finding.lenses)
    blocks = [
        b.Paragraph(
            [format_location(finding), " ", level, b.Faint(f" ({lenses})" if lenses else "")]
        ),
        *b.parse_prose(finding.claim if finding.claim != finding.title else ""),
        *([b.Listing(_truncate_quote(finding.quote))] if finding.quote.strip() else []),
        *_build_proof_blocks(finding.evidence),
        *(_build_fix_blocks(finding.fix, patch) if finding.fix else []),
        *b.build_bullets([f"Also reported as: {duplicate}" for duplicate in finding.also]),
        *b.build_fold("The evidence in full", _build_evidence_blocks(finding.evidence)),
    ]
    return b.Card(title, blocks, _SEVERITY_TONES[finding.severity])


def format_headline(finding: Finding) -> b.InlineText:
    """Return the severity badge and the title of `finding`."""
    return [
        b.Badge(finding.severity.upper(), _SEVERITY_TONES[finding.severity]),
        " ",
        b.apply_bold(finding.title),
    ]


def format_location(finding: Finding) -> b.InlineText:
    """Return the path and the line range of `finding`."""
    start, end = finding.start_line, finding.end_line
    lines = "" if start < 1 else f":{start}" if end <= start else f":{start}-{end}"
    return [b.Code(finding.path + lines), " (removed code)" if finding.side == "base" else ""]


def format_file_note(file: FileStatus) -> b.InlineText:
    """Return the path of `file`, followed by the reason for its status if there is one."""
    return [b.Code(file.path), f": {file.reason}" if file.reason else ""]


def _build_proof_blocks(evidence: Evidence) -> list[b.Block]:
    if evidence.level != "reproduced":
        label = {"traced": "Reasoning:", "unverified": "Not verified:"}.get(
            evidence.level, "Reason:"
        )
        return [b.Paragraph([b.Strong(label), " ", evidence.reason])] if evidence.reason else []
    if evidence.measurements:
        return [
            b.Paragraph([b.Strong("Proof:"), " measured on base and head."]),
            _build_measurement_table(evidence),
        ]
    outcomes = ", ".join(
        f"{'passes' if passed else 'fails'} on {target}{_format_repetitions(len(list(trials)))}"
        for (target, passed), trials in groupby(
            evidence.trials, lambda trial: (trial.on, trial.passed)
        )
    )
    result = f"{outcomes}." if outcomes else evidence.reason
    lines = [f"$ {evidence.repro.command}"] if evidence.repro else []
    if evidence.repro and evidence.repro.files and evidence.kind != "test-gap":
        names = format_list([file.path for file in evidence.repro.files])
        lines.insert(0, f"# First add {names}, from the full evidence (reviewgraph show).")
    if failed_trial := next(
        (trial for trial in evidence.trials if not trial.passed and trial.output.strip()), None
    ):
        lines.append(
            _extract_failure_lines(
                failed_trial.output, evidence.repro.expect if evidence.repro else ""
            )
        )
    blocks: list[b.Block] = [b.Paragraph([b.Strong("Proof:"), " ", result])]
    if lines:
        blocks.append(b.Listing("\n".join(lines)))
    if evidence.mutant:
        blocks += [
            b.Paragraph("No existing test detects this mutant:"),
            _build_mutant_diff(evidence),
        ]
    if evidence.kind == "test-gap" and evidence.repro and evidence.repro.files:
        blocks += [
            b.Paragraph(b.Strong("The missing test:")),
            *_build_new_file_blocks(evidence.repro.files),
        ]
    return blocks


def _build_fix_blocks(fix: Fix, include_patch: bool) -> list[b.Block]:
    label = b.Strong("Fix, tested:", "good") if fix.tested else b.Strong("Fix, not tested:", "warn")
    listing = [b.Listing(fix.patch, "diff")] if include_patch and fix.patch else []
    return [b.Paragraph([label, " ", fix.note]), *listing]


def _build_evidence_blocks(evidence: Evidence) -> list[b.Block]:
    blocks = (
        b.parse_prose(evidence.reason) if evidence.level == "reproduced" and evidence.trials else []
    )
    for quote in evidence.quotes:
        blocks += [b.Paragraph(["From ", b.Code(quote.path), ":"]), b.Listing(dedent(quote.quote))]
    if reproduction := evidence.repro or evidence.workload:
        is_in_proof = evidence.kind == "test-gap" and evidence.level == "reproduced"
        blocks += _build_new_file_blocks(() if is_in_proof else reproduction.files)
        blocks += [b.Paragraph("Run:"), b.Listing(reproduction.command, "sh")]
    outputs = {(trial.on, trial.passed): trial.output for trial in evidence.trials}
    for (target, passed), output in outputs.items():
        if output.strip():
            blocks.append(b.Paragraph(f"On {target} it {'passes' if passed else 'fails'}:"))
            blocks.append(b.Listing(output))
    return blocks


def _build_new_file_blocks(files: tuple[NewFile, ...]) -> list[b.Block]:
    blocks: list[b.Block] = []
    for file in files:
        blocks.append(b.Paragraph(["Add ", b.Code(file.path), ":"]))
        blocks.append(b.Listing(file.content, "python" if file.path.endswith(".py") else ""))
    return blocks


def _build_measurement_table(evidence: Evidence) -> b.Table:
    rows = [
        (
            f"{measurement.size:,}",
            f"{measurement.base:,.10g} {measurement.unit}",
            f"{'over ' if measurement.stopped else ''}{measurement.head:,.10g} {measurement.unit}",
        )
        for measurement in evidence.measurements
    ]
    return b.Table(("Input size", "Base", "Head"), rows)


def _build_mutant_diff(evidence: Evidence) -> b.Listing:
    """Return the mutant as a diff, without the context lines that make its edits unique."""
    diffs = (
        unified_diff(edit.old.splitlines(), edit.new.splitlines(), n=0) for edit in evidence.mutant
    )
    lines = [line for diff in diffs for line in list(diff)[2:] if not line.startswith("@@")]
    return b.Listing("\n".join(lines), "diff")


def _format_repetitions(number: int) -> str:
    return {1: "", 2: " twice"}.get(number, f" {number} times")


def _truncate_quote(text: str) -> str:
    lines = dedent(sanitize_text(text)).strip("\n").split("\n")
    return "\n".join(
        lines if len(lines) <= MAX_QUOTED_LINES + 1 else [*lines[:MAX_QUOTED_LINES], "..."]
    )


def _extract_failure_lines(output: str, expected_text: str) -> str:
    """Return the lines of `output` that best show the failure.

    In order of preference: lines with `expected_text`, pytest's error lines, the last lines.
    """
    lines = [line[:MAX_LINE_CHARS] for line in sanitize_text(output).splitlines() if line.strip()]
    errors = [line[1:] for line in lines if line.startswith("E  ") and line[1:].strip()]
    matches = [line for line in errors or lines if expected_text and expected_text in line]
    return dedent("\n".join((matches or errors)[:MAX_OUTPUT_LINES] or lines[-MAX_OUTPUT_LINES:]))
