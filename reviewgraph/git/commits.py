"""Write commits without a checkout or an index. Equal content gives an equal commit id."""

import re
from collections.abc import Mapping, Sequence

from reviewgraph.errors import ReviewgraphError
from reviewgraph.git.command import Git, GitError, encode_lossless, quote_path
from reviewgraph.git.directories import COMMIT_DATE, COMMITTER_EMAIL, COMMITTER_NAME
from reviewgraph.git.objects import DIRECTORY, FILE, SUBMODULE, SYMLINK, ObjectReader, TreeEntry
from reviewgraph.records import Commit

# Every name that a file system can treat as `.git`.
GIT_DIRECTORY = re.compile(r"(?i)(^|[/\\])(\.git|git~1)[. ]*($|[/\\:])")
IGNORED_BY_MACOS = re.compile("[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]")
MAX_NAME_BYTES, MAX_PATH_BYTES = 255, 1024
MODE_DESCRIPTIONS = {SYMLINK: "a symbolic link", SUBMODULE: "a submodule", DIRECTORY: "a folder"}


class EditError(ReviewgraphError):
    """A requested file change is invalid. The message is sent to the model that requested it."""


def validate_path(path: str) -> str:
    """Return `path` in git's normalized form. Raise EditError if no file may be written there."""
    names = [name for name in path.split("/") if name not in ("", ".")]
    if path.startswith("/") or ".." in names:
        raise EditError(f"{path!r} is outside the repository. Give a path from its root, no `..`.")
    if GIT_DIRECTORY.search(IGNORED_BY_MACOS.sub("", path)):
        raise EditError(f"{path!r} is inside .git, which cannot be changed.")
    if not names or path.endswith("/") or re.search("[\0\ud800-\udc7f\udd00-\udfff]", path):
        raise EditError(f"{path!r} is not the name of a file.")
    if (
        len(encode_lossless(path)) > MAX_PATH_BYTES
        or max(map(len, map(encode_lossless, names))) > MAX_NAME_BYTES
    ):
        raise EditError(f"{path[:60]!r}... is too long a name for a file.")
    return "/".join(names)


def write_files_commit(
    git: Git, objects: ObjectReader, parent: Commit, files: Mapping[str, bytes | None], message: str
) -> Commit:
    """Commit `files` on `parent`, deleting those whose content is None."""
    contents = {
        objects.resolve_path(parent, validate_path(path)): new for path, new in files.items()
    }
    commands = {}
    for path, content in contents.items():
        _check_parent_directories(objects, parent, path, contents)
        entry = objects.find_entry(parent, path)
        if entry and not entry.is_file and (content is not None or entry.mode != SYMLINK):
            raise EditError(f"{path!r} is {MODE_DESCRIPTIONS[entry.mode]}, not a file.")
        mode = entry.mode if entry else FILE
        commands[path] = (
            _format_deletion(path)
            if content is None
            else b"M %s inline %s\n%s"
            % (mode.encode(), quote_path(path), _format_data_command(content))
        )
    return _run_fast_import(git, f"from {parent}\n", list(commands.values()), message)


def write_entries_commit(
    git: Git, parent: Commit, entries: Mapping[str, TreeEntry | None], message: str
) -> Commit:
    """Commit the tree `entries` on `parent`, deleting each path whose entry is None."""
    commands = [
        b"M %s %s %s\n" % (entry.mode.encode(), entry.id.encode(), quote_path(path))
        if entry
        else _format_deletion(path)
        for path, entry in entries.items()
    ]
    return _run_fast_import(git, f"from {parent}\n", commands, message)


def write_single_file_commit(
    git: Git, parents: Sequence[Commit], path: str, content: bytes, date: int
) -> Commit:
    """Write a commit that contains only the file `path`, and has all of `parents`."""
    merges = "".join(f"merge {parent}\n" for parent in parents)
    command = b"M %s inline %s\n%s" % (
        FILE.encode(),
        quote_path(path),
        _format_data_command(content),
    )
    return _run_fast_import(git, merges, [command], "", f"{date} +0000")


def write_tree_commit(git: Git, tree: str, parent: Commit | None, message: str) -> Commit:
    """Write a commit of the existing `tree`. It is a root commit if `parent` is None."""
    parents = ("-p", parent) if parent else ()
    return git("commit-tree", tree, *parents, stdin=_encode_message(message))


def merge_trees(git: Git, onto: str, base: str, head: str) -> str | None:
    """Merge the trees `onto` and `head` from `base`. Return the tree id, or None on a conflict."""
    # Git before 2.40 has no --merge-base option, so `base` becomes the parent of both sides.
    root = write_tree_commit(git, base, None, "")
    sides = [write_tree_commit(git, tree, root, "") for tree in (onto, head)]
    try:
        return git("merge-tree", "--write-tree", "--no-messages", *sides)
    except GitError as error:
        if error.status == 1:
            return None
        git.check_version()
        raise


def _check_parent_directories(
    objects: ObjectReader, parent: Commit, path: str, contents: Mapping[str, bytes | None]
) -> None:
    """Raise EditError if an ancestor of `path` is not a directory once `contents` are written."""
    while path := path.rpartition("/")[0]:
        entry = objects.find_entry(parent, path)
        if path in contents:
            entry = None if contents[path] is None else TreeEntry(FILE, "")
        if entry and entry.mode != DIRECTORY:
            raise EditError(
                f"{path!r} is {MODE_DESCRIPTIONS.get(entry.mode, 'a file')}: nothing goes in it."
            )


def _run_fast_import(
    git: Git, parents: str, commands: list[bytes], message: str, date: str = COMMIT_DATE
) -> Commit:
    stream = [
        b"commit refs/new\nmark :1\n",
        f"committer {COMMITTER_NAME} <{COMMITTER_EMAIL}> {date}\n".encode(),
        _format_data_command(_encode_message(message)),
        parents.encode(),
        # Deletions sort first, which lets a directory replace a file.
        *sorted(commands),
        # A ref that is reset to nothing is never written, so imports need no lock.
        b"\nget-mark :1\nreset refs/new\n\ndone\n",
    ]
    return git("fast-import", "--quiet", "--done", stdin=b"".join(stream))


def _encode_message(message: str) -> bytes:
    return f"{message.strip() or COMMITTER_NAME}\n".replace("\0", "").encode(errors="replace")


def _format_data_command(content: bytes) -> bytes:
    return b"data %d\n%s\n" % (len(content), content)


def _format_deletion(path: str) -> bytes:
    return b"D %s\n" % quote_path(path)
