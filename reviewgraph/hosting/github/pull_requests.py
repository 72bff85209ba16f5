"""Read a pull request and fetch its commits, or open a pull request for a branch."""

import re
import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

from reviewgraph.errors import UsageError
from reviewgraph.git.remote import RemoteError, fetch_refs, find_merge_base, push_refs
from reviewgraph.git.repository import Repository
from reviewgraph.hosting.github.address import (
    PullRequestAddress,
    detect_project,
    find_token,
    format_token_hint,
    parse_address,
)
from reviewgraph.hosting.github.client import MAX_BODY_LENGTH, GitHubClient, GitHubError
from reviewgraph.hosting.github.remotes import AuthenticatedRemote, read_remote_urls, select_remote
from reviewgraph.hosting.records import DiffRange, PullRequestMetadata
from reviewgraph.records import Commit, Record
from reviewgraph.review.records import Change
from reviewgraph.text.masking import make_excerpt, mask_secrets, replace_invalid_utf8

INITIAL_FETCH_DEPTH = 32
MAX_TITLE_LENGTH = 256
FULL_COMMIT_ID = re.compile(r"[0-9a-f]{40}(?:[0-9a-f]{24})?")
HUNK_HEADER = re.compile(r"^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@", re.MULTILINE)


class FetchedPullRequest(Record):
    """A pull request whose commits are in the local repository."""

    address: PullRequestAddress
    change: Change
    trusted_commit: Commit
    """The tip of the base branch, from which settings, lenses and guidelines are read."""
    is_fork: bool

    @property
    def setup_commit(self) -> Commit:
        """The commit to run `setup` on. It has network access, so it never runs a fork's files."""
        return self.trusted_commit if self.is_fork else self.change.head


def load_pull_request(
    repository: Repository,
    target: str,
    on_progress: Callable[[str], None],
    *,
    requires_token: bool,
    head: str | None = None,
    merge_group: tuple[Commit, Commit] | None = None,
) -> FetchedPullRequest:
    """Fetch the commits of the pull request `target` into `repository`, and return its change.

    If the review is to be posted, a token is required. If `head` is set, the pull request must be
    at that commit, which the user has approved to run. `merge_group` is the base and the head that
    a merge queue built for the pull request.
    """
    address = parse_address(target, list(read_remote_urls(repository, "upstream").values()))
    token = find_token(address.server)
    if requires_token and not token:
        raise UsageError(f"Posting needs a token. {format_token_hint(address.server)}")
    with GitHubClient(address.server, token, on_progress) as client:
        metadata = read_pull_request(client, address)
    if head and not (len(head) >= 7 and metadata.head_commit.startswith(head.strip().lower())):
        raise UsageError(
            f"{address} is at {metadata.head_commit}, not at {head}. "
            "Inspect the new head, then pass its commit id."
        )
    address, remote = _resolve_project(repository, client, address, metadata)
    base_tip, head_commit = _fetch_base_and_head(repository, remote, address.number, metadata)
    base_commit = base_tip
    if merge_group:
        fetch_refs(
            repository, remote.name_or_url, merge_group, remote.token, depth=INITIAL_FETCH_DEPTH
        )
        base_commit, head_commit = map(repository.resolve_commit, merge_group)
    change = Change(
        base=find_merge_base(
            repository, base_commit, head_commit, remote.name_or_url, remote.token
        ),
        head=head_commit,
        title=str(address),
        intent=replace_invalid_utf8(f"{metadata.title}\n\n{metadata.body}").strip(),
    )
    return FetchedPullRequest(
        address=address, change=change, trusted_commit=base_tip, is_fork=metadata.is_fork
    )


def read_pull_request(client: GitHubClient, address: PullRequestAddress) -> PullRequestMetadata:
    """Request the pull request at `address`. Raise `UsageError` if it is not accessible."""
    try:
        payload = client.get_resource(address.pull_request_path)
    except GitHubError as error:
        hint = format_token_hint(address.server)
        if error.status_code == 404:
            condition = (
                "the token can read it." if client.token else f"it is public. If not: {hint}"
            )
            raise UsageError(
                f"{address.server.host} has no pull request {address}. "
                f"Check the number, and that {condition}"
            ) from None
        if error.status_code in (401, 403):
            raise UsageError(f"Cannot read {address}. {error} {hint}") from None
        raise
    if not (isinstance(payload, dict) and payload.keys() >= {"head", "base"}):
        raise UsageError(f"{address.server.api} is not GitHub's API. Check GITHUB_API_URL.")
    return parse_pull_request(payload)


def parse_pull_request(payload: Any) -> PullRequestMetadata:
    """Convert a pull request's JSON, from the REST API or from a workflow event, to a record."""
    head, base = payload["head"], payload["base"]
    head_project = (head.get("repo") or {}).get("full_name")  # A deleted fork has no `repo`.
    base_repo = base.get("repo") or {}
    return PullRequestMetadata(
        number=payload.get("number", 0),
        title=payload.get("title") or "",
        body=payload.get("body") or "",
        is_open=payload.get("state", "open") == "open",
        is_fork=not head_project or head_project != base_repo.get("full_name"),
        head_commit=head.get("sha", ""),
        head_branch=head.get("ref", ""),
        base_commit=base.get("sha", ""),
        base_branch=base.get("ref", ""),
        project=base_repo.get("full_name") or "",
        clone_url=base_repo.get("clone_url") or "",
    )


