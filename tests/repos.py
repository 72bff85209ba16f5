"""Real git repositories for tests."""

import os
import subprocess
from pathlib import Path

ENVIRONMENT = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_AUTHOR_NAME": "Test",
    "GIT_AUTHOR_EMAIL": "test@example.com",
    "GIT_COMMITTER_NAME": "Test",
    "GIT_COMMITTER_EMAIL": "test@example.com",
}


class Repo:
    """The repository at `path`, initialized with the branch `main` unless it exists."""

    def __init__(self, path, *init_options):
        self.path = Path(path)
        if not (self.path / ".git").exists():
            self.path.mkdir(parents=True, exist_ok=True)
            self.run_git("init", "-q", "-b", "main", *init_options)

    @property
    def state_dir(self):
        return self.path / ".git/reviewgraph"

    def list_pins(self):
        """Return the ref files that pin commits in the run store."""
        return list(self.state_dir.glob("runs-*.git/refs/reviewgraph/*/*"))

    def run_git(self, *args):
        """Run git with `args`, and return its stdout without the final newline."""
        inherited = {
            name: value for name, value in os.environ.items() if not name.startswith("GIT_")
        }
        process = subprocess.run(
            ["git", "-c", "maintenance.auto=false", *map(str, args)],
            cwd=self.path,
            env=inherited | ENVIRONMENT,
            capture_output=True,
        )
        assert process.returncode == 0, process.stderr.decode(errors="replace")
        return process.stdout.decode(errors="surrogateescape").removesuffix("\n")

    def write_files(self, files):
        """Write each text or bytes value in `files` unchanged. A value of None deletes the file."""
        for name, content in files.items():
            path = self.path / name
            if content is None:
                path.unlink()
            else:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content.encode() if isinstance(content, str) else content)

    def create_commit(self, message, files=None):
        """Write `files`, commit all changes and return the commit id."""
        self.write_files(files or {})
        self.run_git("add", "-A")
        self.run_git("commit", "-q", "--allow-empty", "-m", message)
        return self.run_git("rev-parse", "HEAD")

    def create_clone(self, path, *options):
        self.run_git("clone", "-q", *options, self.path.as_uri(), path)
        return Repo(path)


def make_change(path, base, head):
    """Commit the files `base` to `main`, then `head` to the checked-out branch `change`."""
    repo = Repo(path)
    repo.create_commit("Start", base)
    repo.run_git("checkout", "-q", "-b", "change")
    repo.create_commit("Change", head)
    return repo
