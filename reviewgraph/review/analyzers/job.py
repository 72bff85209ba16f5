"""The input of an analyzer step, and the two ways to build its result."""

from collections.abc import Sequence

from reviewgraph.engine.node import Node
from reviewgraph.records import Record
from reviewgraph.review.lens import Analyzer
from reviewgraph.review.records import Analysis, Change, Finding
from reviewgraph.text.formatting import format_count


class AnalyzerJob(Record):
    """A request to run `analyzer` on `change`, for the lens named `lens`."""

    analyzer: Analyzer
    lens: str
    change: Change
    paths: tuple[str, ...]
    """The changed files that the lens reads, excluding skipped files."""
    has_model: bool


def report_findings(node: Node, findings: Sequence[Finding], notes: Sequence[str] = ()) -> Analysis:
    """Return `findings` as final, needing no verifier, and show the first as `node`'s status."""
    status = "nothing found"
    if findings:
        first = findings[0]
        status = f"{first.evidence.level}: {first.location} {first.title}"
        if len(findings) > 1:
            status += f" (and {len(findings) - 1} more)"
    node.set_note(status)
    return Analysis(findings=tuple(findings), notes=tuple(notes))


def report_candidates(
    node: Node, job: AnalyzerJob, findings: Sequence[Finding], notes: Sequence[str] = ()
) -> Analysis:
    """Return `findings` as candidates for the verifier, or as final if `job` has no model."""
    if not job.has_model:
        return report_findings(node, findings, notes)
    node.set_note(format_count(len(findings), "candidate"))
    return Analysis(candidates=tuple(findings), notes=tuple(notes))
