"""Render a fix as a patch and as a pull request suggestion. Both are byte-exact."""

import re
from tempfile import NamedTemporaryFile

from reviewgraph.git.command import decode_lossless
from reviewgraph.git.diff import Hunk, compute_diff
from reviewgraph.git.repository import Repository
from reviewgraph.records import Commit
from reviewgraph.review.records import Suggestion
from reviewgraph.text.formatting import sanitize_text
from reviewgraph.text.masking import mask_secrets, replace_invalid_utf8

# The text after the second `@@` quotes a distant line of the file, and `git apply` ignores it.
_HUNK_HEADER = re.compile(r"^(@@ [-+\d, ]+ @@).*", re.MULTILINE)
_BYTE_ORDER_MARK = "\ufeff"


def build_patch(repository: Repository, head: Commit, fixed: Commit) -> str | None:
    """Return the patch from `head` to `fixed`, or None if it would expose a secret.

    The patch is never masked or escaped, because `git apply` must accept it as displayed.
    """
    git = repository.get_store_git(head, fixed)
    for context_option in ("-U3", "-U1"):
        patch = decode_lossless(
            git.read_output("diff-tree", "-p", "--binary", context_option, head, fixed)
        )
        patch = _HUNK_HEADER.sub(r"\1", patch)
        if sanitize_text(patch) == patch.replace("\r\n", "\n") and "GIT binary patch" not in patch:
            return patch
    # Bytes that are not printable UTF-8 need git's binary form, which encodes entire files.
    paths = repository.list_changed_paths(head, fixed)
    texts = (
        replace_invalid_utf8(repository.read_text(commit, path) or "")
        for commit in (head, fixed)
        for path in paths
    )
    if any(mask_secrets(text) != text for text in texts):
        return None
    with NamedTemporaryFile("w") as attributes_file:
        print("* binary", file=attributes_file, flush=True)
        git = git.with_settings(
            ("core.attributesFile", attributes_file.name), ("core.quotePath", "true")
        )
        return decode_lossless(git.read_output("diff-tree", "-p", "--binary", head, fixed))


def build_suggestion(
    repository: Repository, head: Commit, fixed: Commit, path: str
) -> Suggestion | None:
    """Return the replacement of one line range of `path` that turns `head` into `fixed`.

    Return None if a suggestion cannot express the fix exactly. The caller then shows the patch.
    """
    match compute_diff(repository, head, fixed):
        case [file] if file.path == path and file.status == "modified" and len(file.hunks) == 1:
            if file.kind != "text" or file.old_mode != file.new_mode:
                return None
        case _:
            return None
    try:
        old_text, new_text = (
            (repository.read_bytes(commit, path) or b"").decode() for commit in (head, fixed)
        )
    except UnicodeDecodeError:
        return None
    # A Markdown code block has no line endings, and GitHub does not specify which it writes.
    if "\r" in old_text:
        return None
    line_numbers, replacement = _get_replacement(file.hunks[0])
    text = "\n".join(replacement)
    if not line_numbers or sanitize_text(text) != text or (replacement and not text.strip()):
        return None
    old_lines = old_text.split("\n")
    if line_numbers[-1] == len(old_lines):  # the last line, which has no final newline
        return None
    if line_numbers[0] == 1 and _BYTE_ORDER_MARK in (old_text[:1], new_text[:1]):
        return None
    suggested_lines = [
        *old_lines[: line_numbers[0] - 1],
        *replacement,
        *old_lines[line_numbers[-1] :],
    ]
    if "\n".join(suggested_lines) != new_text:
        return None
    return Suggestion(start_line=line_numbers[0], end_line=line_numbers[-1], text=text)


def _get_replacement(hunk: Hunk) -> tuple[list[int], list[str]]:
    """Return the numbers of the lines that `hunk` replaces, and the lines that replace them."""
    edited_indexes = [index for index, line in enumerate(hunk.lines) if line.kind != " "]
    first, last = edited_indexes[0], edited_indexes[-1]
    if not any(line.old for line in hunk.lines[first : last + 1]):
        # A suggestion replaces at least one line, so an insertion includes an adjacent line.
        first, last = (first - 1, last) if first else (first, last + 1)
    lines = hunk.lines[first : last + 1]
    replacement = [line.text for line in lines if line.kind != "-"]
    return [line.old for line in lines if line.old], replacement
