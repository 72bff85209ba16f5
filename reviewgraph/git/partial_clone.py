"""Fetch the objects that a partial clone has not downloaded yet."""

import threading
from collections.abc import Iterable, Mapping

from reviewgraph.errors import ReviewgraphError
from reviewgraph.git.command import Git, GitError, encode_lines
from reviewgraph.git.directories import list_subsections
from reviewgraph.records import Commit


class PartialClone:
    """Fetches missing objects in advance, because a private git directory has no promisor remote.

    `user_git` fetches into the user's repository. `combined_git` also reads the run store.
    """

    def __init__(self, user_git: Git, combined_git: Git, config: Mapping[str, str]) -> None:
        self._user_git = user_git.with_settings(("fetch.negotiationAlgorithm", "noop"))
        self._combined_git = combined_git
        promisors = [
            name
            for name in list_subsections(config, "remote")
            if config.get(f"remote.{name}.promisor", "false") != "false"
        ]
        self.remote = config.get("extensions.partialclone") or next(iter(promisors), None)
        """The promisor remote, or None in a full clone."""
        self._complete_commits: set[Commit] = set()
        self._lock = threading.Lock()

    def mark_complete(self, commit: Commit) -> None:
        """Record that `commit` has all of its trees and blobs locally."""
        self._complete_commits.add(commit)

    def fetch_missing_objects(self, commits: Iterable[Commit]) -> None:
        """Fetch the trees and blobs that `commits` lack. Do nothing in a full clone."""
        if self.remote is None or not (unchecked := set(commits) - self._complete_commits):
            return
        with self._lock:
            # In a treeless clone, the missing blobs are known only after the trees are fetched.
            requested: set[str] = set()
            while missing := self._list_missing_objects(unchecked) - requested:
                self._fetch_objects(self.remote, missing)
                requested |= missing
            self._complete_commits |= unchecked

    def _list_missing_objects(self, commits: set[Commit]) -> set[str]:
        options = ("--objects", "--no-object-names", "--no-walk", "--missing=print", "--stdin")
        output = self._combined_git("rev-list", *options, stdin=encode_lines(commits))
        return {line[1:] for line in output.split("\n") if line.startswith("?")}

    def _fetch_objects(self, remote: str, object_ids: set[str]) -> None:
        options = ("--no-tags", "--no-write-fetch-head", "--recurse-submodules=no", "--stdin")
        stdin = encode_lines(sorted(object_ids))
        try:
            self._user_git("fetch", *options, "--filter=blob:none", "--", remote, stdin=stdin)
        except GitError as error:
            raise ReviewgraphError(
                f"This partial clone lacks files that {remote} did not send ({error.cause}). "
                "Check that `git fetch` works, then try again."
            ) from None
