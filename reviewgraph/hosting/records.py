"""The host-independent records that hosting/github accepts and returns."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from reviewgraph.hosting.markers import FindingMarker
from reviewgraph.records import Commit


@dataclass(frozen=True)
class PullRequestMetadata:
    """The host's description of a pull request."""

    number: int
    title: str
    body: str
    is_open: bool
    is_fork: bool
    """The head is in another repository, or in one that has been deleted."""
    head_commit: Commit
    head_branch: str
    base_commit: Commit
    base_branch: str
    project: str
    """The current `owner/repo` of the base repository. Empty if the host omits it."""
    clone_url: str
    """The URL of the base repository. Empty if the host omits it."""


class DiffRange(NamedTuple):
    """An inclusive range of lines on one side of one file's diff."""

    path: str
    side: Literal["head", "base"]
    start_line: int
    end_line: int


class InlineComment(NamedTuple):
    """A comment to post on a range of the diff."""

    diff_range: DiffRange
    body: str


class ConversationComment(NamedTuple):
    """An existing comment on the pull request that is not attached to the diff."""

    id: int
    author: str
    body: str


@dataclass(frozen=True)
class ReviewThread:
    """An inline comment that reviewgraph posted, and the state of its thread."""

    comment_id: int
    url: str
    body: str
    marker: FindingMarker
    thread_id: str
    """The id with which to resolve the thread. Empty if the host cannot resolve threads."""
    is_resolved: bool
    dismissed_by: str
    """The login of the maintainer who dismissed the finding. Empty if none did."""
    has_replies: bool
    is_editable: bool
    """False if another account posted the comment. Such a comment is read but never changed."""
