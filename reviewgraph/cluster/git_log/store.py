"""Store a run's log in git. Each writer appends to a separate ref, so pushes never conflict.

An entry is a commit. Its additional parents are the commits that its steps created, so one ref
transfers them all. Local copies of the refs are in the run store, never in the clone.
"""

import re
import secrets
from collections.abc import Collection, Iterable
from pathlib import Path

from pydantic import ValidationError
from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_chain, wait_fixed

from reviewgraph.cluster.messages import LogEntry
from reviewgraph.errors import UsageError
from reviewgraph.git.commits import write_single_file_commit
from reviewgraph.git.remote import (
    RemoteError,
    fetch_to_store,
    get_remote_url,
    list_remote_refs,
    list_remotes,
    push_from_store,
)
from reviewgraph.git.repository import Repository
from reviewgraph.git.run_ownership import get_snapshot_parent
from reviewgraph.git.store import RUN_REFS
from reviewgraph.records import Commit
from reviewgraph.text.masking import mask_secrets

CLIENT_NAME = "home"
"""The client's name in stored ref names, which must not change."""
ENTRY_PATH = "entry.json"
NETWORK_URL = re.compile(r"(?!file:)[^/]+:")
"""Git treats a URL without a colon before its first slash as a local path."""

_retry_transfer = retry(
    retry=retry_if_exception_type(RemoteError),
    wait=wait_chain(wait_fixed(0.25), wait_fixed(1)),
    stop=stop_after_attempt(3),
    reraise=True,
)


def choose_remote(
    repository: Repository, requested_remote: str, commits: Iterable[Commit] = ()
) -> str:
    """Return `requested_remote` or else the clone's default remote, if it is reachable.

    The default remote may be public, so a snapshot of uncommitted work among `commits` requires
    an explicit `requested_remote`.
    """
    remote = requested_remote or next(iter(list_remotes(repository)), "")
    if not remote:
        raise UsageError(
            "The machines of a cluster exchange commits through a git remote, and this clone has "
            "none. Name one with --remote NAME or --remote URL."
        )
    is_hosted_default = not requested_remote and NETWORK_URL.match(
        get_remote_url(repository, remote) or ""
    )
    if is_hosted_default and any(get_snapshot_parent(repository, commit) for commit in commits):
        raise UsageError(
            f"This run would push your uncommitted work to {remote}, where others may read it. "
            f"Commit or stash the work, name a private --remote, or pass `--remote {remote}`."
        )
    try:
        list_remote_refs(repository, remote, f"{RUN_REFS}/none")
    except RemoteError as error:
        raise UsageError(
            f"Cannot reach the git remote {mask_secrets(remote)}: {error} "
            "Name another with --remote."
        ) from None
    return remote


def get_worker_name(state_dir: Path) -> str:
    """Return the name, in ref names, of the worker whose journal is in `state_dir`."""
    return f"worker-{state_dir.name}"


class GitLog:
    """One machine's access to a run's log.

    The methods block. One thread may write while another reads.
    """

    def __init__(
        self, repository: Repository, remote: str, run_id: str, machine_name: str = CLIENT_NAME
    ) -> None:
        self._repository = repository
        self._remote = remote
        self._remote_prefix = f"{RUN_REFS}/{run_id}/log/"
        # The client's copies are among the run's pins, so they retain its commits until `clean`.
        self._local_namespace = (
            f"{run_id}/seen" if machine_name == CLIENT_NAME else f"{machine_name}/{run_id}"
        )
        self._local_prefix = f"{RUN_REFS}/{self._local_namespace}/"
        self._writer_id = f"{machine_name}-{secrets.token_hex(4)}"
        self._tip: Commit | None = None
        self._seen_commits: set[Commit] = set()

    def append_entry(self, entry: LogEntry, commits: Collection[Commit]) -> None:
        """Commit `entry` locally, with `commits` as additional parents."""
        content = entry.model_copy(update={"previous_commit": self._tip}).model_dump_json().encode()
        parents = [self._tip, *sorted(commits)] if self._tip else sorted(commits)
        # A push walks history newest first until it has passed the commits to send. Entries are
        # backdated to before `commits`, so it does not walk thousands of earlier entries each time.
        commit_time = int(entry.timestamp) // 4
        git = self._repository.get_store_git()
        self._tip = write_single_file_commit(git, parents, ENTRY_PATH, content, commit_time)
        self._seen_commits.add(self._tip)

    def push_entries(self) -> None:
        self._push_refspecs([f"{self._tip}:{self._remote_prefix}{self._writer_id}"])

    @_retry_transfer
    def fetch_refs(self) -> None:
        refspec = f"+{self._remote_prefix}*:{self._local_prefix}*"
        fetch_to_store(self._repository, self._remote, [refspec])

    def read_new_entries(self) -> list[LogEntry]:
        """Return the fetched entries that this object has not read or written, oldest first."""
        entries: dict[Commit, LogEntry] = {}
        for tip in self._read_fetched_tips().values():
            commit: Commit | None = tip
            while commit and commit not in self._seen_commits:
                entries[commit] = self._read_entry(commit)
                commit = entries[commit].previous_commit
        self._seen_commits |= entries.keys()
        return sorted(entries.values(), key=lambda entry: entry.timestamp)

    def restore_remote_refs(self) -> None:
        """Push the fetched refs that were deleted from the remote when the run last ended."""
        if tips := self._read_fetched_tips():
            missing_writers = tips.keys() - self._list_remote_writers()
            self._push_refspecs(
                [f"{tips[writer]}:{self._remote_prefix}{writer}" for writer in missing_writers]
            )

    def delete_remote_refs(self) -> None:
        self._delete_writer_refs(self._list_remote_writers())

    def delete_worker_refs(self) -> None:
        """Delete this worker's local copies, and its remote ref if the client deleted the log."""
        self._repository.store.unpin_run(self._local_namespace)
        if self._tip and not any(
            writer.startswith(CLIENT_NAME) for writer in self._list_remote_writers()
        ):
            self._delete_writer_refs([self._writer_id])

    def _delete_writer_refs(self, writer_ids: Iterable[str]) -> None:
        self._push_refspecs([f":{self._remote_prefix}{writer}" for writer in writer_ids])

    def _list_remote_writers(self) -> set[str]:
        refs = list_remote_refs(self._repository, self._remote, f"{self._remote_prefix}*")
        return {ref.removeprefix(self._remote_prefix) for ref in refs}

    def _read_fetched_tips(self) -> dict[str, Commit]:
        """Return the latest fetched commit of each writer, by writer id."""
        format_option = "--format=%(refname:lstrip=-1) %(objectname)"
        output = self._repository.get_store_git()("for-each-ref", format_option, self._local_prefix)
        return dict(line.split(" ") for line in output.splitlines())

    def _read_entry(self, commit: Commit) -> LogEntry:
        try:
            return LogEntry.model_validate_json(
                self._repository.read_bytes(commit, ENTRY_PATH) or b""
            )
        except ValidationError:
            raise UsageError(
                f"{self._remote_prefix} on the remote contains an entry that this version of "
                "reviewgraph cannot read. Use the version that started the run."
            ) from None

    @_retry_transfer
    def _push_refspecs(self, refspecs: list[str]) -> None:
        if refspecs:  # With no refspec, git would push the current branch.
            push_from_store(self._repository, self._remote, refspecs)
