"""Post a run's review on its pull request. Posting is idempotent: a repeat adds no comment."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial

from reviewgraph.engine.budget import LocalBudget
from reviewgraph.engine.event_loop import run_coroutine
from reviewgraph.engine.journal import Journal
from reviewgraph.engine.node import RunContext
from reviewgraph.engine.records import Run
from reviewgraph.errors import ReviewgraphError
from reviewgraph.git.repository import Repository
from reviewgraph.hosting.anchors import find_anchor, iter_local_hunks
from reviewgraph.hosting.comments import format_summary
from reviewgraph.hosting.github.address import find_token, format_token_hint
from reviewgraph.hosting.github.client import ForbiddenError, GitHubClient, GitHubError
from reviewgraph.hosting.github.discussion import Discussion
from reviewgraph.hosting.github.pull_requests import (
    fetch_missing_commits,
    read_hunks,
    read_pull_request,
)
from reviewgraph.hosting.inline_review import CommentDraft, post_inline_review, sync_thread
from reviewgraph.hosting.markers import FindingMarker, SummaryMarker
from reviewgraph.hosting.pairing import pair_findings
from reviewgraph.hosting.previous_findings import (
    PreviousFinding,
    ProofStore,
    collect_marker_commits,
    load_previous_findings,
    remove_duplicates,
)
from reviewgraph.hosting.reconcile import Reconciler, TrackedFinding
from reviewgraph.hosting.records import ReviewThread
from reviewgraph.hosting.request import PostedReviewRequest
from reviewgraph.hosting.summary_comment import (
    SummaryComments,
    read_summary_comments,
    write_summary,
)
from reviewgraph.hosting.tracking import FindingLocator, LocatedFinding, build_finding_marker
from reviewgraph.records import Commit
from reviewgraph.report.model import Report
from reviewgraph.review.context import ChangeContext
from reviewgraph.review.records import Finding, Review
from reviewgraph.workspace.workspace import open_workspace

MAX_ATTEMPTS = 6
NO_GRAPHQL_NOTE = (
    "GitHub's GraphQL API is unavailable, so thread resolution was neither read nor updated."
)


class ConflictError(GitHubError):
    """Another run changed the pull request's comments after this run read them."""

    def __init__(self) -> None:
        super().__init__("Other runs keep changing the pull request's comments.")


def publish_review(
    repository: Repository, journal: Journal, run: Run, on_progress: Callable[[str], None]
) -> Run:
    """Post the review of `run`, and return the run as it is saved in `journal`.

    If posting fails, the run is saved as incomplete, so that `resume` posts it again.
    """
    if run.result is None or run.status not in ("complete", "incomplete"):
        return run
    # The run remains resumable if this process is killed while it posts.
    journal.save_run(run.model_copy(update={"status": "interrupted"}))
    request = PostedReviewRequest.model_validate(run.input)
    server = request.post_to.server
    publisher = Publisher(repository, journal, run, request, Review.model_validate(run.result))
    try:
        if not (token := find_token(server)):
            raise GitHubError(f"Posting needs a token. {format_token_hint(server)}")
        with GitHubClient(server, token, on_progress) as client:
            on_progress(publisher.post_review(client))
    except Exception as error:  # The caller must receive the review after any error.
        failure = _format_posting_error(error)
        failures = (failure, *publisher.review.failures)
        publisher.review = publisher.review.model_copy(
            update={"status": "incomplete", "failures": failures}
        )
        on_progress(failure)
    updated_run = publisher.build_updated_run()
    journal.save_run(updated_run)
    return updated_run


