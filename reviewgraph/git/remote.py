"""Fetch from and push to remotes. A token is passed in the environment, never in argv or a file."""

import base64
from collections.abc import Sequence
from urllib.parse import urlsplit

lazy from filelock import FileLock

from reviewgraph.errors import ReviewgraphError, UsageError
from reviewgraph.git.command import Git, GitError
from reviewgraph.git.directories import list_subsections
from reviewgraph.git.history import read_shallow_file, write_shallow_file
from reviewgraph.git.repository import Repository
from reviewgraph.records import Commit
from reviewgraph.text.masking import MASK, mask_secrets

# An empty --refmap prevents git from also updating the user's remote-tracking branches.
FETCH_OPTIONS = (
    *("--quiet", "--no-tags", "--no-prune", "--no-write-fetch-head", "--refmap="),
    "--recurse-submodules=no",
)
PUSH_COMMAND = (
    *("push", "--quiet", "--no-verify", "--no-follow-tags", "--no-signed"),
    "--recurse-submodules=no",
)
DEEPEN_OPTIONS = ("--deepen=64", "--deepen=1024", "--unshallow")


class RemoteError(ReviewgraphError):
    """A fetch or a push failed."""


def list_remotes(repository: Repository) -> list[str]:
    """Return the names of the remotes, `origin` first."""
    names = list_subsections(repository.config, "remote")
    configured = [name for name in names if f"remote.{name}.url" in repository.config]
    return sorted(configured, key=lambda name: name != "origin")


def get_remote_url(repository: Repository, name: str = "origin") -> str | None:
    """Return the configured URL of the remote `name`, without `insteadOf` rewriting."""
    return repository.config.get(f"remote.{name}.url")


def fetch_refs(
    repository: Repository,
    remote: str,
    refspecs: Sequence[str],
    token: str | None = None,
    *,
    depth: int | None = None,
) -> None:
    """Fetch `refspecs` from `remote`, a name or a URL. No other ref is written.

    In a shallow clone, `depth` limits the fetched history. It never truncates existing history.
    """
    if not (depth and repository.is_shallow):
        _run_remote_command(repository, remote, token, ("fetch", *FETCH_OPTIONS), refspecs)
        return
    previous_commits = read_shallow_file(repository.git_dir)
    _run_remote_command(
        repository, remote, token, ("fetch", *FETCH_OPTIONS, f"--depth={depth}"), refspecs
    )
    _restore_hidden_history(repository, previous_commits)


def push_refs(
    repository: Repository, remote: str, refspecs: Sequence[str], token: str | None = None
) -> None:
    _run_remote_command(repository, remote, token, PUSH_COMMAND, refspecs)


def fetch_to_store(repository: Repository, remote: str, refspecs: Sequence[str]) -> None:
    """Fetch `refspecs` into the run store, and leave the user's repository unchanged."""
    repository.store.ensure_open()
    command = ("fetch", *FETCH_OPTIONS, "--no-filter")
    _run_remote_command(repository, remote, None, command, refspecs, repository.store.transport_git)


def push_from_store(repository: Repository, remote: str, refspecs: Sequence[str]) -> None:
    repository.store.ensure_open()
    _run_remote_command(
        repository, remote, None, PUSH_COMMAND, refspecs, repository.store.transport_git
    )


def list_remote_refs(repository: Repository, remote: str, pattern: str) -> list[str]:
    return _run_remote_command(
        repository, remote, None, ("ls-remote", "--refs"), [pattern]
    ).split()[1::2]


def find_merge_base(
    repository: Repository,
    base: Commit,
    head: Commit,
    remote: str | None = None,
    token: str | None = None,
) -> Commit:
    """Return the merge base of `base` and `head`, deepening a shallow clone as far as needed."""
    remote = remote or next(iter(list_remotes(repository)), None)
    for deepen_option in (*DEEPEN_OPTIONS, None):
        candidate = repository.git.try_command("merge-base", base, head)
        boundary = _list_boundary_commits(repository, base, head, candidate)
        if not (boundary and remote and deepen_option):
            break
        try:
            # The remote has the boundary commits, but it may not have `base` or `head`.
            _run_remote_command(
                repository, remote, token, ("fetch", *FETCH_OPTIONS, deepen_option), boundary
            )
        except RemoteError as error:
            raise UsageError(
                "This clone is too shallow to show where the change began. "
                f"Run `git fetch --unshallow`. {error}"
            ) from None
    if candidate:
        return candidate
    if boundary:
        raise UsageError("This clone is too shallow to show where the change began. Deepen it.")
    raise UsageError(
        "The base and the head have no commit in common. Name a base that the branch grew from: "
        "`reviewgraph review BASE`."
    )


def _list_boundary_commits(
    repository: Repository, base: Commit, head: Commit, candidate: Commit | None
) -> list[str]:
    """Return the shallow commits whose ancestors could be a nearer merge base than `candidate`."""
    if not repository.is_shallow or candidate in (base, head):
        return []
    shallow_commits = read_shallow_file(repository.git_dir)
    exclusions = [f"^{candidate}"] if candidate else []
    roots = repository.git("rev-list", "--max-parents=0", base, head, *exclusions).split()
    objects = repository.get_object_reader()
    return [
        commit for commit in roots if commit in shallow_commits and objects.read_parents(commit)
    ]


def _restore_hidden_history(repository: Repository, previous_commits: set[Commit]) -> None:
    """Remove the new entries of the `shallow` file whose parents the clone has.

    `git fetch --depth` adds such entries, which would hide existing history from the user.
    """
    shallow_commits = read_shallow_file(repository.git_dir)
    redundant = {
        commit
        for commit in shallow_commits - previous_commits
        if (parents := repository.get_object_reader().read_parents(commit))
        and all(map(repository.find_commit, parents))
    }
    if redundant:
        write_shallow_file(repository.git_dir, shallow_commits - redundant)


def _run_remote_command(
    repository: Repository,
    remote: str,
    token: str | None,
    command: Sequence[str],
    refspecs: Sequence[str],
    git: Git | None = None,
) -> str:
    git = git or repository.git
    if token:
        git = _add_authorization(git, remote, token)
    repository.state_dir.mkdir(parents=True, exist_ok=True)
    # Time out on a stalled server. The lock serializes the fetches' writes to `shallow`.
    git = git.with_settings(("http.lowSpeedLimit", "1"), ("http.lowSpeedTime", "120"))
    try:
        with FileLock(repository.state_dir / "remote.lock"):
            return git(*command, "--", remote, *refspecs)
    except GitError as error:
        message = str(error).replace(token, MASK) if token else str(error)
        raise RemoteError(mask_secrets(message)) from None


def _add_authorization(git: Git, remote: str, token: str) -> Git:
    url = urlsplit(git("ls-remote", "--get-url", "--", remote))
    if url.scheme not in ("http", "https"):
        return git
    credentials = base64.b64encode(f"x-access-token:{token}".encode()).decode()
    key = f"http.{url.scheme}://{url.netloc.rpartition('@')[2]}/.extraHeader"
    # The empty value clears the header of actions/checkout, because GitHub rejects a second one.
    return git.with_settings((key, ""), (key, f"Authorization: Basic {credentials}"))
