"""Resolve the argument of `reviewgraph review [BASE[...HEAD]]` to a `Change`."""

import re
from typing import NamedTuple

from reviewgraph.errors import UsageError
from reviewgraph.git.diff import compute_diff
from reviewgraph.git.remote import find_merge_base, list_remotes
from reviewgraph.git.repository import Repository
from reviewgraph.paths import matches_patterns
from reviewgraph.records import Commit
from reviewgraph.review.lens import LENS_DIRECTORY
from reviewgraph.review.records import Change
from reviewgraph.settings import REPOSITORY_FILE, Settings
from reviewgraph.text.formatting import format_count, format_list
from reviewgraph.text.masking import replace_invalid_utf8
from reviewgraph.workspace.testing.projects import find_test_commands

TRUNK_NAMES = ("main", "master", "develop", "trunk")
_SETTINGS_AND_LENS_PREFIXES = (f"{REPOSITORY_FILE}/", f"{LENS_DIRECTORY}/")


class _Upstream(NamedTuple):
    name: str
    commit: Commit
    extra_commit_count: int
    """The number of head's commits that are in `commit` but not in the local branch."""


def resolve_local_change(repository: Repository, revision_range: str | None) -> Change:
    """Return the change that `revision_range` selects: `BASE`, `BASE...HEAD` or `BASE..HEAD`.

    Both range forms compare with the merge base. BASE defaults to the trunk. Uncommitted changes
    are included unless HEAD is specified.
    """
    base_name, *remainder = re.split(r"\.{2,3}", (revision_range or "").strip(), maxsplit=1)
    head_name = remainder[0] if remainder else ""
    tip = repository.resolve_commit(head_name or "HEAD")
    branch = repository.current_branch
    notes: list[str] = []
    if base_name or head_name:
        base_name = base_name or "HEAD"
        base_tip = _resolve_base(repository, base_name)
        if upstream := _find_newer_upstream(repository, base_name, tip, bool(head_name)):
            notes.append(
                f"`{base_name}` is behind `{upstream.name}`, so the change leaves out "
                f"{format_count(upstream.extra_commit_count, 'commit')} from there. "
                f"To review those too, name the base `heads/{base_name}`."
            )
            base_name, base_tip = upstream.name, upstream.commit
    else:
        base_name, base_tip = _find_trunk(repository, branch, tip)
    base = find_merge_base(repository, base_tip, tip, _find_remote(repository, base_name))
    head, snapshot_notes = (tip, ()) if head_name else repository.create_snapshot_with_notes()
    title = f"{base_name}...{head_name or branch or 'HEAD'}"
    if head != tip:
        title = f"{title} with uncommitted work"
    return Change(
        base=base, head=head, title=replace_invalid_utf8(title), notes=(*notes, *snapshot_notes)
    )


def select_test_suite(
    repository: Repository, change: Change, settings: Settings
) -> tuple[Change, Settings]:
    """Select the test command of the project that `change` affects, unless `settings.test` is set.

    Return `change` with its other suites in `unrun_suites`, and `settings` with the command.
    """
    if settings.test:
        return change, settings
    changed_paths = repository.list_changed_paths(change.base, change.head)
    paths = (path for path in changed_paths if not matches_patterns(settings.exclude, path))
    test_command, *other_commands = find_test_commands(repository, change.head, paths) or [None]
    labels = tuple(
        f"`{command}`" if command else "the one at the root" for command in other_commands
    )
    change = change.model_copy(update={"unrun_suites": labels})
    return change, settings.model_copy(update={"test": test_command})


def add_edited_rules_note(repository: Repository, change: Change) -> Change:
    """Return `change` with a note if it edits the settings or lenses of the current checkout.

    A local review reads those files from the checkout, so a change can alter its own review.
    """
    files = compute_diff(repository, change.base, change.head)
    paths = {
        path
        for file in files
        for path in (file.path, file.old_path)
        if _is_settings_or_lens_path(path)
    }
    checkout = repository.create_snapshot() if paths else change.head
    used_paths = [
        path
        for path in paths
        if repository.find_entry(checkout, path) == repository.find_entry(change.head, path)
    ]
    if not used_paths:
        return change
    note = (
        f"This change edits {format_list(sorted(used_paths))}, "
        "and was reviewed under its own rules. "
        "To use the base's, check that out and name the change as BASE...HEAD."
    )
    return change.model_copy(update={"notes": (note, *change.notes)})


