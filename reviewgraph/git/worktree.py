"""A linked worktree of the run store, in which one command runs at a time."""

import os
import shutil
import stat
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from reviewgraph.errors import ReviewgraphError
from reviewgraph.git import submodules
from reviewgraph.git.command import GitError, decode_lossless, encode_paths
from reviewgraph.git.directories import create_private_git, write_git_files
from reviewgraph.git.encoding import BOM
from reviewgraph.git.renames import FileChange, find_required_paths, read_changes
from reviewgraph.git.repository import Repository
from reviewgraph.git.sandbox_git import SandboxGit
from reviewgraph.git.snapshot import stage_and_write_tree
from reviewgraph.records import Commit

CACHE_PATTERNS = (
    "__pycache__/\n.pytest_cache/\n.ruff_cache/\n.mypy_cache/\n.hypothesis/\n.coverage\n"
)
DEPENDENCY_DIRECTORIES = ("node_modules", "site-packages", "__pycache__", ".*_cache")
MAX_IGNORED_BYTES = 64 * 2**20
MAX_DEPTH = 100
READ_WRITE = stat.S_IRUSR | stat.S_IWUSR


class Worktree:
    """A checkout in `directory/tree`. Commands write to it, so none of its content is trusted.

    Git on the host uses the worktree's directory in the run store, which the sandbox cannot see.
    The `.git` in the checkout is a disposable copy (see `SandboxGit`).
    """

    def __init__(
        self, repository: Repository, sandbox_git: SandboxGit, directory: Path, commit: Commit
    ) -> None:
        directory = directory.resolve()
        self.commit = commit
        self.path = directory / "tree"
        self._repository = repository
        self._sandbox_git = sandbox_git
        self._directory = directory
        self._git_dir = get_linked_git_dir(repository, directory)
        self._git = repository.store.add_user_objects(
            create_private_git(self._git_dir, self.path)
        ).with_settings(("core.excludesFile", str(self._git_dir / "exclude")))

    def reset_files(self) -> None:
        """Reset the worktree to `self.commit`, discarding all changes of the previous command."""
        self._repository.get_store_git(self.commit)
        try:
            self._check_out()
        except GitError, OSError:
            try:
                remove_path(self._directory)
                self._check_out()
            except OSError as error:
                raise ReviewgraphError(f"Cannot make a worktree in {self.path}: {error}") from None

    def create_snapshot(self) -> Commit:
        """Commit all changes and return the new commit, or `self.commit` if there are none.

        An ignored file is included only if the other changes depend on it.
        """
        try:
            self._sanitize_files()
        except OSError as error:
            raise ReviewgraphError(f"Cannot read what the command left: {error}") from None
        with self._mark_dirty():
            commit = self._repository.commit_tree(self.commit, stage_and_write_tree(self._git).tree)
            if commit != self.commit and (required := self._find_required_ignored_files(commit)):
                options = ("--add", "--replace", "-z", "--stdin")
                self._git("update-index", *options, stdin=encode_paths(required))
                tree = self._git("write-tree", "--missing-ok")
                commit = self._repository.commit_tree(self.commit, tree)
            return commit

    def list_ignored_files(self) -> list[str]:
        """Return the ignored files that no snapshot contains, except dependencies and caches."""
        excluded = (f":(exclude,glob)**/{name}/**" for name in DEPENDENCY_DIRECTORIES)
        options = ("-z", "--others", "--ignored", "--exclude-standard")
        return self._git.read_fields("ls-files", *options, "--", ".", *excluded)

    def _find_required_ignored_files(self, commit: Commit) -> list[str]:
        """Return the ignored files that `commit` moves code to or references."""
        ignored, remaining_bytes = {}, MAX_IGNORED_BYTES
        # Build output is usually nested deeper than source files.
        for path in sorted(self.list_ignored_files(), key=lambda path: path.count("/")):
            status = (self.path / path).lstat()
            is_readable = stat.S_ISREG(status.st_mode) and status.st_mode & stat.S_IRUSR
            if is_readable and status.st_size <= remaining_bytes:
                ignored[path] = FileChange(None, (self.path / path).read_bytes())
                remaining_bytes -= status.st_size
        if not ignored:
            return []
        repository = self._repository
        changed = repository.list_changed_paths(self.commit, commit)
        changes = read_changes(repository, self.commit, commit, changed)
        return find_required_paths(changes, ignored, repository.list_files(commit))

    def _check_out(self) -> None:
        if not (self._directory / "commit").exists():
            remove_path(self._directory)
            remove_path(self._git_dir)
        self._directory.mkdir(exist_ok=True)
        self._link_to_store()
        if self.path.is_symlink():
            self.path.unlink()
        self.path.mkdir(exist_ok=True)
        with self._mark_dirty():
            remove_path(self.path / ".git")
            self._sanitize_files(reset_modes=True)
            self._git("read-tree", "--reset", "-u", self.commit)
            self._git("clean", "-ffdxq")
            self._reset_submodules()
            index = self._git_dir / "index"
            self._sandbox_git.create_git_dir(self.path / ".git", self.commit, index)

    def _link_to_store(self) -> None:
        """Write the administrative files of `git worktree add`, and the ignore patterns."""
        files = {
            "commondir": "../..\n",
            "gitdir": f"{self.path / '.git'}\n",
            "exclude": self._read_ignore_patterns(),
            "HEAD": f"{self.commit}\n",
        }
        write_git_files(self._git_dir, files)

    @contextmanager
    def _mark_dirty(self) -> Iterator[None]:
        """Remove the `commit` file during the block, so an interrupted update is not reused."""
        (self._directory / "commit").unlink(missing_ok=True)
        yield
        (self._directory / "commit").write_text(self.commit)

    def _sanitize_files(self, *, reset_modes: bool = False) -> None:
        """Reset directory modes, and delete nested `.git` entries and special files.

        Git would skip those entries or block on a pipe. With `reset_modes`, also delete the files
        that their owner cannot read and write, so that git restores them.
        """
        directory_mode = stat.S_IMODE(self._git_dir.stat().st_mode)
        pending = [(str(self.path), 0)]
        while pending:
            directory, depth = pending.pop()
            if depth > MAX_DEPTH:
                raise OSError(f"directories are nested over {MAX_DEPTH} deep")
            if stat.S_IMODE(os.lstat(directory).st_mode) != directory_mode:
                Path(directory).chmod(directory_mode)
            with os.scandir(directory) as entries:
                for entry in entries:
                    if entry.name == ".git":
                        if depth:
                            remove_path(Path(entry))
                    elif entry.is_dir(follow_symlinks=False):
                        pending.append((entry.path, depth + 1))
                    elif not (entry.is_file(follow_symlinks=False) or entry.is_symlink()):
                        Path(entry).unlink()
                    elif reset_modes and _lacks_read_write_permission(entry):
                        # Git tracks only the executable bit, but it restores a missing file.
                        Path(entry).unlink()

    def _reset_submodules(self) -> None:
        """Empty and check out the submodules' directories, which `git read-tree` skips."""
        commits = submodules.list_submodules(self._git, self.commit)
        for directory in (self.path / path for path in commits):
            if directory.resolve() == directory:
                remove_path(directory)
                directory.mkdir(parents=True)
        submodules.check_out_submodules(self._git, commits, self._repository.root, self.path)

    def _read_ignore_patterns(self) -> str:
        """Return CACHE_PATTERNS and the user's ignore patterns, in ascending precedence."""
        repository = self._repository
        global_file = Path(repository.config.get("core.excludesfile", "")).expanduser()
        global_patterns, local_patterns = (
            decode_lossless(path.read_bytes()).removeprefix(BOM) if path.is_file() else ""
            for path in (repository.root / global_file, repository.git_dir / "info/exclude")
        )
        return f"{global_patterns}\n{CACHE_PATTERNS}{local_patterns}"


def get_linked_git_dir(repository: Repository, directory: Path) -> Path:
    """Return the run store's administrative directory for the worktree in `directory`."""
    return repository.store.path / "worktrees" / f"{directory.parent.name}-{directory.name}"


def _lacks_read_write_permission(entry: os.DirEntry[str]) -> bool:
    return entry.stat(follow_symlinks=False).st_mode & READ_WRITE != READ_WRITE


def remove_path(path: Path) -> None:
    """Delete the file or directory at `path`, without following symbolic links."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    try:
        shutil.rmtree(path)
    except OSError, RecursionError:
        # These commands handle inaccessible directories and any depth.
        subprocess.run(["chmod", "-R", "u+rwX", path], capture_output=True, check=False)
        result = subprocess.run(["rm", "-rf", path], capture_output=True, check=False)
        if result.returncode:
            raise OSError(result.stderr.decode(errors="replace")[:300]) from None
