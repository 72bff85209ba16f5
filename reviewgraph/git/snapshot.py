"""Stage the files of a checkout, and write them as a git tree."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from reviewgraph.errors import ReviewgraphError
from reviewgraph.git.command import Git, encode_paths

MAX_NEW_FILES = 20_000
MAX_NEW_BYTES = 256 * 2**20


class UntrackedLimitError(ReviewgraphError):
    """The untracked files exceed MAX_NEW_FILES or MAX_NEW_BYTES, as a data set would."""


class StagedTree(NamedTuple):
    tree: str
    filtered: tuple[str, ...]
    """New or modified files that keep their staged version, because they have a git filter."""
    omitted: dict[str, str]
    """The untracked files that are not in the tree, each with the reason."""


def stage_and_write_tree(
    git: Git,
    exclusions: Sequence[str] = (),
    filters: Sequence[str] = (),
    get_omission_reason: Callable[[str], str | None] = lambda _: None,
) -> StagedTree:
    """Stage every file that is not ignored or in `exclusions`, and write the index as a tree.

    An untracked file for which `get_omission_reason` returns a reason is never written to the
    object store, unless it is a tracked file that was only moved.

    Files with one of the git `filters` are not restaged. `git add` is not used: it would recurse
    into submodules with their own settings, and fail on a nested repository.
    """
    pathspecs = ("--", ".", *exclusions)
    rows = git.read_fields(
        "diff-files", "-z", "--name-status", "--ignore-submodules=dirty", *pathspecs
    )
    statuses = dict(zip(rows[1::2], rows[::2], strict=True))
    deleted = [path for path, status in statuses.items() if status == "D"]
    deleted_blobs = _get_blob_ids(git, deleted)
    _update_index(git, deleted, "--force-remove")
    others = git.read_fields("ls-files", "-z", "--others", "--exclude-standard", *pathspecs)
    untracked = [path for path in others if not path.endswith("/")]
    modified = [path for path in statuses if statuses[path] != "D"]
    filtered = _find_filtered_paths(git, modified + untracked, filters)
    _check_untracked_size(git, [path for path in untracked if path not in filtered])
    omitted = {
        path: reason
        for path in untracked
        if (reason := get_omission_reason(path))
        and not (deleted_blobs and git.try_command("hash-object", "--", path) in deleted_blobs)
    }
    included = [
        path for path in modified + untracked if path not in filtered and path not in omitted
    ]
    _update_index(git, included, "--add", "--remove", "--replace")
    tree = git("write-tree", "--missing-ok")
    return StagedTree(tree, tuple(sorted(filtered - omitted.keys())), omitted)


def _get_blob_ids(git: Git, paths: list[str]) -> set[str]:
    """Return the blob ids that the index has for `paths`."""
    if not paths:
        return set()
    rows = (row.partition("\t") for row in git.read_fields("ls-files", "-z", "--stage"))
    blob_ids = {path: entry.split()[1] for entry, _, path in rows}
    return {blob_ids[path] for path in paths if path in blob_ids}


def _find_filtered_paths(git: Git, paths: list[str], filters: Sequence[str]) -> set[str]:
    """Return the `paths` that have one of the git `filters`.

    Filters never run. Without its filter, such a file would be stored decrypted, or in full instead
    of as a pointer.
    """
    if not (paths and filters):
        return set()
    values = git.read_fields("check-attr", "-z", "--stdin", "filter", stdin=encode_paths(paths))[
        2::3
    ]
    return {path for path, value in zip(paths, values, strict=True) if value in filters}


def _update_index(git: Git, paths: list[str], *options: str) -> None:
    if paths:
        git("update-index", *options, "-z", "--stdin", stdin=encode_paths(paths))


def _check_untracked_size(git: Git, new: list[str]) -> None:
    if len(new) > MAX_NEW_FILES:
        excess, example = f"{len(new):,} (the limit is {MAX_NEW_FILES:,})", new[len(new) // 2]
    else:
        sizes = {path: (git.cwd / path).lstat().st_size for path in new}
        if (total := sum(sizes.values())) <= MAX_NEW_BYTES:
            return
        excess = f"{total >> 20:,} MB (the limit is {MAX_NEW_BYTES >> 20} MB)"
        example = max(sizes, key=sizes.__getitem__)
    raise UntrackedLimitError(
        f"Untracked files come to {excess}, {example!r} among them. "
        "List those that are not source code in .gitignore."
    )