def read_hunks(
    client: GitHubClient, address: PullRequestAddress, paths: set[str]
) -> list[DiffRange] | None:
    """Return the hunks of `paths` in GitHub's diff of the latest head.

    Return None if GitHub cannot compute the diff, which happens for a very large one.
    """
    hunks: list[DiffRange] = []
    remaining_paths = set(paths)
    try:
        for file in client.iter_items(f"{address.pull_request_path}/files"):
            if (path := file["filename"]) in remaining_paths:
                hunks += _parse_hunks(path, file.get("patch") or "")  # A large file has no patch.
                remaining_paths.remove(path)
            if not remaining_paths:
                break
    except GitHubError as error:
        if error.status_code != 422 and error.status_code < 500:
            raise
        return None
    return hunks


def fetch_missing_commits(
    repository: Repository,
    client: GitHubClient,
    address: PullRequestAddress,
    commits: Iterable[Commit],
) -> None:
    """Fetch the `commits` that `repository` lacks, as after a force-push or in a shallow clone.

    Skip any that the remote does not have.
    """
    missing_commits = [
        commit
        for commit in commits
        if FULL_COMMIT_ID.fullmatch(commit) and not repository.has_commit(commit)
    ]
    if not missing_commits:
        return
    _, remote = _resolve_project(repository, client, address, read_pull_request(client, address))
    for commit in missing_commits:
        with suppress(RemoteError):
            fetch_refs(repository, remote.name_or_url, [commit], remote.token, depth=1)


def check_project_access(repository: Repository) -> None:
    """Raise `UsageError` unless a token can read the GitHub project of `repository`.

    Call this before a run that opens a pull request, so that it fails before any model call.
    """
    client, project = _create_client(repository, lambda _: None)
    with client:
        _fetch_repository_metadata(client, project)


def open_pull_request(
    repository: Repository,
    branch: str,
    title: str,
    body: str,
    base: str | None = None,
    on_progress: Callable[[str], None] = lambda _: None,
) -> str:
    """Push `branch`, open a pull request into `base` or the default branch, and return its URL.

    The push is never forced. If `branch` already has an open pull request, return its URL.
    """
    client, requested_name = _create_client(repository, on_progress)
    with client:
        project = _fetch_repository_metadata(client, requested_name)
        name = project.get("full_name", requested_name)
        remote = select_remote(repository, client, {requested_name, name}, project["clone_url"])
        refspec = f"refs/heads/{branch}:refs/heads/{branch}"
        push_refs(repository, remote.name_or_url, [refspec], remote.token)
        path, owner = f"/repos/{name}/pulls", name.partition("/")[0]

        def find_pull_request() -> Any:
            return next(client.iter_items(path, head=f"{owner}:{branch}", state="open"), None)

        fields = {
            "title": " ".join(mask_secrets(title).split())[:MAX_TITLE_LENGTH],
            "body": make_excerpt(body, MAX_BODY_LENGTH),
            "head": branch,
            "base": base or project["default_branch"],
        }
        payload = find_pull_request() or client.create_resource(path, fields, find_pull_request)
        return str(payload["html_url"])


def _parse_hunks(path: str, patch: str) -> Iterator[DiffRange]:
    for header in HUNK_HEADER.findall(patch):
        base_start, base_count, head_start, head_count = (int(number or 1) for number in header)
        yield DiffRange(path, "base", base_start, base_start + base_count - 1)
        yield DiffRange(path, "head", head_start, head_start + head_count - 1)


def _resolve_project(
    repository: Repository,
    client: GitHubClient,
    address: PullRequestAddress,
    metadata: PullRequestMetadata,
) -> tuple[PullRequestAddress, AuthenticatedRemote]:
    """Return `address` with the project's current name, and the remote to fetch from."""
    project = metadata.project or address.project
    clone_url = metadata.clone_url or f"https://{address.server.host}/{project}.git"
    remote = select_remote(repository, client, {address.project, project}, clone_url)
    return address.model_copy(update={"project": project}), remote


def _fetch_base_and_head(
    repository: Repository, remote: AuthenticatedRemote, number: int, metadata: PullRequestMetadata
) -> tuple[Commit, Commit]:
    """Fetch and return the tip of the base branch and the head of pull request `number`."""
    head, git = metadata.head_commit, repository.git
    # After a merge, the base branch contains the pull request. After closing, it may be deleted.
    base = f"refs/heads/{metadata.base_branch}" if metadata.is_open else metadata.base_commit
    # Passing a depth for a deeper clone would truncate the user's history.
    has_no_history = repository.is_shallow and not git.try_command("rev-parse", "--verify", "HEAD~")
    depth = INITIAL_FETCH_DEPTH if has_no_history else None
    temporary_ref = f"refs/reviewgraph/fetch-{secrets.token_hex(4)}/base"
    try:
        refspecs = [f"refs/pull/{number}/head", f"{base}:{temporary_ref}"]
        fetch_refs(repository, remote.name_or_url, refspecs, remote.token, depth=depth)
        if git.try_command("cat-file", "-e", "--", head) is None:  # The ref is behind or ahead.
            fetch_refs(repository, remote.name_or_url, [head], remote.token, depth=depth)
        return repository.resolve_commit(temporary_ref), repository.resolve_commit(head)
    finally:
        git.try_command("update-ref", "-d", temporary_ref)


def _create_client(
    repository: Repository, on_progress: Callable[[str], None]
) -> tuple[GitHubClient, str]:
    """Return an authenticated client for the server of `repository`, and the project's name."""
    server, project = detect_project(list(read_remote_urls(repository, "origin").values()))
    if token := find_token(server):
        return GitHubClient(server, token, on_progress), project
    raise UsageError(f"Opening a pull request needs a token. {format_token_hint(server)}")


def _fetch_repository_metadata(client: GitHubClient, project: str) -> Any:
    try:
        return client.get_resource(f"/repos/{project}")
    except GitHubError as error:
        if error.status_code in (401, 403, 404):
            hint = format_token_hint(client.server)
            raise UsageError(f"Cannot read {project}. {error} {hint}") from None
        raise
