"""The user's repository together with its run store."""

import copy
import os
import re
import shutil
import tempfile
import threading
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import batched
from pathlib import Path
from typing import Any, Self

from cachetools import LRUCache

from reviewgraph.errors import UsageError
from reviewgraph.git import commits, directories, history
from reviewgraph.git.command import Git, GitError, decode_lossless, encode_lines, encode_paths
from reviewgraph.git.credential_files import is_credential_file
from reviewgraph.git.objects import ObjectReader, TreeEntry
from reviewgraph.git.public_names import PublicNames
from reviewgraph.git.report_index import ReportIndex
from reviewgraph.git.search import SearchMatch, search_commit
from reviewgraph.git.snapshot import UntrackedLimitError, stage_and_write_tree
from reviewgraph.git.store import PACK_OPTIONS, RUN_REFS, RunStore
from reviewgraph.records import Commit, compute_digest
from reviewgraph.text.formatting import format_list
from reviewgraph.text.masking import exempt_repository_names

__all__ = ["RUN_REFS", "Repository", "SearchMatch"]

SNAPSHOT_MESSAGE = "Uncommitted work"
MAX_NAMED_FILES = 50
MAX_CACHED_DIFFS = 16
CREDENTIALS_NOTE = (
    "Untracked files that look like credentials are left out: {}. "
    "List them in .gitignore, or `git add` one that holds no secret."
)
REPORTS_NOTE = "Earlier reviewgraph reports are left out: {}."
FILTERED_NOTE = (
    "Unstaged work on files with a git filter is left out: {}. `git add` them to have it reviewed."
)


