"""Migrate the refs that release 0.1.0 created in the user's repository to the run store."""

import re
from collections.abc import Callable, Collection

from reviewgraph.git.command import encode_lines
from reviewgraph.git.repository import Repository
from reviewgraph.git.store import RUN_REFS
from reviewgraph.records import Commit

type RefsByRun = dict[str, dict[str, Commit]]


def list_legacy_refs(repository: Repository) -> RefsByRun:
    """Return the commit of each run ref in the user's repository, by run id and ref name."""
    output = repository.git("for-each-ref", "--format=%(objectname) %(refname)", RUN_REFS)
    refs: RefsByRun = {}
    for commit, ref, run_id in re.findall(rf"(\w+) ({RUN_REFS}/([0-9a-f]{{8}})/\S+)", output):
        refs.setdefault(run_id, {})[ref] = commit
    return refs


def move_legacy_refs(repository: Repository, list_run_ids: Callable[[], Collection[str]]) -> None:
    """Copy the refs of a journal's runs to the run store, then delete them from the repository.

    Refs of other runs are not moved, because they belong to the journal of another state directory.
    """
    refs_by_run = list_legacy_refs(repository)
    if not refs_by_run or not (run_ids := refs_by_run.keys() & list_run_ids()):
        return
    refs = {ref: commit for run_id in run_ids for ref, commit in refs_by_run[run_id].items()}
    repository.store.create_refs(refs)
    delete_legacy_refs(repository, refs)


def delete_legacy_refs(repository: Repository, refs: Collection[str]) -> None:
    for ref in refs:  # A killed git process leaves its lock file.
        (repository.git_dir / f"{ref}.lock").unlink(missing_ok=True)
    repository.git("update-ref", "--stdin", stdin=encode_lines(f"delete {ref}" for ref in refs))
