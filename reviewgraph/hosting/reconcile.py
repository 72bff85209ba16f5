"""Compare a review with the findings of previous runs, and decide the status of every finding.

A finding's evidence level is `reproduced` if an executed proof confirms it, and `traced` if it was
confirmed by reading the code. This module lowers a new `traced` finding to `unverified` if the
proof of the matching previous finding now passes.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from reviewgraph.git.commits import EditError
from reviewgraph.git.edits import apply_edits
from reviewgraph.hosting.markers import FindingMarker
from reviewgraph.hosting.pairing import pair_findings
from reviewgraph.hosting.previous_findings import PreviousFinding
from reviewgraph.hosting.records import ReviewThread
from reviewgraph.hosting.request import PostedReviewRequest
from reviewgraph.records import SEVERITIES, Commit
from reviewgraph.review.evidence.recheck import RerunStatus, recheck_evidence
from reviewgraph.review.ranking import rank_findings
from reviewgraph.review.records import CONFIRMED_LEVELS, Finding, Review, is_test_gap
from reviewgraph.review.similarity import is_probable_duplicate
from reviewgraph.workspace.workspace import Workspace

type FindingStatus = Literal[
    "open", "fixed", "closed", "dismissed", "refuted", "undetermined", "unchecked"
]
"""The status of a finding on the reviewed head.

