"""Read and write the comments, reviews and review threads of a pull request."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from reviewgraph.hosting.github.address import PullRequestAddress
from reviewgraph.hosting.github.client import (
    ForbiddenError,
    GitHubClient,
    GitHubError,
    UnprocessableError,
)
from reviewgraph.hosting.markers import FindingMarker, decode_marker
from reviewgraph.hosting.records import ConversationComment, InlineComment, ReviewThread
from reviewgraph.records import Commit

ACTIONS_BOT_LOGIN = "github-actions[bot]"
THREADS_QUERY = """
query($owner: String!, $name: String!, $number: Int!, $after: String) {
  viewer { login }
  repository(owner: $owner, name: $name) {
    pullRequest(number: $number) {
      reviewThreads(first: 100, after: $after) {
        pageInfo { hasNextPage endCursor }
        nodes { id isResolved resolvedBy { login } comments(first: 1) { nodes { id } } }
      }
    }
  }
}
"""


class PendingReviewError(GitHubError):
    """The authenticated user has an unsubmitted review, so GitHub refuses to create another."""

    def __init__(self) -> None:
        super().__init__(
            "The token's owner has a pending review here, which blocks inline comments. "
            "Submit or discard it, then run again."
        )


class Discussion:
    """The comments and review threads of one pull request.

    The constructor reads the authenticated user's login and which threads are resolved.
    """

    def __init__(self, client: GitHubClient, address: PullRequestAddress) -> None:
        self._client = client
        self._address = address
        self._conversation_path = f"{address.project_path}/issues/{address.number}/comments"
        self._is_maintainer = cache(self._has_write_access)
        self._is_login_assumed = False
        self.has_graphql = True
        try:
            self._login, self._thread_nodes = self._query_login_and_threads()
        except GitHubError:
            self.has_graphql = False
            self._login, self._thread_nodes = self._read_login(), {}

    def is_authenticated_user(self, login: str) -> bool:
        """Return whether the token belongs to `login`. Raise GitHubError if that is unknown."""
        # GraphQL may return an app's login without the suffix.
        if login in (self._login, f"{self._login}[bot]"):
            return True
        if self._is_login_assumed and login.endswith("[bot]"):
            raise GitHubError(
                f"Cannot determine without GraphQL whether the token belongs to {login}."
            )
        return False

    def iter_comments(self) -> Iterator[ConversationComment]:
        """Yield the conversation comments of all authors."""
        for comment in self._client.iter_items(self._conversation_path):
            body = comment.get("body") or ""
            yield ConversationComment(comment["id"], _get_author(comment), body)

    def create_comment(self, body: str) -> int:
        """Create a conversation comment and return its id. The first line must identify `body`."""
        first_line = body.partition("\n")[0]

        def find_created_comment() -> dict[str, int] | None:
            for comment in self.iter_comments():
                is_match = comment.body.startswith(first_line)
                if is_match and self.is_authenticated_user(comment.author):
                    return {"id": comment.id}
            return None

        path = self._conversation_path
        return int(self._client.create_resource(path, {"body": body}, find_created_comment)["id"])

    def update_comment(self, comment_id: int, body: str) -> None:
        self._client.update_resource(self._get_comment_path(comment_id), {"body": body})

    def delete_comment(self, comment_id: int) -> None:
        """Delete a duplicate conversation comment. Ignore errors, since the next run retries."""
        with suppress(GitHubError):
            self._client.delete_resource(self._get_comment_path(comment_id))

    def list_threads(self) -> list[ReviewThread]:
        """Return the threads that reviewgraph started, oldest first.

        Any user can paste a marker, so a comment counts only if its author is trusted.
        """
        comments = list(self._client.iter_items(f"{self._address.pull_request_path}/comments"))
        replied_ids = {comment.get("in_reply_to_id") for comment in comments}
        threads = []
        for comment in comments:
            marker = decode_marker(FindingMarker, comment.get("body") or "")
            author = _get_author(comment)
            if not marker or comment.get("in_reply_to_id") or not self._is_trusted_author(author):
                continue
            node = self._thread_nodes.get(comment.get("node_id"), {})
            threads.append(
                ReviewThread(
                    comment_id=comment["id"],
                    url=comment.get("html_url", ""),
                    body=comment["body"],
                    marker=marker,
                    thread_id=node.get("id", ""),
                    is_resolved=node.get("isResolved", False),
                    has_replies=comment["id"] in replied_ids,
                    is_editable=self.is_authenticated_user(author),
                    dismissed_by=self._find_dismissing_maintainer(comment, marker, node),
                )
            )
        return sorted(threads, key=lambda thread: thread.comment_id)

    def create_review(
        self,
        commit: Commit,
        body: str,
        comments: Sequence[InlineComment],
        find_created: Callable[[], object],
    ) -> None:
        """Submit a review of `commit` with `comments`. See `GitHubClient.create_resource`.

        Raise `UnprocessableError` if GitHub rejects the commit or any of the comments.
        """
        path = f"{self._address.pull_request_path}/reviews"
        review = {
            "commit_id": commit,
            "event": "COMMENT",
            "body": body,
            "comments": list(map(_serialize_comment, comments)),
        }
        try:
            self._client.create_resource(path, review, find_created)
        except UnprocessableError as error:
            if "pending review" in str(error).lower():  # GitHub has no error code for this case.
                raise PendingReviewError from error
            raise

    def update_thread(self, thread: ReviewThread, body: str) -> None:
        """Replace the body of the first comment of `thread`."""
        self._client.update_resource(self._get_thread_path(thread.comment_id), {"body": body})

    def delete_thread(self, thread: ReviewThread) -> None:
        """Delete the comment of a duplicate `thread`. Ignore errors, since the next run retries."""
        with suppress(GitHubError):
            self._client.delete_resource(self._get_thread_path(thread.comment_id))

    def set_thread_resolved(self, thread: ReviewThread, is_resolved: bool) -> bool:
        """Resolve or unresolve `thread`, and return whether it now has the requested state.

        GitHub requires the `contents: write` permission for this.
        """
        if not thread.thread_id:
            return False
        if thread.is_resolved == is_resolved:
            return True
        field = "resolveReviewThread" if is_resolved else "unresolveReviewThread"
        mutation = (
            f"mutation($id: ID!) {{ {field}(input: {{threadId: $id}}) {{ thread {{ id }} }} }}"
        )
        try:
            self._client.execute_graphql(mutation, id=thread.thread_id)
        except GitHubError:
            return False
        return True

    def _get_comment_path(self, comment_id: int) -> str:
        return f"{self._address.project_path}/issues/comments/{comment_id}"

    def _get_thread_path(self, comment_id: int) -> str:
        return f"{self._address.project_path}/pulls/comments/{comment_id}"

    def _find_dismissing_maintainer(self, comment: Any, marker: FindingMarker, node: Any) -> str:
        """Return the login of a maintainer who resolved or downvoted `comment`, or ""."""
        logins = []
        if node.get("isResolved") and marker.state == "open" and not marker.left_resolved:
            logins.append((node.get("resolvedBy") or {}).get("login"))
        if comment.get("reactions", {}).get("-1"):
            path = f"{self._get_thread_path(comment['id'])}/reactions"
            for reaction in self._client.iter_items(path, content="-1"):
                if reaction.get("content") == "-1":
                    logins.append(_get_author(reaction))
        # A pull request's author can resolve its threads without being a maintainer.
        return next((login for login in logins if login and self._is_maintainer(login)), "")

    def _has_write_access(self, login: str) -> bool:
        path = f"{self._address.project_path}/collaborators/{login}/permission"
        try:
            access = self._client.get_resource(path)
        except GitHubError as error:
            if error.status_code in (403, 404):
                return False
            raise
        return access.get("permission") in ("admin", "maintain", "write")

    def _is_trusted_author(self, login: str) -> bool:
        """Return whether `login` is the authenticated user, the Actions bot or a maintainer."""
        return (
            self.is_authenticated_user(login)
            or login == ACTIONS_BOT_LOGIN
            or bool(login and self._is_maintainer(login))
        )

    def _query_login_and_threads(self) -> tuple[str, dict[str, Any]]:
        """Return the authenticated login, and the thread nodes by first comment's node id."""
        owner, name = self._address.project.split("/")
        nodes, cursor = {}, None
        while True:
            data = self._client.execute_graphql(
                THREADS_QUERY, owner=owner, name=name, number=self._address.number, after=cursor
            )
            page = data["repository"]["pullRequest"]["reviewThreads"]
            for node in filter(None, page["nodes"]):
                for first_comment in filter(None, node["comments"]["nodes"]):
                    nodes[first_comment["id"]] = node
            if not page["pageInfo"]["hasNextPage"]:
                return data["viewer"]["login"], nodes
            cursor = page["pageInfo"]["endCursor"]

    def _read_login(self) -> str:
        """Return the authenticated login from the REST API. For an app, assume the Actions bot."""
        try:
            return str(self._client.get_resource("/user")["login"])
        except ForbiddenError:  # This endpoint refuses only the token of an app.
            self._is_login_assumed = True
            return ACTIONS_BOT_LOGIN


def _get_author(comment_or_reaction: Any) -> str:
    return str((comment_or_reaction.get("user") or {}).get("login", ""))


def _serialize_comment(comment: InlineComment) -> dict[str, str | int]:
    path, side, start_line, end_line = comment.diff_range
    github_side = "LEFT" if side == "base" else "RIGHT"
    fields: dict[str, str | int] = {"path": path, "line": end_line, "side": github_side}
    if start_line < end_line:
        fields |= {"start_line": start_line, "start_side": github_side}
    return fields | {"body": comment.body}
