"""Read and write a job's summary comment, and the overflow comments that extend its marker."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from reviewgraph.hosting.github.client import MAX_BODY_LENGTH, UnprocessableError
from reviewgraph.hosting.github.discussion import Discussion
from reviewgraph.hosting.markers import (
    MAX_MARKER_LENGTH,
    FindingMarker,
    OverflowMarker,
    SummaryMarker,
    compact_marker,
    decode_marker,
    encode_marker,
)
from reviewgraph.text.formatting import format_count

OVERFLOW_TEXT = "reviewgraph stores {} of its summary here, to check on the next push."
OVERFLOW_MARGIN = 500
"""The number of characters of an overflow comment that are reserved for text besides findings."""


@dataclass(frozen=True)
class SummaryComments:
    """The markers of all jobs' summary and overflow comments, by comment id."""

    job_key: str
    """The key of the current job."""
    summaries: dict[int, SummaryMarker]
    overflows: dict[int, OverflowMarker]

    @property
    def job_summary_ids(self) -> list[int]:
        """The ids of the current job's summaries, oldest first, or else of those from 0.1.0."""
        return self._list_summary_ids(self.job_key) or self._list_summary_ids(None)

    @property
    def job_summary(self) -> SummaryMarker | None:
        """The marker of the current job's oldest summary."""
        return self.summaries[self.job_summary_ids[0]] if self.job_summary_ids else None

    @property
    def job_overflow_ids(self) -> list[int]:
        return sorted(key for key, marker in self.overflows.items() if marker.job == self.job_key)

    @property
    def job_comment_ids(self) -> set[int]:
        return {*self.job_summary_ids, *self.job_overflow_ids}

    def iter_finding_markers(self) -> Iterator[tuple[FindingMarker, bool]]:
        """Yield every stored finding, and whether a comment of the current job stores it."""
        job_comment_ids = self.job_comment_ids
        for comment_id, marker in sorted((self.summaries | self.overflows).items()):
            for finding_marker in marker.finding_markers:
                yield finding_marker, comment_id in job_comment_ids

    def _list_summary_ids(self, job_key: str | None) -> list[int]:
        return sorted(key for key, marker in self.summaries.items() if marker.job == job_key)


def read_summary_comments(discussion: Discussion, job_key: str) -> SummaryComments:
    """Return the summary and overflow comments that the authenticated account posted."""
    summaries, overflows = {}, {}
    for comment in discussion.iter_comments():
        summary = decode_marker(SummaryMarker, comment.body)
        overflow = decode_marker(OverflowMarker, comment.body)
        if summary and discussion.is_authenticated_user(comment.author):
            summaries[comment.id] = summary
        elif overflow and discussion.is_authenticated_user(comment.author):
            overflows[comment.id] = overflow
    return SummaryComments(job_key, summaries, overflows)


def write_summary(
    discussion: Discussion,
    existing: SummaryComments,
    summary: SummaryMarker,
    render_text: Callable[[int], str],
) -> bool:
    """Create or update the job's summary comment. `render_text` takes the text's maximum size.

    If a concurrent run created the job's summary first, delete the new comments and return False.
    """
    try:
        written_ids = _write_comments(discussion, existing, summary, render_text, MAX_BODY_LENGTH)
    except UnprocessableError:  # The server may have a lower limit on the body's length.
        existing = read_summary_comments(discussion, existing.job_key)
        reduced_length = MAX_BODY_LENGTH // 4
        written_ids = _write_comments(discussion, existing, summary, render_text, reduced_length)
    is_first = True
    if not existing.job_summary:
        summary_ids = read_summary_comments(discussion, existing.job_key).job_summary_ids
        is_first = written_ids.issuperset(summary_ids[:1])
    existing_ids = existing.job_comment_ids
    obsolete_ids = existing_ids - written_ids if is_first else written_ids - existing_ids
    for comment_id in obsolete_ids:
        discussion.delete_comment(comment_id)
    return is_first


def _write_comments(
    discussion: Discussion,
    existing: SummaryComments,
    summary: SummaryMarker,
    render_text: Callable[[int], str],
    max_length: int,
) -> set[int]:
    """Write the summary and overflow comments within `max_length`, and return their ids."""
    max_overflow_length = max_length - OVERFLOW_MARGIN
    max_finding_length = min(MAX_MARKER_LENGTH, max_overflow_length - OVERFLOW_MARGIN)
    pending = tuple(compact_marker(item, max_finding_length) for item in summary.finding_markers)
    summary = _fill_marker(summary, pending, max_length // 3)
    pending = pending[len(summary.finding_markers) :]
    overflow_bodies = []
    while pending:
        overflow = OverflowMarker(job=existing.job_key, finding_markers=())
        overflow = _fill_marker(overflow, pending, max_overflow_length, min_count=1)
        pending = pending[len(overflow.finding_markers) :]
        text = OVERFLOW_TEXT.format(format_count(len(overflow.finding_markers), "more finding"))
        overflow_bodies.append(f"{encode_marker(overflow)}\n\n{text}")
    prefix = f"{encode_marker(summary)}\n\n"
    summary_body = prefix + render_text(max_length - len(prefix))
    comment_ids = {_write_comment(discussion, existing.job_summary_ids, summary_body)}
    for index, body in enumerate(overflow_bodies):
        comment_ids.add(_write_comment(discussion, existing.job_overflow_ids[index:], body))
    return comment_ids


def _fill_marker[M: (SummaryMarker, OverflowMarker)](
    marker: M, finding_markers: tuple[FindingMarker, ...], max_length: int, min_count: int = 0
) -> M:
    """Return `marker` with the longest prefix of `finding_markers` that fits in `max_length`."""

    def build_prefix_marker(finding_count: int) -> M:
        return marker.model_copy(update={"finding_markers": finding_markers[:finding_count]})

    def compute_encoded_length(finding_count: int) -> int:
        return len(encode_marker(build_prefix_marker(finding_count)))

    max_count = bisect_right(
        range(1, len(finding_markers) + 1), max_length, key=compute_encoded_length
    )
    return build_prefix_marker(max(max_count, min_count))


def _write_comment(discussion: Discussion, reusable_ids: Sequence[int], body: str) -> int:
    """Update the first comment of `reusable_ids`, or else create a comment. Return its id."""
    if not reusable_ids:
        return discussion.create_comment(body)
    discussion.update_comment(reusable_ids[0], body)
    return reusable_ids[0]