- `open`: the finding applies.
- `fixed`: its proof now passes.
- `closed`: its cause is no longer part of the change.
- `dismissed`: a maintainer dismissed it.
- `refuted`: its evidence level was `traced`, and a later verifier dismissed the same claim.
- `undetermined`: this review did not report it again, and no proof shows whether it is fixed.
- `unchecked`: it is outside this review's scope, or the review of its file failed.
"""


@dataclass(frozen=True)
class TrackedFinding:
    """A new or previously posted finding, with its status on the reviewed head."""

    finding: Finding
    status: FindingStatus
    previous: PreviousFinding | None = None

    @property
    def thread(self) -> ReviewThread | None:
        return self.previous.thread if self.previous else None


@dataclass
class Reconciler:
    """Merges `review` with previous findings, and reruns their proofs in `workspace`."""

    workspace: Workspace
    request: PostedReviewRequest
    review: Review

    @property
    def head(self) -> Commit:
        return self.review.change.head

    @property
    def base(self) -> Commit:
        return self.review.change.base

    async def reconcile_findings(
        self, previous_findings: Sequence[PreviousFinding]
    ) -> tuple[Review, list[TrackedFinding]]:
        """Return the review with only its open findings, and all tracked findings in rank order."""
        current = [*self.review.findings, *self.review.unverified]
        pairs = pair_findings([previous.located.finding for previous in previous_findings], current)
        matches = {
            old_index: current[new_index]
            for old_index, new_index in pairs.items()
            if not await self._is_distinct_bug(previous_findings[old_index], current[new_index])
        }
        paired_indexes = {pairs[old_index] for old_index in matches}
        unpaired = [finding for index, finding in enumerate(current) if index not in paired_indexes]
        tracked_findings = await asyncio.gather(
            *(
                self._decide_status(previous, matches.get(index))
                for index, previous in enumerate(previous_findings)
            )
        )
        dropped, unverified = [], []
        for index, tracked in enumerate(tracked_findings):
            match = matches.get(index)
            if tracked.status == "open" and not match:
                if match := await self._find_finding_with_same_cause(tracked.finding, unpaired):
                    unpaired.remove(match)
                    tracked_findings[index] = TrackedFinding(match, "open", tracked.previous)
            elif match and tracked.thread and tracked.status == "dismissed":
                reason = f"Dismissed on the pull request by {tracked.thread.dismissed_by}."
                dropped.append(_update_evidence(match, reason=reason))
            elif match and tracked.status == "fixed":  # A passing repro overrides traced evidence.
                reason = "The repro of an earlier finding like it now passes."
                unverified.append(_update_evidence(match, level="unverified", reason=reason))
            elif match and tracked.status != "open":
                unverified.append(match)
        tracked_findings = [
            tracked
            for tracked in tracked_findings
            if tracked.status == "open"
            or not (tracked.previous and tracked.previous.is_in_other_summary)
        ]
        for finding in unpaired:
            if finding.evidence.level in CONFIRMED_LEVELS:
                tracked_findings.append(TrackedFinding(finding, "open"))
            else:
                unverified.append(finding)
        tracked_findings = _sort_by_rank(tracked_findings)
        open_findings = [item.finding for item in tracked_findings if item.status == "open"]
        updates = {
            "findings": tuple(open_findings),
            "unverified": tuple(unverified),
            "dropped": (*dropped, *self.review.dropped),
        }
        return self.review.model_copy(update=updates), tracked_findings

    async def _decide_status(
        self, previous: PreviousFinding, match: Finding | None
    ) -> TrackedFinding:
        """Decide the status of `previous`. `match` is this review's report of the same bug."""
        old = previous.located.finding
        if previous.thread and previous.thread.dismissed_by:
            return TrackedFinding(old, "dismissed", previous)
        if match and match.evidence.level == "reproduced":
            return TrackedFinding(match, "open", previous)
        status = await self._get_status_from_proof(previous)
        if status not in ("open", "fixed") and match and match.evidence.level == "traced":
            return TrackedFinding(match, "open", previous)
        status = status or self._infer_status(previous, is_reported=match is not None)
        if status in ("open", "undetermined") and not match and not self._is_in_scope(previous):
            return TrackedFinding(old, "unchecked", previous)
        if status == "open":
            old = old.model_copy(update={"end_line": max(old.start_line, old.end_line)})
            if match and match.title != old.title:
                old = old.model_copy(update={"also": (f"{match.location}: {match.title}",)})
            reason = f"An earlier review reported it, and {self.head[:7]} does not fix it."
            old = _update_evidence(old, reason=reason)
        return TrackedFinding(old, status, previous)

    async def _get_status_from_proof(self, previous: PreviousFinding) -> FindingStatus | None:
        """Rerun the proof of `previous` and return its status, or None if that is inconclusive."""
        marker, (old, presence) = previous.marker, previous.located
        is_open, is_same_base = marker.state == "open", marker.base == self.base
        if old.evidence.level != "reproduced":
            return None
        # A mutant survives on the base too, and a closed gap or slowdown is slow to rerun.
        if is_test_gap(old) and (presence == "absent" or not is_open):
            return None
        if old.evidence.workload and not is_open and presence != "intact":
            return None
        if is_open and previous.is_same_tree and is_same_base:
            return "open"
        head_result = await self._run_proof(self.head, old)
        if head_result == "unknown":
            return None
        if head_result == "passes":
            is_in_base = presence == "absent" and old.evidence.workload and not is_same_base
            return "closed" if is_in_base else "fixed"
        if is_test_gap(old) or not old.evidence.repro:
            return "open"
        # Only the expected error shows that the bug has moved into a new base.
        may_be_in_base = not is_same_base and head_result == "fails"
        if is_open and presence != "absent" and not may_be_in_base:
            return "open"
        if await self._run_proof(self.base, old) != head_result:
            return "open"
        if presence == "absent" or (not is_open and is_same_base):
            return "closed"
        # The repro of new code fails on every base that lacks that code, so compare two bases.
        if self.workspace.repository.has_commit(marker.base):
            return "open" if await self._run_proof(marker.base, old) == head_result else "closed"
        return "open"

    def _infer_status(self, previous: PreviousFinding, *, is_reported: bool) -> FindingStatus:
        """Infer the status of `previous` from code changes, when it has no conclusive proof."""
        marker, (old, presence) = previous.marker, previous.located
        is_traced = old.evidence.level == "traced"
        if marker.state == "fixed":
            if not marker.is_cause_removed:
                return "fixed"
            return "open" if presence == "intact" and is_traced else "closed"
        if presence == "absent":
            return "closed"
        if is_traced and (marker.is_refuted or (not is_reported and self._is_claim_refuted(old))):
            return "refuted"
        if previous.is_same_tree:
            return "open"
        # A finder can miss a bug, whereas an analyzer reports a secret on every push.
        has_verifier_proof = _has_verifier_proof(marker)
        can_be_missed = (is_traced and old.evidence.kind != "secret") or has_verifier_proof
        if can_be_missed and presence != "rewritten":
            is_skipped = self._get_file_status(old) == "skipped"
            if is_reported or not (previous.has_related_change or is_skipped):
                return "open"
        if presence == "intact" and has_verifier_proof:
            return "open"
        if self._get_file_status(old) == "failed":
            return "unchecked"
        if presence == "rewritten" and not is_reported and self._is_in_scope(previous):
            return "closed"
        return "undetermined"

    def _is_claim_refuted(self, old: Finding) -> bool:
        """Return whether this review dismissed a candidate with the claim of `old`."""
        return any(
            candidate.evidence.level in ("refuted", "intended", "pre-existing")
            and is_probable_duplicate(old, candidate)
            for candidate in self.review.dropped
        )

    def _is_in_scope(self, previous: PreviousFinding) -> bool:
        """Return whether this job reported `previous`, or could with its lenses and files."""
        old = previous.located.finding
        if previous.marker.job == self.request.job:
            return True
        if self._get_file_status(old) == "skipped":
            return False
        needs_model = old.evidence.level != "reproduced" and old.evidence.kind != "secret"
        if needs_model and not self.request.model:
            return False
        return any(lens.name in old.lenses for lens in self.request.lenses)

    def _get_file_status(self, finding: Finding) -> str | None:
        return next((file.status for file in self.review.files if file.path == finding.path), None)

    async def _is_distinct_bug(self, previous: PreviousFinding, new: Finding) -> bool:
        """Return whether `new`, on the lines of `previous`, must be reported separately."""
        old = previous.located.finding
        if is_probable_duplicate(old, new) or is_test_gap(old):
            return False
        # A finding that is dismissed or has stronger evidence replaces its match. That must not
        # hide a more severe finding from `--fail-on`.
        is_dismissed = previous.thread and previous.thread.dismissed_by
        is_stronger = (old.evidence.level, new.evidence.level) == ("reproduced", "traced")
        is_less_severe = SEVERITIES.index(old.severity) > SEVERITIES.index(new.severity)
        if is_less_severe and (is_dismissed or is_stronger):
            return True
        if not old.evidence.repro or new.evidence.level != "reproduced":
            return False
        if await self._run_proof(self.head, old) == "passes":
            return True
        return await self._run_proof_with_fix(old, new) in ("fails", "fails-differently")

    async def _find_finding_with_same_cause(
        self, old: Finding, current: Sequence[Finding]
    ) -> Finding | None:
        """Return the finding in `current` whose tested fix also fixes `old`.

        Such a finding is typical after a push with an incomplete fix.
        """
        for new in current:
            if new.path == old.path and await self._run_proof_with_fix(old, new) == "passes":
                return new
        return None

    async def _run_proof_with_fix(self, old: Finding, new: Finding) -> RerunStatus:
        """Run the proof of `old` on head with the tested fix of `new` applied."""
        if new.fix and new.fix.tested and not is_test_gap(new):
            with suppress(EditError):
                fixed_commit = await asyncio.to_thread(
                    apply_edits, self.workspace.repository, self.head, new.fix.edits
                )
                return await self._run_proof(fixed_commit, old)
        return "unknown"

    async def _run_proof(self, commit: Commit, finding: Finding) -> RerunStatus:
        return await recheck_evidence(self.workspace, commit, finding.evidence, base=self.base)


def _has_verifier_proof(marker: FindingMarker) -> bool:
    """Return whether a repro or workload that a verifier wrote proved the finding of `marker`.

    Analyzers report a broken test or a test gap again on every push, but a model can miss a bug.
    """
    evidence = marker.finding.evidence
    if evidence.level != "reproduced" or evidence.kind == "test-gap":
        return False
    has_files = evidence.repro and evidence.repro.files
    return bool(has_files or evidence.workload or marker.is_proof_omitted)


def _sort_by_rank(tracked_findings: Sequence[TrackedFinding]) -> list[TrackedFinding]:
    ranked_findings = rank_findings(tracked.finding for tracked in tracked_findings)
    ranks = {id(finding): rank for rank, finding in enumerate(ranked_findings)}
    return sorted(tracked_findings, key=lambda tracked: ranks[id(tracked.finding)])


def _update_evidence(finding: Finding, **fields: str) -> Finding:
    evidence = finding.evidence.model_copy(update=fields)
    return finding.model_copy(update={"evidence": evidence})
