"""Load the findings that previous runs posted, and locate them in the current change."""

from collections.abc import Sequence
from dataclasses import dataclass

from reviewgraph.engine.journal import Journal
from reviewgraph.hosting.github.address import PullRequestAddress
from reviewgraph.hosting.markers import FindingMarker, sanitize_text_field
from reviewgraph.hosting.pairing import is_verbatim_repeat
from reviewgraph.hosting.records import ReviewThread
from reviewgraph.hosting.related_changes import RelatedChangeDetector
from reviewgraph.hosting.summary_comment import SummaryComments
from reviewgraph.hosting.tracking import FindingLocator, LocatedFinding
from reviewgraph.records import Commit, compute_digest
from reviewgraph.review.context import ChangeContext
from reviewgraph.review.records import Evidence, Finding
from reviewgraph.review.similarity import has_overlap


@dataclass(frozen=True)
class PreviousFinding:
    """A finding that a previous run posted, inline or in a summary comment."""

    marker: FindingMarker
    located: LocatedFinding
    thread: ReviewThread | None = None
    is_in_other_summary: bool = False
    """The finding has no thread, and the summary of another job lists it."""
    is_same_tree: bool = False
    """`marker.state` was determined on a commit with the same tree as head."""
    has_related_change: bool = False
    """Code that could contain the fix has changed since the finding was last open."""


@dataclass(frozen=True)
class ProofStore:
    """Stores posted proofs in the journal, because a marker omits a large or secret proof."""

    journal: Journal
    address: PullRequestAddress

    def save_proof(self, finding: Finding, commit: Commit) -> None:
        proof = finding.evidence.model_dump(mode="json", exclude={"trials"})
        self.journal.write_cache(self._compute_key(finding, commit), proof)

    def restore_proof(self, marker: FindingMarker) -> FindingMarker:
        """Return `marker` with the stored proof, if it has none and the journal has one."""
        evidence = marker.finding.evidence
        proof = self.journal.read_cache(self._compute_key(marker.finding, marker.commit))
        if not proof or evidence.repro or evidence.workload or evidence.mutant:
            return marker
        finding = marker.finding.model_copy(update={"evidence": Evidence.model_validate(proof)})
        return marker.model_copy(update={"finding": finding})

    def _compute_key(self, finding: Finding, commit: Commit) -> str:
        # The key includes the title: two bugs on one line can swap fingerprints between pushes.
        title = sanitize_text_field(finding.title)
        return compute_digest("posted proof", str(self.address), finding.fingerprint, title, commit)


def collect_marker_commits(
    threads: Sequence[ReviewThread], summary_comments: SummaryComments
) -> set[Commit]:
    """Return the commits that the markers in `threads` and `summary_comments` refer to."""
    markers = [thread.marker for thread in threads]
    markers += [marker for marker, _ in summary_comments.iter_finding_markers()]
    commits = {commit for marker in markers for commit in (marker.commit, marker.base)}
    summaries = summary_comments.summaries.values()
    commits |= {summary.commit for summary in summaries if summary.open_threads}
    return commits - {""}


def load_previous_findings(
    context: ChangeContext,
    proof_store: ProofStore,
    threads: Sequence[ReviewThread],
    summary_comments: SummaryComments,
) -> list[PreviousFinding]:
    """Return the findings of `threads` and `summary_comments`, located in `context`."""
    repository, summaries = context.repository, summary_comments.summaries.values()
    locator, detector = FindingLocator(context), RelatedChangeDetector(context)
    head_tree = repository.get_tree_id(context.change.head)
    same_tree_commits = {
        commit
        for commit in collect_marker_commits(threads, summary_comments)
        if repository.has_commit(commit) and repository.get_tree_id(commit) == head_tree
    }
    ids_open_on_same_tree = {
        comment_id
        for summary in summaries
        if summary.commit in same_tree_commits
        for comment_id in summary.open_threads
    }
    last_open_commits = {
        comment_id: summary.commit
        for summary in sorted(summaries, key=lambda summary: summary.started)
        for comment_id in summary.open_threads
    }

    def load_finding(
        marker: FindingMarker, thread: ReviewThread | None, *, is_in_other_summary: bool = False
    ) -> PreviousFinding:
        marker = proof_store.restore_proof(marker)
        located = locator.locate_finding(marker, is_inline=thread is not None)
        last_open_commit, is_same_tree = marker.commit, marker.commit in same_tree_commits
        if thread:
            last_open_commit = last_open_commits.get(thread.comment_id, marker.commit)
            is_same_tree = is_same_tree or thread.comment_id in ids_open_on_same_tree
        return PreviousFinding(
            marker=marker,
            located=located,
            thread=thread,
            is_in_other_summary=is_in_other_summary,
            is_same_tree=is_same_tree,
            has_related_change=located.presence in ("intact", "outside")
            and detector.has_related_change(last_open_commit, located.finding),
        )

    return [
        *(load_finding(thread.marker, thread) for thread in threads),
        *(
            load_finding(marker, None, is_in_other_summary=not is_current_job)
            for marker, is_current_job in summary_comments.iter_finding_markers()
        ),
    ]


def remove_duplicates(
    previous_findings: Sequence[PreviousFinding],
) -> tuple[list[PreviousFinding], list[ReviewThread]]:
    """Return the unique `previous_findings`, and the threads that duplicate another thread."""

    def get_priority(previous: PreviousFinding) -> tuple[bool, ...]:
        if thread := previous.thread:
            is_closed = previous.marker.state == "fixed"
            return False, not thread.dismissed_by, is_closed, not thread.has_replies
        return True, previous.is_in_other_summary

    def is_duplicate(retained: PreviousFinding, other: PreviousFinding) -> bool:
        if other.is_in_other_summary:  # That summary still lists it, so an overlap suffices.
            return has_overlap(retained.located.finding, other.located.finding)
        if retained.marker.commit == other.marker.commit:
            return is_verbatim_repeat(retained.marker.finding, other.marker.finding)
        return is_verbatim_repeat(retained.located.finding, other.located.finding)

    unique_findings: list[PreviousFinding] = []
    duplicate_threads = []
    for previous in sorted(previous_findings, key=get_priority):
        if not any(is_duplicate(retained, previous) for retained in unique_findings):
            unique_findings.append(previous)
        elif previous.thread:
            duplicate_threads.append(previous.thread)
    return unique_findings, duplicate_threads
