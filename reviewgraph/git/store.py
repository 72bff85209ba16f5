"""The run store: a bare repository in the state directory that contains the commits of runs.

It reads the user's objects as an alternate. Pinning a commit copies the objects and the recent
history that the store lacks, so a run does not depend on what the user rebases or prunes.
"""

import fcntl
import re
import shutil
import tempfile
import threading
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO

from reviewgraph.errors import UsageError
from reviewgraph.git import directories
from reviewgraph.git.command import Git, encode_lines
from reviewgraph.git.history import (
    CommitHistory,
    format_shallow_file,
    read_history,
    read_shallow_file,
)
from reviewgraph.git.objects import SUBMODULE, ObjectReader
from reviewgraph.git.partial_clone import PartialClone
from reviewgraph.records import Commit

RUN_REFS = "refs/reviewgraph"
"""The prefix of a run's refs: `refs/reviewgraph/RUN/COMMIT` pins COMMIT."""
PACK_OPTIONS = ("-q", "--window=0", "--compression=1", "--delta-base-offset")
"""Existing deltas are reused, and no time is spent on finding new ones."""


class RunStore:
    """Thread-safe. Several processes and several repositories can share one store."""

    def __init__(
        self,
        state_dir: Path,
        object_format: str,
        user_git: Git,
        user_git_dir: Path,
        config: dict[str, str],
    ) -> None:
        self.path = state_dir / f"runs-{object_format}.git"
        self._object_format = object_format
        self._user_git_dir = user_git_dir
        self.isolated_git = directories.create_private_git(self.path)
        """Reads only the store's objects."""
        self.git = self.add_user_objects(self.isolated_git)
        """Also reads the user's objects."""
        self.combined_git = self.add_user_objects(user_git).with_settings(
            GIT_OBJECT_DIRECTORY=str(self.path / "objects")
        )
        """Has the user's refs and settings and reads both sets of objects. Writes to the store."""
        self.transport_git = replace(
            self.add_user_objects(user_git).with_settings(
                GIT_SHALLOW_FILE=str(user_git_dir / "shallow")
            ),
            options=(*user_git.options, f"--git-dir={self.path}"),
            config=(("include.path", str(user_git_dir / "config")), *user_git.config),
        )
        """Has the store's refs, and the user's remotes and credentials."""
        self.objects = ObjectReader(self.git)
        self.partial_clone = PartialClone(user_git, self.combined_git, config)
        self._imported: set[Commit] = set()
        self._usage_lock: IO[bytes] | None = None
        self._thread_lock = threading.Lock()

    def ensure_open(self) -> None:
        """Create the store if necessary, and block garbage collection until `close`."""
        with self._thread_lock:
            if self._usage_lock:
                return
            try:
                self.path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
                if not (self.path / "HEAD").exists():
                    files = {"info/attributes": directories.NO_CONVERSION_ATTRIBUTES}
                    directories.create_git_dir(self.path, self._object_format, files)
                self._usage_lock = (self.path / "usage.lock").open("ab")
            except OSError as error:
                raise UsageError(
                    f"Cannot write to {self.path.parent}: {error.strerror}. "
                    "Set REVIEWGRAPH_STATE_DIR to a directory that you can write to."
                ) from None
            fcntl.flock(self._usage_lock, fcntl.LOCK_SH)

    def close(self) -> None:
        self.objects.close()
        with self._thread_lock:
            if self._usage_lock:
                self._usage_lock.close()
            self._usage_lock = None
            self._imported.clear()

    def add_user_objects(self, git: Git) -> Git:
        return directories.add_alternate(git, self._user_git_dir / "objects")

    def is_generated_commit(self, commit: Commit) -> bool:
        """Return whether reviewgraph created `commit` on top of another commit."""
        (committer,) = self.objects.read_header(commit, "committer")
        if f"<{directories.COMMITTER_EMAIL}>" not in committer:
            return False
        # A result branch can have this committer too, and a shallow clone of it lacks parents.
        return bool(self.objects.read_parents(commit)) and self._has_all_parent_objects(commit)

    def pin_commits(self, run_id: str, commits: Collection[Commit]) -> None:
        """Protect `commits` from garbage collection until `unpin_run` is called for `run_id`."""
        self.create_refs({f"{RUN_REFS}/{run_id}/{commit}": commit for commit in commits})

    def create_refs(self, refs: Mapping[str, Commit]) -> None:
        """Import the commit of each of `refs`, and create the ref in the store."""
        self.import_commits(refs.values())
        # Loose refs are written directly, so a killed process leaves no lock file.
        directories.write_git_files(self.path, {ref: f"{commit}\n" for ref, commit in refs.items()})

    def unpin_run(self, run_id: str) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(self.path / RUN_REFS / run_id)

    def list_pinned_runs(self) -> set[str]:
        return {path.name for path in self.path.glob(f"{RUN_REFS}/{'[0-9a-f]' * 8}")}

    def import_commits(self, commits: Iterable[Commit]) -> None:
        """Copy `commits` and their recent history into the store."""
        self.ensure_open()
        generated, originals = self._find_unimported_commits(commits)
        if generated or originals:
            with self._lock_imports():
                histories = [self._read_history(commit) for commit in originals]
                ancestors = set[Commit]().union(*(history.commits for history in histories))
                self._copy_objects(
                    self._list_snapshot_objects(self.find_missing_objects(ancestors))
                    | self._list_changed_objects(generated)
                )
                self._update_boundary(histories)
            self._imported |= generated | originals

    def collect_garbage(self) -> bool:
        """Delete the unreferenced objects. Return False if another process uses the store."""
        self.close()
        if not (self.path / "HEAD").exists():
            return True
        with (self.path / "usage.lock").open("ab") as usage_lock:
            try:
                fcntl.flock(usage_lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
            # With no ref, `git repack` has nothing to pack and would keep the old packs.
            old_packs = list(self.path.glob("objects/pack/*"))
            self.git("repack", "-a", "-d", "-q", "-n", "--no-write-bitmap-index")
            if not self.git("rev-list", "--all", "--max-count=1"):
                for path in old_packs:
                    path.unlink(missing_ok=True)
            self.git("prune", "--expire=now")
        return True

    @contextmanager
    def open_history(self) -> Iterator[tuple[Git, set[Commit]]]:
        """Yield a `combined_git` that can traverse history, and the new shallow boundary commits.

        The store's oldest commits become shallow if the user has pruned their parents.
        """
        self.ensure_open()
        user_boundary = read_shallow_file(self._user_git_dir)
        pruned_boundary = {
            commit
            for commit in read_shallow_file(self.path) - user_boundary
            if self.objects.has_object(commit) and not self._has_all_parent_objects(commit)
        }
        if not pruned_boundary:
            yield self.combined_git, pruned_boundary
            return
        with tempfile.NamedTemporaryFile("w") as file:
            file.write(format_shallow_file(user_boundary | pruned_boundary))
            file.flush()
            yield self.combined_git.with_settings(GIT_SHALLOW_FILE=file.name), pruned_boundary

    def _has_all_parent_objects(self, commit: Commit) -> bool:
        return all(map(self.objects.has_object, self.objects.read_parents(commit)))

    def _find_unimported_commits(
        self, commits: Iterable[Commit]
    ) -> tuple[set[Commit], set[Commit]]:
        """Return the unimported generated commits, and the user commits that they are based on."""
        generated: set[Commit] = set()
        originals: set[Commit] = set()
        pending = list(commits)
        while pending:
            commit = pending.pop()
            if commit in self._imported or commit in generated or commit in originals:
                continue
            if any(self.path.glob(f"{RUN_REFS}/*/{commit}")):
                self._imported.add(commit)
            elif self.is_generated_commit(commit):
                generated.add(commit)
                pending += self.objects.read_parents(commit)
            else:
                originals.add(commit)
        return generated, originals

    def _read_history(self, commit: Commit) -> CommitHistory:
        # A partial clone would have to download the files of every commit that its remote has.
        exclusions = ("--not", "--remotes") if self.partial_clone.remote else ()
        with self.open_history() as (git, _):
            return read_history(git, self.objects, commit, *exclusions)

    def _list_snapshot_objects(self, commits: set[Commit]) -> set[str]:
        """Return the ids of `commits` and of all their trees and blobs."""
        if not commits:
            return set()
        self.partial_clone.fetch_missing_objects(commits)
        return set(list_objects(self.git, commits))

    def _list_changed_objects(self, commits: set[Commit]) -> set[str]:
        """Return the ids of `commits`, and of the trees and blobs that differ from the parents'."""
        if not commits:
            return set()
        self.partial_clone.fetch_missing_objects(commits)
        options = ("--stdin", "-r", "-t", "-m", "--no-renames", "--diff-filter=d")
        output = self.git("diff-tree", *options, stdin=encode_lines(commits))
        entries = re.findall(r"(?m)^:\d+ (\d+) \w+ (\w+) ", output)
        changed = (object_id for mode, object_id in entries if mode != SUBMODULE)
        return {*commits, *map(self.objects.get_tree_id, commits), *changed}

    def find_missing_objects(self, object_ids: set[str]) -> set[str]:
        """Return the `object_ids` that the store does not contain."""
        objects_directory = self.path / "objects"
        # New objects are loose, so a few `stat` calls usually save the process.
        if len(object_ids) < 100 and all(
            (objects_directory / name[:2] / name[2:]).exists() for name in object_ids
        ):
            return set()
        option = "--batch-check=%(objectname)"
        output = self.isolated_git("cat-file", option, "--buffer", stdin=encode_lines(object_ids))
        return set(re.findall(r"(\w+) missing", output))

    def _copy_objects(self, object_ids: set[str]) -> None:
        if missing := self.find_missing_objects(object_ids):
            self.git(
                "pack-objects", *PACK_OPTIONS, "objects/pack/pack", stdin=encode_lines(missing)
            )

    def _update_boundary(self, histories: Collection[CommitHistory]) -> None:
        """Rewrite the `shallow` file, which lists the commits whose parents the store lacks."""
        if not histories:
            return
        previous = read_shallow_file(self.path)
        candidates = previous.union(*(history.boundary for history in histories))
        # Garbage collection can remove a commit that the file lists.
        candidates -= self.find_missing_objects(previous)
        parents = {commit: self.objects.read_parents(commit) for commit in candidates}
        missing = self.find_missing_objects(set[Commit]().union(*parents.values()))
        boundary = {commit for commit in candidates if missing.intersection(parents[commit])}
        if boundary != previous:
            directories.write_git_files(self.path, {"shallow": format_shallow_file(boundary)})

    @contextmanager
    def _lock_imports(self) -> Iterator[None]:
        with (self.path / "import.lock").open("ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield


def list_objects(git: Git, commits: Iterable[Commit], *options: str) -> list[str]:
    """Return the ids of `commits` and of their trees and blobs, without their ancestors."""
    options = ("--objects", "--no-object-names", "--no-walk", "--stdin", *options)
    return git("rev-list", *options, stdin=encode_lines(commits)).split()
