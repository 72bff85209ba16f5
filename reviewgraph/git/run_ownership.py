"""Match stored runs to the repository and the checkout that they belong to."""

import os
from collections.abc import Iterable, Iterator

from reviewgraph.engine.records import Checkout, Run
from reviewgraph.git.repository import SNAPSHOT_MESSAGE, Repository
from reviewgraph.records import Commit
from reviewgraph.text.masking import replace_invalid_utf8


def read_checkout_state(repository: Repository) -> Checkout:
    # A relative path stays valid when the repository moves with its state directory.
    git_dir = os.path.relpath(repository.worktree_git_dir, repository.state_dir)
    return Checkout(
        git_dir=replace_invalid_utf8(git_dir),
        branch=replace_invalid_utf8(repository.current_branch or ""),
        head=repository.find_commit("HEAD") or "",
    )


def has_shared_journal(repository: Repository) -> bool:
    """Return whether other repositories may use the journal, through REVIEWGRAPH_STATE_DIR."""
    return not repository.state_dir.is_relative_to(repository.git_dir)


def belongs_to_repository(run: Run, repository: Repository) -> bool:
    if not has_shared_journal(repository) or run.repository == repository.identity:
        return True
    # The identity of a shallow clone changes when it is unshallowed or gets another origin.
    return run.checkout is not None and repository.find_commit(run.checkout.head) is not None


def filter_checkout_runs(runs: Iterable[Run], repository: Repository) -> Iterator[Run]:
    """Yield the `runs` that started on the current branch, or that review the current commit."""
    current = read_checkout_state(repository)
    for run in runs:
        if _was_started_in(run, current, repository) or is_review_of_checkout(
            run, current, repository
        ):
            yield run


def is_review_of_checkout(run: Run, current: Checkout, repository: Repository) -> bool:
    """Return whether `run` reviews the commit of `current`, or uncommitted changes to it."""
    head = _get_reviewed_head(run)
    if not head or head == current.head:
        return bool(head)
    if run.checkout and (run.checkout.git_dir, run.checkout.head) != (
        current.git_dir,
        current.head,
    ):
        return False
    return get_snapshot_parent(repository, head) == current.head


def _was_started_in(run: Run, current: Checkout, repository: Repository) -> bool:
    if run.checkout is None:
        return not _get_reviewed_head(run)
    is_same_checkout = run.checkout.git_dir == current.git_dir
    if current.branch and run.checkout.branch == current.branch:
        # Clones that share a journal can each have a branch of this name.
        return is_same_checkout or not has_shared_journal(repository)
    return is_same_checkout and run.checkout.head == current.head


def _get_reviewed_head(run: Run) -> Commit:
    """Return the head of a review's change, or an empty string for another kind of run."""
    change = run.input.get("change") if isinstance(run.input, dict) else None
    return str(change["head"]) if isinstance(change, dict) else ""


def get_snapshot_parent(repository: Repository, commit: Commit) -> Commit | None:
    """Return the parent of `commit` if it is a snapshot of uncommitted work."""
    objects = repository.get_object_reader()
    if not objects.has_object(commit):
        return None
    message = objects.read_content(commit).partition(b"\n\n")[2]
    is_snapshot = message.rstrip() == SNAPSHOT_MESSAGE.encode()
    return next(iter(objects.read_parents(commit)), None) if is_snapshot else None
