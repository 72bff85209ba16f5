"""The `read` and `search` tools. They read a commit, so they cannot access any other file."""

import posixpath
import re
from itertools import islice

from reviewgraph.agent.schemas import ToolCallError
from reviewgraph.agent.tool_arguments import ReadArguments, SearchArguments
from reviewgraph.git.edits import read_text
from reviewgraph.git.repository import Repository
from reviewgraph.records import Commit
from reviewgraph.text.masking import mask_secrets, replace_invalid_utf8

PAGE_LENGTH = 24_000
MAX_LINE_LENGTH = 2000
MAX_ENTRIES = 300
MAX_MATCHES = 100
MAX_MATCH_LENGTH = 200
_POSSIBLE_KEY_LINE = re.compile(r"[A-Za-z0-9+/]{40}")


def normalize_path(path: str) -> str:
    """Return `path` normalized. Raise `ToolCallError` if it is outside the repository."""
    normalized = posixpath.normpath(path)
    if normalized.startswith("/") or normalized.split("/")[0] == ".." or "\0" in normalized:
        raise ToolCallError(f"{path} is outside the repository. Give a path from its root.")
    return normalized


def read_path(repository: Repository, commit: Commit, arguments: ReadArguments) -> str:
    """Return one page of a file with line numbers, or the entries of a directory."""
    path = normalize_path(arguments.path)
    text = None if path == "." else read_text(repository, commit, path)
    if text is None:
        return _list_directory(repository.list_files(commit), path)
    if "\0" in text:
        return f"{path} is a binary file."
    lines = _split_masked_lines(text)
    start = max(arguments.start_line, 1)
    end = min(arguments.end_line or 0, len(lines))
    end = end if end >= start else len(lines)
    if start > end:
        return f"{path} has {len(lines)} lines."
    page, size = [], 0
    for line_number in range(start, end + 1):
        if size > PAGE_LENGTH:
            page.append(f"[{len(lines)} lines in all. Go on with start_line={line_number}.]")
            break
        page.append(f"{line_number}\t{_truncate_line(lines[line_number - 1], MAX_LINE_LENGTH)}")
        size += len(page[-1]) + 1
    return "\n".join(page)


def search_files(repository: Repository, commit: Commit, arguments: SearchArguments) -> str:
    """Return up to `MAX_MATCHES` matching lines as `path:line: text`."""
    matches = repository.search_files(commit, arguments.pattern, arguments.glob or None)
    lines = []
    for match in matches[:MAX_MATCHES]:
        text = match.text
        # Only the whole file shows the encoding of a line, and whether it is part of a key.
        if _POSSIBLE_KEY_LINE.search(text) or replace_invalid_utf8(text) != text:
            file_lines = _split_masked_lines(read_text(repository, commit, match.path) or "")
            text = "".join(file_lines[match.line - 1 : match.line])
        text = _truncate_line(mask_secrets(text).strip(), MAX_MATCH_LENGTH)
        lines.append(f"{match.path}:{match.line}: {text}")
    if len(matches) > MAX_MATCHES:
        lines.append("[More matches are left out. Narrow the pattern, or give a glob.]")
    return "\n".join(lines) or "No matches."


def _split_masked_lines(text: str) -> list[str]:
    """Mask `text` and then split it into lines, since a partial secret would not be detected."""
    text = mask_secrets(text).removeprefix("\ufeff").replace("\r\n", "\n")
    return text.removesuffix("\n").split("\n") if text else []


def _truncate_line(line: str, size: int) -> str:
    if len(line) <= size:
        return line
    return f"{line[:size]} [… {len(line) - size} more characters]"


def _list_directory(files: tuple[str, ...], path: str) -> str:
    prefix = "" if path == "." else f"{path}/"
    parts = (file.removeprefix(prefix).partition("/") for file in files if file.startswith(prefix))
    entries = sorted({name + slash for name, slash, _ in parts})
    if not entries:
        name = posixpath.basename(path).lower()
        similar_paths = (
            file for file in files if file.lower().rpartition("/")[2] == name and file != path
        )
        message = f"No regular file or folder is at {path}."
        if suggestions := ", ".join(islice(similar_paths, 5)):
            message += f" Try: {suggestions}"
        raise ToolCallError(message)
    if len(entries) > MAX_ENTRIES:
        entries[MAX_ENTRIES:] = [f"[… and {len(entries) - MAX_ENTRIES} more]"]
    return "\n".join(entries)
