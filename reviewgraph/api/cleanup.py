"""Delete runs, worktrees and caches from the state directory."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

from filelock import Timeout

from reviewgraph.api import temporal
from reviewgraph.api.calls import isolate_call
from reviewgraph.api.progress import ProgressCallback
from reviewgraph.api.runs import list_repository_runs, reject_empty_run_id
from reviewgraph.api.session import Session, open_session
from reviewgraph.engine.journal import JOURNAL_FILE, CorruptJournalError, Journal, archive_journal
from reviewgraph.engine.local import get_run_lock, has_active_run, is_run_active
from reviewgraph.engine.records import Run
from reviewgraph.errors import UsageError
from reviewgraph.git.legacy_refs import delete_legacy_refs, list_legacy_refs
from reviewgraph.git.pool import WorktreePool
from reviewgraph.git.repository import Repository
from reviewgraph.git.worktree import remove_path
from reviewgraph.text.formatting import format_count

CACHE_DIRECTORIES = ("caches", "environments")
MAX_SIZE_ROUNDS = 10
"""Pruning by size deletes the oldest data in this many batches, since each needs a repack."""
CACHES_IN_USE = "Kept the replies and caches, because an active run may need them."


@isolate_call
def delete_runs(
    run_ids: Sequence[str],
    *,
    repository: str | Path = ".",
    on_progress: ProgressCallback | None = None,
) -> list[str]:
    """Delete the runs whose ids start with `run_ids`, finished or not. Return messages."""
    for run_id in run_ids:
        reject_empty_run_id(run_id)
    with open_session(repository, on_progress) as session:
        runs = {run.id: run for run in map(session.journal.find_run, run_ids)}
        if foreign_ids := runs.keys() - {run.id for run in list_repository_runs(session)}:
            raise UsageError(
                f"Run {min(foreign_ids)} belongs to another repository. Clean it there."
            )
        for run in runs.values():
            if not _delete_run(session, run):
                raise UsageError(f"Run {run.id} is active in another process. Stop it first.")
        return [f"Removed {format_count(len(runs), 'run')}.", *_collect_garbage(session.repository)]


@isolate_call
def prune_state(
    *,
    unfinished: bool = False,
    max_age: float | None = None,
    max_size: int | None = None,
    repository: str | Path = ".",
    on_progress: ProgressCallback | None = None,
) -> list[str]:
    """Delete finished runs and idle worktrees, and return messages for the user.

    `unfinished` includes the runs that could be resumed. With `max_age` (seconds) or `max_size`
    (bytes), delete only the oldest runs, and replies and caches of the same age, to meet the limit.
    """
    with open_session(repository, on_progress) as session:
        pruner = _Pruner(session, unfinished)
        if max_age is None and max_size is None:
            pruner.delete_worktrees()
            pruner.delete_runs(before=math.inf)
        if max_age is not None:
            pruner.delete_worktrees()
            pruner.delete_runs_and_caches(before=time.time() - max_age)
        if max_size is not None:
            pruner.shrink_to_size(max_size)
        return pruner.format_summary()


@isolate_call
def clear_caches(*, environments: bool, repository: str | Path = ".") -> list[str]:
    """Delete the reusable replies, and with `environments` the build caches and environments."""
    with open_session(repository) as session:
        if not _delete_cached_data(session, math.inf, environments=environments):
            return [CACHES_IN_USE]
        deleted = "replies and caches" if environments else "replies"
        return [f"Removed the {deleted} that were stored for later runs."]


@isolate_call
def repair_state(*, repository: str | Path = ".") -> list[str]:
    """Archive the journal if it is corrupt, and unpin the commits of runs that no journal has."""
    with open_session(repository) as session:
        return [*_archive_corrupt_journal(session.repository), *_unpin_orphaned_runs(session)]


class _Pruner:
    """Deletes runs, worktrees and caches by age, and records which runs it deleted and skipped."""

    def __init__(self, session: Session, includes_unfinished: bool) -> None:
        self._session = session
        self._includes_unfinished = includes_unfinished
        self._runs = {run.id: run for run in list_repository_runs(session)}
        self._run_count = self._worktree_count = 0
        self._active_ids: list[str] = []
        self._unfinished_ids: list[str] = []
        self._notes: list[str] = []

    def delete_worktrees(self) -> None:
        self._worktree_count += WorktreePool(self._session.repository).remove_idle_worktrees()

    def delete_runs(self, before: float) -> None:
        """Delete the runs that were created before the timestamp `before`, and their commits."""
        for run in [run for run in self._runs.values() if run.created < before]:
            del self._runs[run.id]
            if _is_active_here_or_on_cluster(self._session.journal, run):
                self._active_ids.append(run.id)
            elif not (self._includes_unfinished or _is_run_finished(run)):
                self._unfinished_ids.append(run.id)
            elif _delete_run(self._session, run):
                self._run_count += 1
        self._notes += _collect_garbage(self._session.repository)

    def delete_runs_and_caches(self, before: float) -> None:
        self.delete_runs(before)
        if not _delete_cached_data(self._session, before, environments=True):
            self._notes.append(CACHES_IN_USE)

    def shrink_to_size(self, max_size: int) -> None:
        """Delete worktrees and then the oldest data, until at most `max_size` bytes remain."""
        state_dir = self._session.repository.state_dir
        if _measure_directory_size(state_dir) > max_size:
            self.delete_worktrees()
        timestamps = sorted(
            [run.created for run in self._runs.values()]
            + [path.lstat().st_mtime for path in _list_caches(state_dir)]
        )
        batch_size = len(timestamps) // MAX_SIZE_ROUNDS + 1
        for cutoff in (*timestamps[batch_size::batch_size], math.inf):
            if _measure_directory_size(state_dir) <= max_size:
                break
            self.delete_runs_and_caches(cutoff)
        size = _measure_directory_size(state_dir)
        excess = ", which is still over the limit" if size > max_size else ""
        self._notes.append(f"The state directory uses {size / 1e6:,.1f} MB{excess}.")

    def format_summary(self) -> list[str]:
        runs, worktrees = (
            format_count(self._run_count, "run"),
            format_count(self._worktree_count, "worktree"),
        )
        lines = [f"Removed {runs} and {worktrees}."]
        if self._active_ids:
            lines.append(f"Kept these active runs: {', '.join(self._active_ids)}.")
        if self._unfinished_ids:
            run_ids = ", ".join(self._unfinished_ids)
            lines.append(f"Kept these unfinished runs: {run_ids}. `--unfinished` removes them.")
        return [*lines, *dict.fromkeys(self._notes)]


def _delete_run(session: Session, run: Run) -> bool:
    """Delete `run` and unpin its commits. Return False if another process holds the run's lock."""
    try:
        with get_run_lock(session.journal, run.id):
            temporal.discard_cluster_run(
                run, session.repository, session.journal, session.log_message
            )
            session.repository.store.unpin_run(run.id)
            session.journal.delete_run(run.id)
    except Timeout:
        return False
    return True


