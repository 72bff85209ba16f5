"""Reject a draft that corrupts or loses files, and restore its encodings and line endings."""

from collections.abc import Iterable

from reviewgraph.git.command import decode_lossless
from reviewgraph.git.commits import EditError
from reviewgraph.git.renames import count_code_lines, read_changes
from reviewgraph.git.repository import Repository
from reviewgraph.migrate.records import DraftPatch, ModuleTask
from reviewgraph.migrate.scope import confine_changes, find_ignored_outputs
from reviewgraph.migrate.scripts import read_command_source
from reviewgraph.patches.command_output import sanitize_output
from reviewgraph.patches.records import CheckFailure
from reviewgraph.paths import is_manifest
from reviewgraph.records import Commit
from reviewgraph.source.preservation import preserve_encoding_and_line_endings
from reviewgraph.text.formatting import format_list
from reviewgraph.workspace.testing.results import Execution
from reviewgraph.workspace.workspace import IGNORED_FILES

MAX_SUMMARY_CHARACTERS = 600
ENCODING_RESTORED_NOTE = "The original encoding and line endings were restored."


def check_ignored_files(task: ModuleTask, execution: Execution) -> CheckFailure | None:
    """Return a failure if the command created a result file that git ignores."""
    ignored_paths = decode_lossless(execution.artifacts[IGNORED_FILES]).split("\0")[:-1]
    if not (paths := find_ignored_outputs(task.module, ignored_paths)):
        return None
    detail = (
        f"The whole change was discarded, because {format_list(paths)} would not be committed. "
        "Stop ignoring such files, or have the command delete them."
    )
    return CheckFailure(cause="adds a file that git ignores", detail=detail)


def validate_draft(
    repository: Repository, task: ModuleTask, before: Commit, draft: DraftPatch, command: str
) -> DraftPatch:
    """Return `draft` with its encodings and line endings restored, or as failed if corrupted.

    `command` is the codemod or agent that produced `draft` from the commit `before`.
    """
    allowed_paths = confine_changes(repository, task.module, task.start, draft.commit).allowed_paths
    paths = set(allowed_paths).intersection(repository.list_changed_paths(before, draft.commit))
    if not paths:
        return draft
    if emptied_paths := _find_emptied_paths(repository, before, draft.commit, paths):
        detail = f"{format_list(emptied_paths)} is empty. To remove a file, delete it."
        return _reject_draft(draft, before, detail)
    source = read_command_source(repository, before, command, task.module.paths)
    return restore_encoding_and_line_endings(repository, task, before, draft, paths, source)


def restore_encoding_and_line_endings(
    repository: Repository,
    task: ModuleTask,
    before: Commit,
    draft: DraftPatch,
    paths: Iterable[str],
    command_source: str = "",
) -> DraftPatch:
    """Restore the encoding and line endings of `paths` from `before`, or reject `draft`.

    A conversion is retained if the task or `command_source` requests it.
    """
    request_text = task.rules.request_text
    try:
        commit = preserve_encoding_and_line_endings(
            repository, before, draft.commit, paths, request_text, command_source
        )
    except EditError as error:
        return _reject_draft(draft, before, str(error))
    if commit == draft.commit:
        return draft
    summary = f"{draft.summary} {ENCODING_RESTORED_NOTE}".strip()
    return draft.model_copy(update={"commit": commit, "summary": summary})


def _reject_draft(draft: DraftPatch, before: Commit, detail: str) -> DraftPatch:
    failure = CheckFailure(cause="corrupts a file", detail=sanitize_output(detail))
    return DraftPatch(commit=before, failure=failure, by_codemod=draft.by_codemod)


def _find_emptied_paths(
    repository: Repository, before: Commit, after: Commit, paths: Iterable[str]
) -> list[str]:
    """Return the `paths` that had code and are now blank, unless a new file may have that code."""
    changes = read_changes(repository, before, after, paths)
    if any(old is None and count_code_lines(new) for old, new in changes.values()):
        return []
    return [
        path
        for path, (old, new) in changes.items()
        if new is not None and not new.strip() and count_code_lines(old) and not is_manifest(path)
    ]
