"""Helpers that create git repositories with reproducible commit ids."""

import os
from collections.abc import Mapping
from pathlib import Path

from bench.process import run_command

type FileTree = dict[str, bytes]
"""File contents by relative path."""

GIT_ENV = frozendict(
    GIT_CONFIG_GLOBAL=os.devnull,
    GIT_CONFIG_NOSYSTEM="1",
    **{
        f"GIT_{role}_{key}": value
        for role in ("AUTHOR", "COMMITTER")
        for key, value in (
            ("NAME", "Developer"),
            ("EMAIL", "developer@example.invalid"),
            ("DATE", "2020-01-01T00:00:00Z"),
        )
    },
)


def run_git(repo: Path, *args: object) -> str:
    """Run git in `repo` without the user's configuration, and return its stdout."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    # A large commit would start a background gc, which makes an explicit `git gc` fail.
    return run_command("git", "-c", "gc.auto=0", "-C", repo, *args, env={**env, **GIT_ENV}).strip()


def commit_files(repo: Path, message: str, files: Mapping[str, bytes | None]) -> None:
    """Write `files` to `repo` and commit them. A value of None deletes the file."""
    for name, content in files.items():
        path = repo / name
        if content is None:
            path.unlink(missing_ok=True)
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
    run_git(repo, "add", "--all", "--force")
    run_git(repo, "commit", "--message", message)


def create_change_repository(repo: Path, base: FileTree, head: FileTree) -> None:
    """Commit `base` on the branch `main` and `head` on `change`, which stays checked out."""
    repo.mkdir(parents=True, exist_ok=True)
    run_git(repo, "init", "--initial-branch=main")
    commit_files(repo, "Initial commit", base)
    run_git(repo, "switch", "--create", "change")
    commit_files(repo, "Update package", dict.fromkeys(base) | head)
