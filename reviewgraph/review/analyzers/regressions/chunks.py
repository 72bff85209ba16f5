"""Split a change into chunks of consecutive changed lines, and revert a subset of them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from reviewgraph.git.diff import DiffLine, FileDiff, compute_diff
from reviewgraph.git.repository import Repository
from reviewgraph.records import Commit
from reviewgraph.review.records import Change


@dataclass(frozen=True, eq=False)
class DiffChunk:
    """Consecutive changed lines. With no `lines`, a file-level change such as a rename."""

    file: FileDiff
    lines: tuple[DiffLine, ...]
    start_line: int
    """The chunk's first line number on head. For a pure deletion, that of the following line."""

    @property
    def added_lines(self) -> range:
        return range(
            self.start_line, self.start_line + sum(line.kind == "+" for line in self.lines)
        )


def split_change(repository: Repository, change: Change) -> list[DiffChunk]:
    """Return the chunks of every file in `change`."""
    files = compute_diff(repository, change.base, change.head)
    return [chunk for file in files for chunk in _split_file(file)]


def _split_file(file: FileDiff) -> Iterator[DiffChunk]:
    has_new_mode = file.status == "modified" and file.old_mode != file.new_mode
    if file.status == "renamed" or has_new_mode or not file.hunks:
        yield DiffChunk(file, (), 1)
    for hunk in file.hunks:
        changed_lines: list[DiffLine] = []
        start_line = next((line.new for line in hunk.lines if line.new), 1)
        for line in hunk.lines:
            if line.kind != " ":
                changed_lines.append(line)
                continue
            if changed_lines:
                yield DiffChunk(file, tuple(changed_lines), start_line)
            changed_lines, start_line = [], (line.new or 0) + 1
        if changed_lines:
            yield DiffChunk(file, tuple(changed_lines), start_line)


def revert_chunks(repository: Repository, change: Change, chunks: Sequence[DiffChunk]) -> Commit:
    """Return a commit with the content of `change.head`, but with `chunks` reverted."""
    chunks_by_path = defaultdict(list)
    for chunk in chunks:
        chunks_by_path[chunk.file.path].append(chunk)
    contents: dict[str, bytes | None] = {}
    fully_reverted_paths = []
    for path, file_chunks in chunks_by_path.items():
        file = file_chunks[0].file
        is_indivisible = file.status in ("added", "deleted") or file.kind != "text"
        if is_indivisible or not all(chunk.lines for chunk in file_chunks):
            fully_reverted_paths += [path, file.old_path]
            continue
        base_lines = (repository.read_bytes(change.base, file.old_path) or b"").split(b"\n")
        lines = (repository.read_bytes(change.head, path) or b"").split(b"\n")
        for chunk in sorted(file_chunks, key=lambda chunk: -chunk.start_line):
            removed_lines = [base_lines[line.old - 1] for line in chunk.lines if line.old]
            lines[chunk.start_line - 1 : chunk.added_lines.stop - 1] = removed_lines
        contents[path] = b"\n".join(lines)
    commit = repository.commit_files(change.head, contents)
    return repository.copy_paths(commit, change.base, fully_reverted_paths)
