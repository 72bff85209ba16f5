"""Post a review with inline comments, and update the threads of previous reviews."""

from collections.abc import Sequence
from typing import NamedTuple

from reviewgraph.hosting.anchors import CommentAnchor
from reviewgraph.hosting.comments import (
    format_closed_comment,
    format_new_comment,
    format_reopened_comment,
    format_review_body,
    replace_marker,
)
from reviewgraph.hosting.github.client import UnprocessableError
from reviewgraph.hosting.github.discussion import Discussion, PendingReviewError
from reviewgraph.hosting.markers import FindingMarker, compact_marker
from reviewgraph.hosting.reconcile import FindingStatus
from reviewgraph.hosting.records import InlineComment, ReviewThread
from reviewgraph.records import Commit
from reviewgraph.review.records import Finding

MAX_REJECTION_RETRIES = 10


class CommentDraft(NamedTuple):
    """A finding to post as an inline comment."""

    marker: FindingMarker
    """Contains the complete finding, before `compact_marker`."""
    anchor: CommentAnchor


def post_inline_review(
    discussion: Discussion, head: Commit, drafts: Sequence[CommentDraft]
) -> tuple[dict[Finding, ReviewThread], str]:
    """Post `drafts` as one review of `head`.

    Return the created threads by finding, and a note with the reason if a draft was not posted.
    """
    findings = {compact_marker(draft.marker): draft.marker.finding for draft in drafts}
    comments = [
        InlineComment(anchor.diff_range, format_new_comment(marker, can_suggest=anchor.can_suggest))
        for marker, anchor in drafts
    ]

    def find_created_threads() -> dict[Finding, ReviewThread]:
        threads = discussion.list_threads()
        return {findings[thread.marker]: thread for thread in threads if thread.marker in findings}

    # GitHub does not report which comment it rejects, and a rejected review has no effect.
    # So every retry omits a different comment.
    subsets = [comments[:index] + comments[index + 1 :] for index in range(len(comments))]
    note = ""
    for subset in filter(None, [comments, *subsets[:MAX_REJECTION_RETRIES]]):
        body = format_review_body(len(subset), head)
        try:
            discussion.create_review(head, body, subset, find_created_threads)
        except PendingReviewError as error:
            return {}, str(error)
        except UnprocessableError as error:
            note = f"An inline comment was rejected, so its finding is in the summary. {error}"
        else:
            return find_created_threads(), note
    return {}, note


def sync_thread(
    discussion: Discussion, thread: ReviewThread, status: FindingStatus, marker: FindingMarker
) -> None:
    """Update `thread` to show the current `status` and `marker` of its finding, if they changed.

    The comment is edited instead of replied to, because an edit is idempotent.
    """
    old_marker = thread.marker
    # The order of requests ensures that a thread resolved here is never read as a dismissal.
    if status in ("fixed", "closed"):
        if old_marker.state == "open":
            discussion.update_thread(thread, format_closed_comment(thread, marker, status))
        if old_marker.state == "open" or old_marker.commit == marker.commit:
            discussion.set_thread_resolved(thread, True)
    elif status == "open" and old_marker.state == "fixed":
        is_reopened = discussion.set_thread_resolved(thread, False)
        marker = marker.model_copy(update={"left_resolved": not is_reopened})
        discussion.update_thread(thread, format_reopened_comment(marker))
    elif old_marker.is_refuted != marker.is_refuted or (
        status == "open" and old_marker.finding.path != marker.finding.path
    ):
        # After a rename, the stored repro may import a path that no longer exists.
        marker = marker.model_copy(update={"left_resolved": old_marker.left_resolved})
        discussion.update_thread(thread, replace_marker(thread, marker))
