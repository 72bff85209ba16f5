"""The `.git` directory that commands see in a worktree.

The run store contains other runs' commits, and a command could corrupt it. So each command gets a
disposable repository with only the worktree's commit, its recent history and the tags in it.
"""

import shutil
import tempfile
import threading
from functools import cached_property
from pathlib import Path

from reviewgraph.git.command import encode_lines
from reviewgraph.git.directories import NO_CONVERSION_ATTRIBUTES, create_git_dir, write_git_files
from reviewgraph.git.history import format_shallow_file, read_history
from reviewgraph.git.repository import Repository
from reviewgraph.git.store import PACK_OPTIONS, list_objects
from reviewgraph.records import Commit, compute_digest

MAX_TEMPLATES = 4
MAX_BLOB_BYTES = 2**20
"""The repository is copied for every command, so it omits larger files."""


class SandboxGit:
    """Creates the directories from templates, which are cached in `cache_directory`."""

    def __init__(self, repository: Repository, cache_directory: Path) -> None:
        self._repository = repository
        self._store = repository.store
        self._cache_directory = cache_directory
        self._lock = threading.Lock()

    def create_git_dir(self, git_dir: Path, commit: Commit, index: Path) -> None:
        """Create `git_dir` with HEAD detached at `commit` and a copy of `index`."""
        self._store.import_commits([commit])
        original = commit
        while self._store.is_generated_commit(original):
            original = self._store.objects.read_parents(original)[0]
        shutil.copytree(self._get_or_build_template(original), git_dir)
        if commit != original:
            revisions = encode_lines([commit, f"^{original}"])
            prefix = str(git_dir / "objects/pack/pack")
            self._store.git("pack-objects", *PACK_OPTIONS, "--revs", prefix, stdin=revisions)
        write_git_files(git_dir, {"HEAD": f"{commit}\n"})
        shutil.copy2(index, git_dir / "index")

    @cached_property
    def _tags(self) -> list[list[str]]:
        """The name and the object id of each of the user's tags, and its commit if annotated."""
        option = "--format=%(refname) %(objectname) %(*objectname)"
        rows = self._repository.git("for-each-ref", option, "refs/tags").splitlines()
        return [row.rstrip(" ").split(" ") for row in rows]

    @cached_property
    def _tags_digest(self) -> str:
        return compute_digest(self._tags)

    def _get_or_build_template(self, commit: Commit) -> Path:
        with self._lock:
            template = self._cache_directory / compute_digest(commit, self._tags_digest)
            if not template.exists():
                self._cache_directory.mkdir(parents=True, exist_ok=True)
                self._evict_templates()
                with tempfile.TemporaryDirectory(dir=self._cache_directory) as directory:
                    self._build_template(Path(directory, "git"), commit)
                    try:
                        Path(directory, "git").rename(template)
                    except OSError:
                        if not template.exists():  # Else another process built it first.
                            raise
            template.touch()
            return template

    def _build_template(self, git_dir: Path, commit: Commit) -> None:
        store = self._store
        with store.open_history() as (git, _):
            history = read_history(git, store.objects, commit)
        tags = {name: ids[0] for name, *ids in self._tags if ids[-1] in history.commits}
        files = {
            "info/attributes": NO_CONVERSION_ATTRIBUTES,
            "packed-refs": "".join(f"{object_id} {name}\n" for name, object_id in tags.items()),
        }
        if history.boundary:
            files["shallow"] = format_shallow_file(history.boundary)
        create_git_dir(git_dir, self._repository.object_format, files)
        size_filter = f"--filter=blob:limit={MAX_BLOB_BYTES}"
        # A partial clone has older commits without their files. `log` and `describe` need no more.
        incomplete = store.find_missing_objects(set(history.commits))
        complete_objects = list_objects(store.git, history.commits - incomplete, size_filter)
        object_ids = [*complete_objects, *incomplete, *tags.values()]
        prefix = str(git_dir / "objects/pack/pack")
        store.git("pack-objects", *PACK_OPTIONS, prefix, stdin=encode_lines(object_ids))

    def _evict_templates(self) -> None:
        templates = sorted(self._cache_directory.iterdir(), key=lambda path: path.stat().st_mtime)
        for template in templates[: 1 - MAX_TEMPLATES]:
            # A rename is atomic, so no process finds a partly deleted template.
            with tempfile.TemporaryDirectory(dir=self._cache_directory) as directory:
                template.rename(Path(directory, "git"))
