"""Compare two commits of a run, which the user's repository may not contain."""

from pathlib import Path

from reviewgraph.api.calls import isolate_call
from reviewgraph.api.session import open_session
from reviewgraph.errors import UsageError
from reviewgraph.git.command import encode_lossless
from reviewgraph.git.repository import Repository
from reviewgraph.records import Commit


@isolate_call
def read_patch(base: str, head: str, *, repository: str | Path = ".") -> bytes:
    """Return the patch from `base` to `head` for `git apply`. Secrets in it are not masked."""
    with open_session(repository) as session:
        commits = (_resolve_revision(session.repository, name) for name in (base, head))
        return encode_lossless(session.repository.format_patch(*commits))


def _resolve_revision(repository: Repository, name: str) -> Commit:
    if commit := repository.find_commit(name) or repository.find_stored_commit(name):
        return commit
    raise UsageError(
        f"Neither the repository nor a stored run has the commit {name!r}. "
        "`reviewgraph show` prints the commits of a run."
    )
