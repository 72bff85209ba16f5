"""Read a commit's history: its recent ancestors and their messages."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from reviewgraph.git.command import Git
from reviewgraph.git.directories import COMMITTER_EMAIL
from reviewgraph.git.objects import ObjectReader
from reviewgraph.records import Commit
from reviewgraph.text.masking import replace_invalid_utf8, truncate_middle

MAX_ANCESTORS = 1000
MAX_MESSAGES = 30
MAX_MESSAGE_LENGTH = 2000
MAX_TOTAL_LENGTH = 8000
COMMIT_ID = re.compile(r"\b[0-9a-f]{40}(?:[0-9a-f]{24})?\b")


class CommitHistory(NamedTuple):
    """A connected set of commits, as in a shallow clone."""

    commits: frozenset[Commit]
    boundary: frozenset[Commit]
    """The `commits` that have a parent outside the set."""


def read_history(git: Git, objects: ObjectReader, tip: Commit, *exclusions: str) -> CommitHistory:
    """Return the newest MAX_ANCESTORS commits of `tip`, and their parents.

    `exclusions` are `git rev-list` arguments that end the history sooner.
    """
    options = ("--parents", f"--max-count={MAX_ANCESTORS}")
    rows = [row.split() for row in git("rev-list", *options, tip, *exclusions, "--").splitlines()]
    commits = frozenset({tip}.union(*rows))
    # `git rev-list` hides the parents of a shallow clone's oldest commits.
    candidates = commits - {commit for commit, *parents in rows if parents}
    boundary = (
        commit for commit in candidates if not commits.issuperset(objects.read_parents(commit))
    )
    return CommitHistory(commits, frozenset(boundary))


def read_shallow_file(git_dir: Path) -> set[Commit]:
    """Return the commits whose parents git ignores in `git_dir`. A full clone has none."""
    path = git_dir / "shallow"
    return set(path.read_text().split()) if path.exists() else set()


def write_shallow_file(git_dir: Path, boundary: Iterable[Commit]) -> None:
    """Replace the `shallow` file of `git_dir`, using git's lock protocol."""
    lock_file = git_dir / "shallow.lock"
    with lock_file.open("x") as file:
        file.write(format_shallow_file(boundary))
    lock_file.replace(git_dir / "shallow")


def format_shallow_file(boundary: Iterable[Commit]) -> str:
    return "".join(f"{commit}\n" for commit in sorted(boundary))


def read_messages(git: Git, base: Commit, head: Commit, path: str | None) -> str:
    """Return the messages of the user's commits in `base..head` that change `path`, oldest first.

    Commit ids are removed: they change on a rebase, which would prevent the reuse of replies.
    """
    if base == head:
        return ""
    options = ("--no-merges", "--reverse", f"--max-count={MAX_MESSAGES}", "--encoding=UTF-8")
    format_options = ("--no-commit-header", "--format=%ce%n%B%x00")
    pathspecs = [f":(literal){path}"] if path else []
    rows = git.read_fields(
        "rev-list", *options, *format_options, head, f"^{base}", "--", *pathspecs
    )
    entries = (row.removeprefix("\n").partition("\n") for row in rows)
    messages = (
        truncate_middle(message.strip(), MAX_MESSAGE_LENGTH)
        for email, _, message in entries
        if email != COMMITTER_EMAIL
    )
    return truncate_middle(
        replace_invalid_utf8(COMMIT_ID.sub("(a commit)", "\n\n".join(messages))), MAX_TOTAL_LENGTH
    )