def _is_settings_or_lens_path(path: str) -> bool:
    """Return whether `path` is the settings file or a lens, in any letter case.

    A parent directory's path counts too, because it can be a symlink.
    """
    prefix = f"{path.lower()}/"
    return any(
        prefix.startswith(other) or other.startswith(prefix)
        for other in _SETTINGS_AND_LENS_PREFIXES
    )


def _resolve_base(repository: Repository, name: str) -> Commit:
    """Resolve `name` locally or else on a remote: a clone often has `origin/main` but no `main`."""
    remote_names = list_remotes(repository)
    for ref in (name, *(f"refs/remotes/{remote}/{name}" for remote in remote_names)):
        if commit := repository.find_commit(ref):
            return commit
    if name in TRUNK_NAMES and remote_names:
        raise UsageError(
            f"There is no branch, tag or commit {name!r}. "
            f"If {remote_names[0]} has it, run `git fetch {remote_names[0]} {name}:{name}`."
        )
    return repository.resolve_commit(name)


def _find_newer_upstream(
    repository: Repository, branch: str, tip: Commit, is_head_specified: bool
) -> _Upstream | None:
    """Return the remote's `branch` that shares more history with `tip` than the local one does."""
    local_commit = repository.find_commit(f"refs/heads/{branch}")
    if not local_commit or local_commit != repository.find_commit(branch):
        return None
    newest, max_extra_count = None, 0
    local_count = _count_commits(repository, local_commit, tip)
    for remote in list_remotes(repository):
        if commit := repository.find_commit(f"refs/remotes/{remote}/{branch}"):
            remaining_count = _count_commits(repository, commit, tip)
            # `main...origin/main` selects exactly the commits that the local branch lacks.
            if is_head_specified and not remaining_count:
                continue
            if local_count - remaining_count > max_extra_count:
                max_extra_count = local_count - remaining_count
                newest = _Upstream(f"{remote}/{branch}", commit, max_extra_count)
    return newest


def _count_commits(repository: Repository, base: Commit, tip: Commit) -> int:
    return int(repository.git("rev-list", "--count", tip, f"^{base}"))


def _find_remote(repository: Repository, branch: str) -> str | None:
    return next(
        (remote for remote in list_remotes(repository) if branch.startswith(f"{remote}/")), None
    )


def _find_trunk(repository: Repository, branch: str | None, tip: Commit) -> tuple[str, Commit]:
    """Return the name and commit of the trunk branch from which `tip` diverged most recently."""
    refs = _list_trunk_refs(repository)
    if f"refs/heads/{branch}" in refs:
        # On a trunk, the change is the unpushed commits, or else the uncommitted changes.
        upstream = repository.git.try_command("rev-parse", "--symbolic-full-name", "@{upstream}")
        for ref in (upstream, f"refs/remotes/origin/{branch}", f"refs/heads/{branch}"):
            if ref and (commit := repository.find_commit(ref)):
                refs = {ref: commit}
                break
    if not refs:
        raise UsageError(
            f"There is no {', '.join(TRUNK_NAMES[:-1])} or {TRUNK_NAMES[-1]} branch to compare "
            "with. Name the base: `reviewgraph review BASE` (HEAD, for uncommitted work alone)."
        )
    commits = list(dict.fromkeys(refs.values()))
    if len(commits) > 1:
        commits.sort(key=lambda commit: _count_commits(repository, commit, tip))
    nearest_ref = next(ref for ref, commit in refs.items() if commit == commits[0])
    return nearest_ref.split("/", 2)[2], commits[0]


def _list_trunk_refs(repository: Repository) -> dict[str, Commit]:
    """Return the local and remote branches named like a trunk or a remote's default branch."""
    namespaces = ["refs/heads", *(f"refs/remotes/{remote}" for remote in list_remotes(repository))]
    row_format = "--format=%(refname) %(objectname) %(symref)"
    output = repository.git("for-each-ref", row_format, *namespaces)
    rows = [line.split(" ") for line in output.split("\n") if line]
    commits = {ref: commit for ref, commit, _ in rows}
    default_branches = [
        target.removeprefix(ref.removesuffix("HEAD"))
        for ref, _, target in rows
        if target and ref.endswith("/HEAD")
    ]
    configured_default = repository.config.get("init.defaultbranch", TRUNK_NAMES[0])
    names = (*default_branches, *TRUNK_NAMES, configured_default)
    refs = (f"{namespace}/{name}" for name in names for namespace in namespaces)
    return {ref: commits[ref] for ref in refs if ref in commits}