@dataclass
class Publisher:
    """Posts one run's review. Reconciliation with previous findings replaces `review`."""

    repository: Repository
    journal: Journal
    run: Run
    request: PostedReviewRequest
    review: Review

    @cached_property
    def context(self) -> ChangeContext:
        return ChangeContext(self.repository, self.review.change)

    def build_updated_run(self) -> Run:
        """Return `run` with the current `review` as its result."""
        result = self.review.model_dump(mode="json")
        return self.run.model_copy(update={"status": self.review.status, "result": result})

    def post_review(self, client: GitHubClient) -> str:
        """Post the review, and return a message that describes the result.

        GitHub has no conditional write. An attempt is idempotent, and is repeated after a conflict.
        """
        for attempt in range(MAX_ATTEMPTS - 1):
            with suppress(ConflictError):
                return self._attempt_post(client, is_first_attempt=attempt == 0)
        return self._attempt_post(client, is_first_attempt=False)

    def _attempt_post(self, client: GitHubClient, *, is_first_attempt: bool) -> str:
        address, job_key, head = self.request.post_to, self.request.job, self.review.change.head
        discussion, proof_store = Discussion(client, address), ProofStore(self.journal, address)
        threads = discussion.list_threads()
        summary_comments = read_summary_comments(discussion, job_key)
        marker_commits = collect_marker_commits(threads, summary_comments)
        fetch_missing_commits(self.repository, client, address, marker_commits)
        previous_findings, duplicate_threads = remove_duplicates(
            load_previous_findings(self.context, proof_store, threads, summary_comments)
        )
        self.review, tracked_findings = run_coroutine(self._reconcile_findings(previous_findings))
        if self.request.read_only:
            return f"Applied the earlier findings and dismissals of {address}. Nothing was posted."

        latest_head = read_pull_request(client, address).head_commit
        latest_summary = read_summary_comments(discussion, job_key).job_summary
        if latest_summary and self._is_review_superseded(latest_summary, latest_head):
            return "A newer push or base has been reviewed already, so nothing was posted."
        # Rerunning proofs can take minutes. A new attempt avoids a duplicate notification.
        if is_first_attempt and discussion.list_threads() != threads:
            raise ConflictError
        is_latest_head = latest_head == head
        notes = [NO_GRAPHQL_NOTE] if threads and not discussion.has_graphql else []
        if not is_latest_head:
            notes.append(
                f"The pull request has a newer head, {latest_head[:7]}, which is not reviewed."
            )

        for tracked in tracked_findings:
            if tracked.status == "open" and tracked.finding.evidence.level == "reproduced":
                proof_store.save_proof(tracked.finding, head)
        drafts = self._build_drafts(client, tracked_findings, is_latest_head=is_latest_head)
        new_threads, rejection_note = post_inline_review(discussion, head, drafts)
        if rejection_note:
            notes.append(rejection_note)
        self._delete_concurrent_duplicates(discussion, threads, new_threads)

        if is_latest_head:  # A thread always shows the status on the latest head.
            for tracked in tracked_findings:
                if (thread := tracked.thread) and thread.is_editable:
                    sync_thread(discussion, thread, tracked.status, self._build_marker(tracked))
        for thread in duplicate_threads:
            if thread.is_editable and not (thread.has_replies or thread.dismissed_by):
                discussion.delete_thread(thread)

        tracked_findings = [_attach_thread(tracked, new_threads) for tracked in tracked_findings]
        self._post_summary(discussion, summary_comments, tracked_findings, notes)
        new_count = sum(
            tracked.thread.marker.run == self.run.id
            for tracked in tracked_findings
            if tracked.thread
        )
        return "\n".join([*notes, f"Posted on {address}: {new_count} new inline, and the summary."])

    async def _reconcile_findings(
        self, previous_findings: list[PreviousFinding]
    ) -> tuple[Review, list[TrackedFinding]]:
        budget = LocalBudget(self.run.settings, self.journal.sum_usage(self.run.id))
        run_context = RunContext(
            self.run, self.repository.root, self.journal, budget, lambda _: None
        )
        try:
            workspace = await run_context.get_resource(open_workspace)
            reconciler = Reconciler(workspace, self.request, Review.model_validate(self.run.result))
            return await reconciler.reconcile_findings(previous_findings)
        finally:
            await run_context.close()

    def _is_review_superseded(self, summary: SummaryMarker, latest_head: Commit) -> bool:
        """Return whether `summary` describes a later state of the pull request than this run."""
        change, is_later_run = self.review.change, summary.started > self.run.created
        if summary.commit == change.head:
            return is_later_run and summary.base not in ("", change.base)
        return latest_head != change.head and (is_later_run or summary.commit == latest_head)

    def _build_drafts(
        self,
        client: GitHubClient,
        tracked_findings: Sequence[TrackedFinding],
        *,
        is_latest_head: bool,
    ) -> list[CommentDraft]:
        """Return drafts for the unposted findings among the top `max_inline` that can be inline."""
        open_findings = [tracked for tracked in tracked_findings if tracked.status == "open"]
        unposted_findings = [tracked.finding for tracked in open_findings if not tracked.thread]
        if not unposted_findings:
            return []
        files = self.context.files.values()
        head_paths = {file.old_path: file.path for file in files}
        head_paths |= {file.path: file.path for file in files}
        paths = {head_paths.get(finding.path, "") for finding in unposted_findings}
        hunks = read_hunks(client, self.request.post_to, paths) if is_latest_head else None
        if hunks is None:
            hunks = list(iter_local_hunks(files))
        candidates = []
        for tracked in open_findings:
            anchor = find_anchor(tracked.finding, head_paths.get(tracked.finding.path, ""), hunks)
            if anchor or tracked.thread:
                candidates.append((tracked, anchor))
        return [
            CommentDraft(self._build_marker(tracked), anchor)
            for tracked, anchor in candidates[: self.run.settings.max_inline]
            if anchor and not tracked.thread
        ]

    def _delete_concurrent_duplicates(
        self,
        discussion: Discussion,
        old_threads: Sequence[ReviewThread],
        new_threads: dict[Finding, ReviewThread],
    ) -> None:
        """Delete the `new_threads` whose findings a concurrent run posted first.

        Raise `ConflictError` if there are any, so that the next attempt uses that run's threads.
        """
        if not new_threads:
            return
        created = list(new_threads.values())
        seen_ids = {thread.comment_id for thread in (*old_threads, *created)}
        concurrent = [
            thread for thread in discussion.list_threads() if thread.comment_id not in seen_ids
        ]
        locator = FindingLocator(self.context)
        concurrent_findings = [
            locator.locate_finding(thread.marker, is_inline=True).finding for thread in concurrent
        ]
        pairs = pair_findings(concurrent_findings, list(new_threads))
        duplicates = [
            created[created_index]
            for concurrent_index, created_index in pairs.items()
            if concurrent[concurrent_index].comment_id < created[created_index].comment_id
        ]
        for thread in duplicates:
            discussion.delete_thread(thread)
        if duplicates:
            raise ConflictError

    def _build_marker(self, tracked: TrackedFinding) -> FindingMarker:
        """Return the marker that stores the current state of `tracked` for the next run."""
        if not tracked.previous or tracked.status == "open":
            job_key = self.request.job
            return build_finding_marker(self.context, tracked.finding, job_key, self.run.id)
        marker, change = tracked.previous.marker, self.review.change
        if tracked.status in ("fixed", "closed"):
            location = {"finding": tracked.finding, "commit": change.head, "base": change.base}
            state = {"state": "fixed", "is_cause_removed": tracked.status == "closed"}
            return marker.model_copy(update=location | state)
        if tracked.status == "refuted":
            return marker.model_copy(update={"is_refuted": True})
        return marker

    def _post_summary(
        self,
        discussion: Discussion,
        existing: SummaryComments,
        tracked_findings: Sequence[TrackedFinding],
        notes: Sequence[str],
    ) -> None:
        """Write the job's summary. Raise `ConflictError` if it has changed since `existing`."""
        if read_summary_comments(discussion, self.request.job).job_summary != existing.job_summary:
            raise ConflictError
        summary = SummaryMarker(
            commit=self.review.change.head,
            base=self.review.change.base,
            started=self.run.created,
            job=self.request.job,
            finding_markers=tuple(
                self._build_marker(tracked) for tracked in tracked_findings if not tracked.thread
            ),
            open_threads=tuple(
                tracked.thread.comment_id
                for tracked in tracked_findings
                if tracked.thread and tracked.status == "open"
            ),
        )
        report = Report(self.build_updated_run(), self.journal, self.repository)
        lens_names = [lens.name for lens in self.request.lenses]
        render_text = partial(
            format_summary, report, self.review, lens_names, tracked_findings, notes
        )
        if not write_summary(discussion, existing, summary, render_text):
            raise ConflictError


def _format_posting_error(error: Exception) -> str:
    cause = str(error) if isinstance(error, ReviewgraphError) else f"{error!r}."
    message = f"The review is not fully posted. {cause}"
    if isinstance(error, ForbiddenError):
        message += " The token needs write access to pull requests (`pull-requests: write`)."
    return message


def _attach_thread(
    tracked: TrackedFinding, new_threads: dict[Finding, ReviewThread]
) -> TrackedFinding:
    """Return `tracked` with the thread that `new_threads` maps its finding to, if any."""
    if not (thread := new_threads.get(tracked.finding)):
        return tracked
    located = LocatedFinding(tracked.finding, "intact")
    return replace(tracked, previous=PreviousFinding(thread.marker, located, thread))
