"""Create commits from a model's edits and new files."""

import re
from collections.abc import Sequence

from reviewgraph.git.commits import EditError, validate_path
from reviewgraph.git.encoding import (
    decode_text,
    encode_text,
    has_unknown_encoding,
    restore_bom,
    restore_line_endings,
)
from reviewgraph.git.repository import Repository
from reviewgraph.records import Commit, Edit, NewFile
from reviewgraph.text.masking import MASK

NEWLINE = re.compile(r"\r?\n")


def apply_edits(repository: Repository, commit: Commit, edits: Sequence[Edit]) -> Commit:
    """Apply `edits` to `commit` in order, atomically. Raise EditError if one is invalid."""
    texts: dict[str, str] = {}
    for edit in edits:
        path = validate_path(edit.path)
        text = texts[path] if path in texts else read_text(repository, commit, path)
        texts[path] = apply_edit(text, edit)
    contents = {
        path: encode_text(path, text, repository.read_bytes(commit, path) or b"")
        for path, text in texts.items()
    }
    return repository.commit_files(commit, contents)


def read_text(repository: Repository, commit: Commit, path: str) -> str | None:
    """Return the text of `path` in its own encoding, or None unless it is a regular file."""
    content = repository.read_bytes(commit, path)
    return None if content is None else decode_text(content)


def write_file(repository: Repository, commit: Commit, path: str, text: str) -> Commit:
    """Commit `text` as the content of `path` on top of `commit`, and return the new commit.

    An existing file retains its encoding, BOM and line endings.
    """
    original = repository.read_bytes(commit, path) or b""
    old = decode_text(original)
    if MASK in text and MASK not in old:
        raise EditError(f"{MASK} stands for a secret. Use `edit`, and leave that text alone.")
    if has_unknown_encoding(original):
        raise EditError("The file is not UTF-8, so rewriting it would damage it. Use `edit`.")
    if original:
        text = restore_line_endings(old, restore_bom(old, text))
    return repository.commit_files(commit, {path: encode_text(path, text, original)})


def add_files(repository: Repository, commit: Commit, files: Sequence[NewFile]) -> Commit:
    """Commit the new `files` on top of `commit`. Raise EditError if a path already exists."""
    contents: dict[str, bytes] = {}
    for file in files:
        path = validate_path(file.path)
        if path in contents or repository.find_entry(commit, path):
            raise EditError(f"{path} exists already. Give the new file another name.")
        _reject_masked_text(path, file.content)
        contents[path] = encode_text(path, file.content)
    return repository.commit_files(commit, contents)


def apply_edit(text: str | None, edit: Edit) -> str:
    """Return `text` after `edit`. A `text` of None means that the file does not exist."""
    _reject_masked_text(edit.path, edit.new)
    if not edit.old:
        if text:
            raise EditError(f"{edit.path} exists already, so `old` must quote the text to replace.")
        return edit.new
    if text is None:
        raise EditError(f"There is no file {edit.path}. To create it, leave `old` empty.")
    start, end = _find_unique_span(text, edit)
    # Use the nearest line ending, because a file can have mixed line endings.
    nearest = NEWLINE.search(text, start)
    newline = nearest[0] if nearest else "\r\n" if "\r\n" in text else "\n"
    return text[:start] + NEWLINE.sub(newline, edit.new) + text[end:]


def _find_unique_span(text: str, edit: Edit) -> tuple[int, int]:
    """Return the start and end offsets of `edit.old`, which must occur once in `text`."""
    lines = map(re.escape, NEWLINE.split(edit.old))
    pattern = re.compile(r"(?:\r\n|(?<!\r)\n)".join(lines))
    first = pattern.search(text)
    if first is None:
        message = f"`old` is not in {edit.path}. Quote it exactly, indentation too."
        if MASK in edit.old:
            message += " It holds a masked secret: quote only the text beside it."
        raise EditError(message)
    if second := pattern.search(text, first.start() + 1):
        first_line, second_line = (text.count("\n", 0, m.start()) + 1 for m in (first, second))
        raise EditError(
            f"`old` stands more than once in {edit.path} (lines {first_line} and {second_line}). "
            "Quote more of the text around it."
        )
    return first.span()


def _reject_masked_text(path: str, new: str) -> None:
    if MASK in new:
        raise EditError(
            f"{MASK} stands for a hidden secret and cannot be written to {path}. "
            "Leave that part of the line out of the edit."
        )