class Repository:
    """Reads and creates commits. Synchronous and thread-safe; every `Commit` is a full id.

    New commits go to the run store. Only `create_branch` writes to the user's repository.
    """

    def __init__(
        self, root: Path, git_dir: Path, worktree_git_dir: Path, object_format: str
    ) -> None:
        self.root = root
        self.git_dir = git_dir
        self.object_format = object_format
        override = os.environ.get("REVIEWGRAPH_STATE_DIR")
        self.state_dir = (
            Path(override).expanduser().resolve() if override else git_dir / "reviewgraph"
        )
        if self.state_dir == root:
            raise UsageError(
                "REVIEWGRAPH_STATE_DIR is the checkout itself. Set it to a separate directory."
            )
        self.config = directories.read_config(Git(root))
        self.git = directories.create_user_git(root, worktree_git_dir, self.config)
        """For the user's refs, history and remotes. It cannot read the run store."""
        self.worktree_git_dir = worktree_git_dir
        """Differs from `git_dir` in a linked worktree."""
        self.reports = ReportIndex(self.state_dir, object_format)
        self.store = RunStore(self.state_dir, object_format, self.git, git_dir, self.config)
        self.diff_cache: LRUCache[Hashable, Any] = LRUCache(MAX_CACHED_DIFFS)
        """The results of `diff.compute_diff`, by base, head and context line count."""
        self.diff_lock = threading.Lock()
        self._run_id: str | None = None
        self._pinned: set[Commit] = set()
        self._pin_handler: Callable[[Sequence[Commit]], None] | None = None
        self._pin_lock = threading.Lock()

    @classmethod
    def from_checkout(cls, path: Path) -> Self:
        """Open the repository whose checkout contains `path`."""
        if not path.is_dir():
            raise UsageError(f"{path} is not a directory. Run reviewgraph inside a git checkout.")
        git = Git(path, ("rev-parse", "--path-format=absolute"))
        options = ("--show-toplevel", "--git-common-dir", "--git-dir", "--show-object-format")
        try:
            values = git(*options).split("\n")
        except GitError as error:
            raise _create_discovery_error(path, error) from None
        if len(values) != len(options):  # A directory's name has a newline, or git is too old.
            Git(path).check_version()
            values = [git(option) for option in options]
        repository = cls(Path(values[0]), Path(values[1]), Path(values[2]), values[3])
        exempt_repository_names(PublicNames(repository.git).contains)
        return repository

    def close(self) -> None:
        """Stop the long-lived git processes, and release the run store."""
        self.store.close()

    def bind_run(self, run_id: str) -> Self:
        """Return a copy that pins each commit that it creates for the run `run_id`."""
        bound = copy.copy(self)
        bound._run_id, bound._pinned = run_id, set()
        return bound

    def set_pin_handler(self, handler: Callable[[Sequence[Commit]], None]) -> None:
        """Pass the run's commits to `handler` instead of pinning them in the run store."""
        self._pin_handler = handler

    def pin_commits(self, *run_commits: Commit) -> None:
        """Protect `run_commits` from garbage collection, if this repository is bound to a run."""
        with self._pin_lock:
            if self._run_id and (new_commits := sorted(set(run_commits) - self._pinned)):
                if self._pin_handler:
                    self._pin_handler(new_commits)
                else:
                    self.store.pin_commits(self._run_id, new_commits)
                self._pinned.update(new_commits)

    @cached_property
    def identity(self) -> str:
        """A digest of the root commit, or of the origin's URL in a shallow clone."""
        root_commit = None
        if not self.is_shallow:
            options = ("--first-parent", "--max-parents=0")
            root_commit = self.git.try_command("rev-list", *options, "HEAD", "--")
        return compute_digest(
            root_commit or self.config.get("remote.origin.url") or str(self.git_dir)
        )

    @property
    def is_shallow(self) -> bool:
        return (self.git_dir / "shallow").exists()

    @property
    def current_branch(self) -> str | None:
        ref = self.git.try_command("symbolic-ref", "--quiet", "HEAD")
        return ref and ref.removeprefix("refs/heads/")

    def find_commit(self, ref: str) -> Commit | None:
        """Return the commit that `ref` names in the user's repository, or None."""
        if not ref or "\0" in ref or ref.startswith("^"):
            return None
        name = ref if ref.startswith(":/") else f"{ref}^{{commit}}"
        return self.git.try_command("rev-parse", "--verify", "--quiet", "--end-of-options", name)

    def resolve_commit(self, ref: str) -> Commit:
        """Return the commit that `ref` names in the user's repository, or raise UsageError."""
        if commit := self.find_commit(ref):
            return commit
        if ref == "HEAD":
            raise UsageError("This branch has no commit yet. Make one with `git commit`.")
        raise UsageError(
            f"There is no branch, tag or commit {ref!r}. See `git branch -a`, or run `git fetch`."
        )

    def has_commit(self, commit: Commit) -> bool:
        """Return whether the user's repository or the run store contains `commit`."""
        return self.find_stored_commit(commit) is not None

    def find_stored_commit(self, prefix: str) -> Commit | None:
        """Return the commit whose id starts with `prefix`, also if only the run store has it."""
        if not re.fullmatch("[0-9a-f]{4,64}", prefix):
            return None
        return self.get_store_git().try_command(
            "rev-parse", "--verify", "-q", f"{prefix}^{{commit}}"
        )

    def get_store_git(self, *required: Commit) -> Git:
        """Return a `Git` without the user's settings that can read every file of `required`."""
        self.store.ensure_open()
        self.store.partial_clone.fetch_missing_objects(required)
        return self.store.git

    def get_object_reader(self, *required: Commit) -> ObjectReader:
        """Return a reader that can read every file of `required`."""
        self.get_store_git(*required)
        return self.store.objects

    def get_tree_id(self, commit: Commit) -> str:
        return self.get_object_reader(commit).get_tree_id(commit)

    def find_entry(self, commit: Commit, path: str) -> TreeEntry | None:
        """Return the file, directory, symbolic link or submodule at `path`, or None."""
        objects = self.get_object_reader(commit)
        return objects.find_entry(commit, objects.resolve_path(commit, path.removeprefix("./")))

    def read_bytes(self, commit: Commit, path: str) -> bytes | None:
        """Return the content of `path`, or None unless it is a regular file."""
        entry = self.find_entry(commit, path)
        return self.store.objects.read_content(entry.id) if entry and entry.is_file else None

    def read_text(self, commit: Commit, path: str) -> str | None:
        content = self.read_bytes(commit, path)
        return None if content is None else decode_lossless(content)

    def list_files(self, commit: Commit) -> tuple[str, ...]:
        """Return the paths of the regular files in `commit`."""
        return self.get_object_reader(commit).list_files(commit)

    def read_attributes(
        self, commit: Commit, paths: Sequence[str], names: Sequence[str]
    ) -> dict[str, dict[str, str]]:
        """Return the values of the git attributes `names` for `paths` in `commit`, by path."""
        # Git before 2.40 reads attributes only from files or an index. The run store has
        # attributes of its own for its worktrees, so this needs a separate git directory.
        store_git = self.get_store_git(commit)
        with tempfile.TemporaryDirectory(prefix="reviewgraph-") as directory:
            directories.create_git_dir(Path(directory), self.object_format, {})
            git = directories.create_private_git(Path(directory), Path(directory)).with_settings(
                **store_git.variables, GIT_OBJECT_DIRECTORY=str(self.store.path / "objects")
            )
            git("read-tree", commit)
            command = ("check-attr", "--cached", "-z", "--stdin", *names)
            fields = git.read_fields(*command, stdin=encode_paths(paths))
        attributes: dict[str, dict[str, str]] = {}
        for path, name, value in batched(fields, 3, strict=True):
            attributes.setdefault(path, {})[name] = value
        return attributes

    def search_files(
        self, commit: Commit, pattern: str, glob: str | None = None
    ) -> list[SearchMatch]:
        """Return the first lines in `commit` that match the Perl-style `pattern`.

        `glob` restricts the paths. Raise SearchError on an invalid `pattern` or a timeout.
        """
        return search_commit(self.get_store_git(commit), commit, pattern, glob)

    def list_changed_paths(self, base: Commit, head: Commit) -> tuple[str, ...]:
        git = self.get_store_git(base, head)
        return tuple(
            git.read_fields("diff-tree", "-r", "-z", "--name-only", "--no-renames", base, head)
        )

    def format_patch(self, base: Commit, head: Commit) -> str:
        """Return the difference from `base` to `head` as input for `git apply`."""
        git = self.get_store_git(base, head)
        return decode_lossless(git.read_output("diff-tree", "-p", "-M", "--binary", base, head))

    def read_messages(self, base: Commit, head: Commit, path: str | None = None) -> str:
        """Return the messages of the commits in `base..head` that change `path`, oldest first."""
        with self.store.open_history() as (git, _):
            return history.read_messages(git, base, head, path)

    def commit_files(
        self, parent: Commit, files: Mapping[str, bytes | None], message: str = ""
    ) -> Commit:
        """Commit `files` on `parent`, deleting those whose content is None.

        Raise EditError if a path is invalid or is not a regular file.
        """
        if not files:
            return parent
        git = self.get_store_git(parent)
        commit = commits.write_files_commit(git, self.store.objects, parent, files, message)
        return self._register_commit(parent, commit)

    def commit_tree(self, parent: Commit, tree: str, message: str = "") -> Commit:
        if tree == self.get_tree_id(parent):
            return parent
        commit = commits.write_tree_commit(self.store.git, tree, parent, message)
        return self._register_commit(parent, commit)

    def copy_paths(
        self, onto: Commit, source: Commit, paths: Iterable[str], message: str = ""
    ) -> Commit:
        """Copy `paths` from the commit `source` into a new commit on top of `onto`."""
        objects = self.get_object_reader(onto, source)
        names = (objects.resolve_path(onto, objects.resolve_path(source, path)) for path in paths)
        entries = {
            path: entry
            for path in map(commits.validate_path, names)
            if (entry := objects.find_entry(source, path)) != objects.find_entry(onto, path)
        }
        if not entries:
            return onto
        commit = commits.write_entries_commit(self.store.git, onto, entries, message)
        return self._register_commit(onto, commit)

    def apply_change(
        self, onto: Commit, base: Commit, head: Commit, message: str = ""
    ) -> Commit | None:
        """Apply `base..head` to `onto` as one commit. Return None on a conflict."""
        onto_tree, base_tree, head_tree = map(self.get_tree_id, (onto, base, head))
        if base_tree == head_tree:
            return onto
        if onto_tree == base_tree:
            return self.commit_tree(onto, head_tree, message)
        tree = commits.merge_trees(self.store.git, onto_tree, base_tree, head_tree)
        return self.commit_tree(onto, tree, message) if tree else None

    def create_snapshot(self) -> Commit:
        """Commit the uncommitted and untracked changes. Return HEAD if there are none."""
        return self.create_snapshot_with_notes()[0]

    def create_snapshot_with_notes(self) -> tuple[Commit, tuple[str, ...]]:
        """Return a snapshot commit of the checkout, and notes that list the omitted files."""
        head = self.resolve_commit("HEAD")
        self.store.ensure_open()
        filters = directories.list_subsections(self.config, "filter")
        exclusions = []
        if self.state_dir.is_relative_to(self.root):
            exclusions.append(f":(exclude,literal){self.state_dir.relative_to(self.root)}")
        with tempfile.TemporaryDirectory(prefix="reviewgraph-") as directory:
            user_index, index = self.worktree_git_dir / "index", Path(directory, "index")
            git = self.store.combined_git.with_settings(GIT_INDEX_FILE=str(index))
            if user_index.exists():
                shutil.copy2(user_index, index)  # Git needs its mtime to detect racy edits.
            else:
                git("read-tree", head)
            try:
                staged = stage_and_write_tree(git, exclusions, filters, self._get_omission_note)
            except UntrackedLimitError as error:
                raise UsageError(str(error)) from None
        paths_by_note: dict[str, list[str]] = {}
        for path, note in (staged.omitted | dict.fromkeys(staged.filtered, FILTERED_NOTE)).items():
            paths_by_note.setdefault(note, []).append(path)
        notes = (
            note.format(format_list(paths, MAX_NAMED_FILES))
            for note, paths in paths_by_note.items()
        )
        return self.commit_tree(head, staged.tree, SNAPSHOT_MESSAGE), tuple(notes)

    def _get_omission_note(self, path: str) -> str | None:
        """Return the note template for the untracked `path`, if a snapshot must omit the file."""
        if self.reports.contains_file(self.root / path):
            return REPORTS_NOTE
        return CREDENTIALS_NOTE if is_credential_file(self.root, path) else None

    def check_new_branch(self, name: str) -> None:
        """Raise UsageError unless `create_branch` can use `name`."""
        if "\0" in name or self.git.try_command("check-ref-format", "--branch", name) != name:
            raise UsageError(f"{name!r} cannot be the name of a branch. Choose another.")
        for other in self.git("for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads").split():
            if f"{name}/".startswith(f"{other}/") or other.startswith(f"{name}/"):
                raise UsageError(f"Branch {other!r} exists. Delete it, or choose another name.")

    def create_branch(self, name: str, base: Commit, steps: Sequence[tuple[Commit, str]]) -> Commit:
        """Create the branch `name` in the user's repository, and return its tip.

        Each of `steps` gives the tree and the message of one commit on top of `base`. The author
        is the user, if git has an identity.
        """
        self.check_new_branch(name)
        self.store.ensure_open()
        git = self.store.combined_git.with_settings(("i18n.commitEncoding", "UTF-8"))
        if not all(git.try_command("var", f"GIT_{role}_IDENT") for role in ("AUTHOR", "COMMITTER")):
            git = git.with_settings(**directories.IDENTITY_VARIABLES)
        tip = base
        for commit, message in steps:
            tip = commits.write_tree_commit(git, self.get_tree_id(commit), tip, message)
        self._export_commit(tip)
        self.git("update-ref", "--stdin", stdin=encode_lines([f"create refs/heads/{name} {tip}"]))
        return tip

    def _export_commit(self, commit: Commit) -> None:
        """Copy `commit`, and the ancestors that the user's repository lacks, from the run store."""
        options = ("--objects", "--no-object-names", "--missing=allow-any")
        with self.store.open_history() as (git, pruned_boundary):
            object_ids = git("rev-list", *options, commit, "--not", "--all").split()
        pack = self.store.git.read_output(
            "pack-objects", *PACK_OPTIONS, "--stdout", stdin=encode_lines(object_ids)
        )
        self.git("unpack-objects", "-q", stdin=pack)
        if new_boundary := pruned_boundary.intersection(object_ids):
            boundary = history.read_shallow_file(self.git_dir) | new_boundary
            history.write_shallow_file(self.git_dir, boundary)

    def _register_commit(self, parent: Commit, commit: Commit) -> Commit:
        """Pin and return the new `commit`, or return `parent` if their trees are equal."""
        self.store.partial_clone.mark_complete(commit)
        if self.get_tree_id(commit) == self.get_tree_id(parent):
            return parent
        self.pin_commits(commit)
        return commit


def _create_discovery_error(path: Path, error: GitError) -> UsageError:
    if "dubious ownership" in error.cause:
        advice = "If you trust it, run `git status` there and follow git's advice."
        return UsageError(f"The repository at {path} belongs to another user. {advice}")
    if "not a git repository (or any" in error.cause or "work tree" in error.cause:
        return UsageError(f"{path} is not in a git repository's checkout. `cd` into one first.")
    return UsageError(f"git cannot open the repository at {path}: {error.cause}")
