"""Check out submodules in a worktree from the user's local copies. Nothing is fetched."""

import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from reviewgraph.git.command import Git
from reviewgraph.git.objects import SUBMODULE
from reviewgraph.records import Commit


def list_submodules(git: Git, commit: Commit) -> dict[str, Commit]:
    """Return the commit of each submodule of `commit`, by path."""
    rows = (row.split("\t", 1) for row in git.read_fields("ls-tree", "-rdz", commit))
    return {path: entry.split()[2] for entry, path in rows if entry.startswith(SUBMODULE)}


def check_out_submodules(
    git: Git, commits: Mapping[str, Commit], user_checkout: Path, worktree: Path
) -> None:
    """Write the files of `commits` into their empty directories in `worktree`, recursively."""
    for path, commit in commits.items():
        source, target = user_checkout / path, worktree / path
        if not (source / ".git").exists() or target.resolve() != target:
            continue
        objects_directory = Git(source).try_command(
            "rev-parse", "--path-format=absolute", "--git-path", "objects"
        )
        if not objects_directory:
            continue
        with tempfile.TemporaryDirectory(prefix="reviewgraph-") as directory:
            submodule_git = replace(
                git.with_settings(
                    GIT_OBJECT_DIRECTORY=objects_directory, GIT_INDEX_FILE=f"{directory}/index"
                ),
                cwd=target,
                options=(*git.options, f"--work-tree={target}"),
            )
            if submodule_git.try_command("read-tree", "--reset", "-u", commit) is not None:
                check_out_submodules(git, list_submodules(submodule_git, commit), source, target)
