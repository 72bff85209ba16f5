"""Format a diff for models, split it into chunks, and group the chunks into shards."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from reviewgraph.git.diff import FileDiff, Hunk
from reviewgraph.records import compute_digest
from reviewgraph.text.masking import mask_secrets, replace_invalid_utf8, truncate_middle

MAX_SHARD_CHARS = 64_000
MAX_LINE_CHARS = 20_000
"""A longer line is assumed to be data, and is truncated to `TRUNCATED_LINE_CHARS` in a prompt."""
TRUNCATED_LINE_CHARS = 2000


class ShardChunk(NamedTuple):
    """The formatted diff of one file, or a part of it if the diff exceeds the shard size."""

    path: str
    number: int
    """The 0-based index among the chunks of the file."""
    text: str


def format_file_heading(file: FileDiff) -> str:
    """Return the Markdown heading that precedes the diff of `file`."""
    details = [f"renamed from {file.old_path}" if file.status == "renamed" else file.status]
    if file.kind != "text":
        details.append(file.kind)
    if file.source_hunks is not None:
        details.append("cell outputs not shown")
    if file.status in ("modified", "renamed") and file.old_mode != file.new_mode:
        details.append(f"mode {file.old_mode} to {file.new_mode}")
    return replace_invalid_utf8(f"## {file.path} ({', '.join(details)})\n")


def format_hunk(hunk: Hunk) -> str:
    """Return `hunk` as a unified diff, with no line counts in its header."""
    old_start = next((line.old for line in hunk.lines if line.old), 0)
    new_start = next((line.new for line in hunk.lines if line.new), 0)
    lines = [
        f"@@ -{old_start} +{new_start} @@ {hunk.section}".rstrip(),
        *(f"{line.kind}{line.text}" for line in hunk.lines),
    ]
    return replace_invalid_utf8("\n".join(lines) + "\n")


def get_prompt_hunks(file: FileDiff) -> tuple[Hunk, ...]:
    """Return the hunks of `file` for a prompt. For a notebook they exclude cell outputs."""
    return file.hunks if file.source_hunks is None else file.source_hunks


def has_overlong_added_line(file: FileDiff) -> bool:
    """Return whether `split_diff` truncates an added line of `file`."""
    lines = (line for hunk in get_prompt_hunks(file) for line in hunk.lines)
    return any(line.kind == "+" and len(line.text) >= MAX_LINE_CHARS for line in lines)


def split_diff(file: FileDiff, max_chars: int = MAX_SHARD_CHARS) -> list[ShardChunk]:
    """Split the diff of `file` into chunks with at most `max_chars` of hunk text, secrets masked.

    A chunk ends between hunks if possible, and otherwise between lines.
    """
    bodies = [""]
    for hunk in get_prompt_hunks(file):
        lines = mask_secrets(format_hunk(hunk)).split("\n")
        for text in _split_text("\n".join(map(_truncate_line, lines)), max_chars):
            if len(bodies[-1]) + len(text) > max_chars:
                bodies.append("")
            bodies[-1] += text
    path, heading = replace_invalid_utf8(file.path), format_file_heading(file)
    return [
        ShardChunk(path, index, f"{heading}(continued)\n{body}" if index else heading + body)
        for index, body in enumerate(bodies)
    ]


def group_chunks(
    chunks: Sequence[ShardChunk], max_chars: int = MAX_SHARD_CHARS
) -> list[Sequence[ShardChunk]]:
    """Partition `chunks` into groups of adjacent chunks, with at most `max_chars` in a group.

    Filling the groups in order would let one longer file shift every later boundary, and so
    invalidate cached replies. Instead, adjacent groups are merged wherever they fit, in an order
    that depends only on the chunks' paths and numbers. A push then affects few groups.
    """
    # `last_index` and `sizes` are indexed by a group's first chunk, and `first_index` by its last.
    first_index, last_index = list(range(len(chunks))), list(range(len(chunks)))
    sizes = [len(chunk.text) for chunk in chunks]
    starts = set(first_index)
    boundaries = sorted(
        starts - {0}, key=lambda i: compute_digest(chunks[i].path, chunks[i].number)
    )
    for boundary in boundaries:
        start, end = first_index[boundary - 1], last_index[boundary]
        if sizes[start] + sizes[boundary] <= max_chars:
            first_index[end], last_index[start] = start, end
            sizes[start] += sizes[boundary]
            starts.remove(boundary)
    return [chunks[start : last_index[start] + 1] for start in sorted(starts)]


def _truncate_line(line: str) -> str:
    if len(line) <= MAX_LINE_CHARS:
        return line
    return truncate_middle(line, TRUNCATED_LINE_CHARS).replace("\n", " ")


def _split_text(text: str, max_chars: int) -> Iterator[str]:
    """Yield substrings of at most `max_chars`, ending at a line break where possible."""
    start = 0
    while start < len(text):
        end = text.rfind("\n", start, start + max_chars) + 1 or start + max_chars
        yield text[start:end]
        start = end
