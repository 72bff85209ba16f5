"""The Action's output to the runner: the log, annotations, the step summary and step outputs."""

import io
import os
import threading
from pathlib import Path

from reviewgraph.api.results import ReviewRun
from reviewgraph.report.formats.markdown import render_inline
from reviewgraph.review.records import Finding
from reviewgraph.text.ci_escaping import escape_ci_commands
from reviewgraph.text.formatting import sanitize_text
from reviewgraph.text.masking import make_excerpt, mask_secrets

MAX_SUMMARY_BYTES = 1_000_000
MAX_ANNOTATIONS_PER_LEVEL = 8
"""The runner shows ten annotations per level, and the Action needs two for status messages."""
LEVELS_BY_SEVERITY = frozendict(critical="error", high="error", medium="warning", low="notice")


class SanitizingLog(io.TextIOBase):
    """A replacement for stderr that passes each complete line to `print_log`."""

    def __init__(self) -> None:
        self._partial_line = ""
        self._lock = threading.RLock()

    def write(self, text: str) -> int:
        with self._lock:
            lines, newline, self._partial_line = (self._partial_line + text).rpartition("\n")
            if newline:
                print_log(lines)
        return len(text)

    def close(self) -> None:
        if self._partial_line:
            self.write("\n")


def print_log(text: str) -> None:
    """Print `text` with secrets masked, escaped so that it cannot act as a workflow command."""
    print(escape_ci_commands(sanitize_text(text)), flush=True)


def print_annotation(level: str, message: str, **properties: object) -> None:
    """Print the workflow command for an annotation. `level` is error, warning or notice."""
    encoded_properties = ",".join(
        f"{name}={_encode_value(str(value)).replace(':', '%3A').replace(',', '%2C')}"
        for name, value in properties.items()
    )
    command = f"{level} {encoded_properties}".strip()
    print(f"::{command}::{_encode_value(make_excerpt(message, 4000))}", flush=True)


def write_failure_outputs(message: str) -> None:
    """Write the annotation, the step summary and the output for an error that preceded the run."""
    print_annotation("error", message)
    summary = f"**reviewgraph could not review this.** {render_inline(message)}\n"
    _append_to_runner_file("GITHUB_STEP_SUMMARY", summary)
    _append_to_runner_file("GITHUB_OUTPUT", "status=failed\n")


def write_review_outputs(
    run: ReviewRun, output_directory: Path, notice: str, *, annotate_findings: bool
) -> None:
    """Write the annotations, the step summary, the report files and the outputs for `run`."""
    if notice:
        print_annotation("notice", notice)
    if annotate_findings:
        for level in dict.fromkeys(LEVELS_BY_SEVERITY.values()):
            findings = [
                finding for finding in run.findings if LEVELS_BY_SEVERITY[finding.severity] == level
            ]
            for finding in findings[:MAX_ANNOTATIONS_PER_LEVEL]:
                _annotate_finding(level, finding, "analyzers only" if notice else "")
    _write_summary(run.render_report("markdown"), notice)
    outputs: dict[str, object] = {
        "status": "complete" if run.status == "complete" else "incomplete",
        "findings": len(run.findings),
        "unverified": len(run.result.unverified) if run.result else 0,
        "cost": f"{run.usage.cost:.4f}",
    }
    for format in ("json", "sarif"):
        outputs[format] = path = output_directory / f"review-{run.id}.{format}"
        path.write_text(run.render_report(format), encoding="utf-8")
    lines = "".join(f"{name}={value}\n" for name, value in outputs.items())
    _append_to_runner_file("GITHUB_OUTPUT", lines)


def _write_summary(markdown: str, notice: str) -> None:
    """Write the step summary, truncated if necessary: the runner drops an oversized one."""
    if len(markdown.encode()) > MAX_SUMMARY_BYTES:
        markdown = markdown.encode()[:MAX_SUMMARY_BYTES].decode(errors="ignore").rpartition("\n")[0]
        notice += " This summary is truncated. The `json` output has the full report."
    summary = f"> {render_inline(notice)}\n\n{markdown}" if notice else markdown
    _append_to_runner_file("GITHUB_STEP_SUMMARY", summary)


def _annotate_finding(level: str, finding: Finding, qualifier: str) -> None:
    start_line = max(finding.start_line, 1)
    line_range = {"line": start_line, "endLine": max(finding.end_line, start_line)}
    qualifiers = ", ".join(filter(None, [finding.evidence.level, qualifier]))
    print_annotation(
        level,
        finding.claim,
        file=finding.path,
        **(line_range if finding.side == "head" else {}),
        title=f"{mask_secrets(finding.title)[:200]} ({qualifiers})",
    )


def _encode_value(text: str) -> str:
    """Sanitize `text` and percent-encode it for a workflow command."""
    return escape_ci_commands(sanitize_text(text)).replace("%", "%25").replace("\n", "%0A")


def _append_to_runner_file(variable: str, text: str) -> None:
    """Append `text` to the file that the environment variable `variable` names."""
    with Path(os.environ[variable]).open("a", encoding="utf-8") as file:
        file.write(text)
