"""Decide whether a finding is a case's known bug, by executing code.

A finding with a fix matches if the fix makes the case's probe pass. A finding without a fix matches
if it is at the bug's location and its repro passes on the maintainers' fixed release.
"""

from typing import Literal

import click

from bench.baseline import EvaluationReport
from bench.cases import Case
from reviewgraph.git.commits import EditError
from reviewgraph.git.edits import apply_edits
from reviewgraph.records import Commit
from reviewgraph.review.context import ChangeContext
from reviewgraph.review.evidence.execution import is_passing_run, run_repro
from reviewgraph.review.evidence.slowdown import prove_slowdown
from reviewgraph.review.records import Finding
from reviewgraph.workspace.workspace import Workspace

type MatchKind = Literal["known", "same location", ""]
MAX_LINE_DISTANCE = 5


class FindingMatcher:
    """Classifies the findings of a case. Fixes and repros are untrusted, so they are sandboxed."""

    def __init__(
        self, case: Case, context: ChangeContext, workspace: Workspace, fixed_commit: Commit
    ) -> None:
        self._case = case
        self._context = context
        self._workspace = workspace
        self._fixed_commit = fixed_commit
        self._head = context.change.head

    async def validate_probe(self) -> None:
        """Raise `ClickException` unless the probe fails on the head commit only."""
        commits = self._context.change.base, self._head, self._fixed_commit
        if [await self._run_probe(commit) for commit in commits] != [True, False, True]:
            raise click.ClickException(
                f"{self._case.id}: the probe must fail on the change and pass on the good and "
                "fixed releases, but it does not. Some probes measure CPU time, so retry on an "
                "idle machine."
            )

    async def match_findings(self, report: EvaluationReport) -> dict[Finding, MatchKind]:
        return {finding: await self._match_finding(finding) for finding in report.all_findings}

    async def _match_finding(self, finding: Finding) -> MatchKind:
        if finding.evidence.kind == "test-gap":
            return ""
        is_near = self._is_near_bug(finding)
        if finding.fix:
            is_known_bug = await self._run_probe_with_fix(finding)
        else:
            is_known_bug = is_near and await self._is_resolved_by_fixed_release(finding)
        if is_known_bug:
            return "known"
        return "same location" if is_near else ""

    async def _run_probe(self, commit: Commit) -> bool:
        """Return whether the probe passes on `commit`."""
        return (await self._workspace.run_command(commit, "python -", stdin=self._case.probe)).ok

    async def _run_probe_with_fix(self, finding: Finding) -> bool:
        """Return whether the fix of `finding` applies and makes the probe pass."""
        edits = finding.fix.edits if finding.fix else ()
        try:
            commit = apply_edits(self._workspace.repository, self._head, edits)
        except EditError:
            return False
        return await self._run_probe(commit)

    async def _is_resolved_by_fixed_release(self, finding: Finding) -> bool:
        evidence = finding.evidence
        if evidence.level != "reproduced":
            return False
        # A release can fix a wrong result and a slowdown in the same lines.
        if self._case.category == "performance" and "performance" not in finding.lenses:
            return False
        if evidence.workload:
            slowdown = await prove_slowdown(
                self._workspace, self._fixed_commit, self._head, evidence.workload
            )
            return slowdown.proved
        return bool(evidence.repro) and is_passing_run(
            await run_repro(self._workspace, self._fixed_commit, evidence.repro)
        )

    def _is_near_bug(self, finding: Finding) -> bool:
        start_line = self._map_line_to_head(finding, finding.start_line)
        end_line = self._map_line_to_head(finding, finding.end_line)
        return any(
            location.file == finding.path
            and start_line <= location.lines[1] + MAX_LINE_DISTANCE
            and end_line >= location.lines[0] - MAX_LINE_DISTANCE
            for location in self._case.bug_locations
        )

    def _map_line_to_head(self, finding: Finding, line_number: int) -> int:
        """Return `line_number` on the head side. A base line maps to the nearest context line."""
        file = self._context.files.get(finding.path)
        if finding.side == "head" or not file:
            return line_number
        candidates = (
            (abs(line.old - line_number), line.new)
            for hunk in file.hunks
            for line in hunk.lines
            if line.old and line.new
        )
        return min(candidates, default=(0, line_number))[1]
