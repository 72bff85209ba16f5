"""Choose the diff lines that an inline comment is attached to.

GitHub rejects an entire review if one of its comments is outside the hunks of the diff.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from reviewgraph.git.diff import FileDiff
from reviewgraph.hosting.records import DiffRange
from reviewgraph.review.records import Finding


class CommentAnchor(NamedTuple):
    """The position of a finding's inline comment."""

    diff_range: DiffRange
    can_suggest: bool
    """`diff_range` is exactly the range that the finding's suggestion replaces."""


def iter_local_hunks(files: Iterable[FileDiff]) -> Iterator[DiffRange]:
    """Yield the line ranges of both sides of every hunk in the local diff `files`."""
    for file in files:
        for hunk in file.hunks:
            if base_lines := [line.old for line in hunk.lines if line.old]:
                yield DiffRange(file.path, "base", base_lines[0], base_lines[-1])
            if head_lines := [line.new for line in hunk.lines if line.new]:
                yield DiffRange(file.path, "head", head_lines[0], head_lines[-1])


def find_anchor(
    finding: Finding, head_path: str, hunks: Iterable[DiffRange]
) -> CommentAnchor | None:
    """Return the anchor of `finding` within `hunks`, or None if no hunk contains its lines.

    `head_path` is the path of the finding's file on head, which differs after a rename.
    """
    file_hunks = [hunk for hunk in hunks if hunk.path == head_path]
    if finding.fix and finding.fix.tested and (suggestion := finding.fix.suggestion):
        replaced_range = DiffRange(head_path, "head", suggestion.start_line, suggestion.end_line)
        if replaced_range in _intersect_hunks(replaced_range, file_hunks):
            return CommentAnchor(replaced_range, can_suggest=True)
    finding_range = DiffRange(head_path, finding.side, finding.start_line, finding.end_line)
    intersections = _intersect_hunks(finding_range, file_hunks)
    return CommentAnchor(intersections[0], can_suggest=False) if intersections else None


def _intersect_hunks(diff_range: DiffRange, hunks: list[DiffRange]) -> list[DiffRange]:
    """Return the non-empty intersections of `diff_range` with the `hunks` on its side."""
    intersections = (
        diff_range._replace(
            start_line=max(diff_range.start_line, hunk.start_line),
            end_line=min(diff_range.end_line, hunk.end_line),
        )
        for hunk in hunks
        if hunk.side == diff_range.side
    )
    return [overlap for overlap in intersections if overlap.start_line <= overlap.end_line]
