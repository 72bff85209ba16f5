"""The `broken-tests` analyzer: report one finding per chunk that makes tests fail."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from reviewgraph.engine.node import Node
from reviewgraph.engine.steps import gather_branches
from reviewgraph.records import Record, Severity
from reviewgraph.review.analyzers.job import report_findings
from reviewgraph.review.analyzers.regressions.bisect import Blame, BlameMethod, ChunkBisector
from reviewgraph.review.analyzers.regressions.repro import build_repro
from reviewgraph.review.analyzers.regressions.suite import (
    MAX_LISTED_TESTS,
    FailureGroup,
    FailureKind,
    SuiteJob,
    SuiteResult,
)
from reviewgraph.review.evidence.execution import UNDEFINED_NAME_ERROR
from reviewgraph.review.records import Analysis, Change, Evidence, Finding, Trial
from reviewgraph.source.file import SourceFile
from reviewgraph.text.formatting import format_count, format_list, format_one_line
from reviewgraph.text.masking import replace_invalid_utf8
from reviewgraph.workspace.workspace import Workspace, open_workspace


class _FindingTemplate(NamedTuple):
    severity: Severity
    title_verb: str
    claim_prefix: str


_DELETED_CLAIM = "Passed on base, and the change no longer runs it. Restored, it fails"
_TEMPLATES: frozendict[FailureKind, _FindingTemplate] = frozendict(
    {
        "broken": _FindingTemplate("high", "breaks", "Passed on base, now fails"),
        "added": _FindingTemplate("high", "adds a failing test:", "Fails"),
        "skipped": _FindingTemplate(
            "high",
            "skips a test that would fail:",
            "Passed on base, and is skipped by the change. Restored, it fails",
        ),
        "deleted": _FindingTemplate("high", "removes a test that would fail:", _DELETED_CLAIM),
        "replaced": _FindingTemplate("medium", "replaces a test that would fail:", _DELETED_CLAIM),
    }
)
_BLAME_REASONS: frozendict[BlameMethod, str] = frozendict(
    {
        "traceback": "The error is raised here.",
        "reverted": "With these lines undone, it passes again.",
        "only-chunk": "These lines are the only code that changed.",
        "nearest": "These lines are the changed code nearest to the failure.",
    }
)
_MAX_FINDING_LINES = 12


class RegressionJob(Record):
    """A request to find the causes of the failures in `suite`, which is the result of `job`."""

    job: SuiteJob
    suite: SuiteResult


async def find_regression_causes(node: Node, regression_job: RegressionJob) -> Analysis:
    """Attribute the suite's failures to changed lines, and report one finding per cause."""
    workspace = await node.context.get_resource(open_workspace)
    change, suite = regression_job.job.change, regression_job.suite
    node.set_note(f"finding the cause of {format_count(len(suite.failures), 'failure')}")
    enabled = [failure for failure in suite.failures if not failure.is_disabled]
    causes = await _group_by_cause(workspace, change, enabled, suite.hang_timeout)
    if suite.restored:
        disabled = [failure for failure in suite.failures if failure.is_disabled]
        restored_change = change.model_copy(update={"head": suite.restored})
        causes += await _group_by_cause(workspace, restored_change, disabled, None)
    findings = await gather_branches(
        _build_finding(workspace, regression_job, *cause) for cause in causes
    )
    return report_findings(node, findings)


async def _group_by_cause(
    workspace: Workspace,
    change: Change,
    failures: Sequence[FailureGroup],
    hang_timeout: float | None,
) -> list[tuple[Blame, list[FailureGroup]]]:
    """Group `failures` by the chunk that causes them, strongest evidence first in each group."""
    if not failures:
        return []
    outputs = {failure.tests[0]: failure.text for failure in failures}
    bisector = await asyncio.to_thread(ChunkBisector, workspace, change, outputs, hang_timeout)
    blames = await bisector.blame_tests(
        broken=[failure.tests[0] for failure in failures if failure.kind != "added"],
        added=[failure.tests[0] for failure in failures if failure.kind == "added"],
    )

    def rank_failure(failure: FailureGroup) -> tuple[bool, bool]:
        return failure.kind in ("added", "replaced"), not blames[failure.tests[0]].line

    failures_by_chunk = defaultdict(list)
    for failure in sorted(failures, key=rank_failure):
        failures_by_chunk[blames[failure.tests[0]].chunk].append(failure)
    return [(blames[group[0].tests[0]], group) for group in failures_by_chunk.values()]


async def _build_finding(
    workspace: Workspace,
    regression_job: RegressionJob,
    blame: Blame,
    failures: Sequence[FailureGroup],
) -> Finding:
    change, chunk, failure = regression_job.job.change, blame.chunk, failures[0]
    removed_lines = [line.old for line in chunk.lines if line.old]
    is_deletion = bool(removed_lines) and not chunk.added_lines
    if is_deletion:
        source = SourceFile.from_commit(workspace.repository, change.base, chunk.file.old_path)
        lines = removed_lines
    else:
        source = SourceFile.from_commit(workspace.repository, change.head, chunk.file.path)
        lines = list(chunk.added_lines) or [1]
    if blame.line:
        lines = [blame.line]
    start_line, end_line = lines[0], min(lines[-1], lines[0] + _MAX_FINDING_LINES - 1)

    test, test_count = failure.tests[0], sum(group.test_count for group in failures)
    test_names = [str(test_id) for group in failures for test_id in group.tests]
    severity, title_verb, claim_prefix = _TEMPLATES[failure.kind]
    title = f"The change {title_verb} {format_one_line(test.function or test.file, 80)}"
    if test_count > 1:
        title += f" and {format_count(test_count - 1, 'other test')}"
    error = failure.error_line[:200]
    if failure.kind in ("deleted", "replaced") and UNDEFINED_NAME_ERROR.search(error):
        severity = "low"  # A feature was removed together with its tests.

    trials = [Trial(on="head", passed=False, output=failure.text)]
    if failure.kind != "added":
        trials.append(Trial(on="base", passed=True))
    reason = "It failed in two runs on head."
    if failure.is_disabled:
        reason = "With base's tests restored, it failed in two runs on head."
    repro = await build_repro(workspace, change, failure, regression_job.suite.hang_timeout)
    listed_tests = format_list(test_names, MAX_LISTED_TESTS, test_count)
    return Finding(
        lenses=(regression_job.job.lens,),
        path=replace_invalid_utf8(chunk.file.path),
        start_line=start_line,
        end_line=end_line,
        side="base" if is_deletion else "head",
        severity=severity,
        title=title,
        claim=f"{claim_prefix}: {listed_tests}. {error}".strip(),
        quote=source.quote_lines(start_line, end_line) if chunk.file.kind == "text" else "",
        evidence=Evidence(
            level="reproduced" if repro else "traced",
            reason=f"{reason} {_BLAME_REASONS[blame.method]}",
            repro=repro,
            trials=tuple(trials),
            tests=tuple(test_names),
        ),
    )