def _collect_garbage(repository: Repository) -> list[str]:
    if repository.store.collect_garbage():
        return []
    return ["Kept unused commits, because another process uses them. A later `clean` removes them."]


def _delete_cached_data(session: Session, before: float, *, environments: bool) -> bool:
    """Delete the cached replies, and with `environments` the caches, that predate `before`.

    Return False and delete nothing if a run is active.
    """
    journal, state_dir = session.journal, session.repository.state_dir
    if any(_is_active_here_or_on_cluster(journal, run) for run in journal.list_runs()):
        return False
    journal.prune_cache(before)
    for worker_directory in state_dir.glob("workers/*"):
        with closing(Journal(worker_directory)) as worker_journal:
            worker_journal.prune_cache(before)
    if environments:
        for path in list(_list_caches(state_dir)):
            if path.lstat().st_mtime < before:
                remove_path(path)
    return True


def _archive_corrupt_journal(repository: Repository) -> list[str]:
    try:
        with closing(Journal(repository.state_dir)) as journal:
            journal.check_integrity()
    except CorruptJournalError:
        if has_active_run(repository.state_dir):
            raise UsageError(
                "The journal is corrupt, and a run in another process uses it. Stop that first."
            ) from None
        archive = archive_journal(repository.state_dir)
        return [f"The journal was corrupt. Renamed it to {archive}, and started an empty one."]
    return []


def _unpin_orphaned_runs(session: Session) -> list[str]:
    repository = session.repository
    legacy_refs = list_legacy_refs(repository)
    # Read the pins before the journals, so that a run which starts in between is not an orphan.
    orphan_ids = repository.store.list_pinned_runs() | legacy_refs.keys()
    orphan_ids -= {run.id for run in session.journal.list_runs()}
    # REVIEWGRAPH_STATE_DIR may be set for this command and not for others.
    for state_dir in (repository.git_dir / "reviewgraph", *repository.state_dir.glob("workers/*")):
        if orphan_ids and (state_dir / JOURNAL_FILE).exists():
            with closing(Journal(state_dir)) as journal:
                orphan_ids -= {run.id for run in journal.list_runs()}
    for run_id in orphan_ids:
        repository.store.unpin_run(run_id)
        if run_id in legacy_refs:
            delete_legacy_refs(repository, legacy_refs[run_id])
    if not orphan_ids:
        return []
    return [f"Removed the refs of {format_count(len(orphan_ids), 'run')} that no journal has."]


def _is_active_here_or_on_cluster(journal: Journal, run: Run) -> bool:
    return is_run_active(journal, run.id) or bool(run.temporal and run.status == "running")


def _is_run_finished(run: Run) -> bool:
    """Return whether `run` is complete and has no `next_step` that would reuse its patches."""
    has_next_step = isinstance(run.result, dict) and run.result.get("next_step")
    return run.status == "complete" and not has_next_step


def _list_caches(state_dir: Path) -> Iterator[Path]:
    for name in CACHE_DIRECTORIES:
        yield from (state_dir / name).glob("*")


def _measure_directory_size(directory: Path) -> int:
    """Return the total size in bytes of the files under `directory`."""
    return sum(
        (parent / name).lstat().st_size for parent, _, names in directory.walk() for name in names
    )
