"""Parse the diff between two commits into files, hunks and numbered lines."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Literal, NamedTuple, cast

lazy from unidiff.patch import PatchSet

from reviewgraph.errors import ReviewgraphError, UsageError
from reviewgraph.git.command import decode_lossless
from reviewgraph.git.notebooks import strip_outputs
from reviewgraph.git.objects import SUBMODULE, SYMLINK
from reviewgraph.git.repository import Repository
from reviewgraph.paths import is_test
from reviewgraph.records import Commit
from reviewgraph.text.masking import exempt_paths, register_secrets

type FileStatus = Literal["added", "deleted", "modified", "renamed"]
type FileKind = Literal["text", "binary", "symlink", "submodule"]

MAX_BYTES = 64 * 2**20
MAX_LINES = 500_000
TIMEOUT_SECONDS = 60
MAX_FILE_BYTES = 16 * 2**20
"""A file above this size is diffed as binary."""
MAX_REDIFF_BYTES = 2**20
TEXT_BYTES = b"\t\n\f\r" + bytes(range(32, 256))

STATUSES: dict[str, FileStatus] = {"A": "added", "D": "deleted", "R": "renamed"}
KINDS: dict[str, FileKind] = {SYMLINK: "symlink", SUBMODULE: "submodule"}
HEADER = re.compile(r":(\d+) (\d+) \w+ \w+ (?:R\d+\0([^\0]+)|([ADMT]))\0([^\0]+)\0")


class DiffLine(NamedTuple):
    kind: Literal["+", "-", " "]
    old: int | None
    new: int | None
    text: str
    """The line's content, without its line ending."""


class Hunk(NamedTuple):
    section: str
    lines: tuple[DiffLine, ...]


@dataclass(frozen=True)
class FileDiff:
    path: str
    old_path: str
    """The same as `path`, unless the file was renamed."""
    status: FileStatus
    kind: FileKind
    old_mode: str
    """The file mode on base, such as `100644`, or `000000` if the file does not exist there."""
    new_mode: str
    hunks: tuple[Hunk, ...]
    source_hunks: tuple[Hunk, ...] | None = None
    """For a notebook, `hunks` without the outputs of its cells."""

    @cached_property
    def added_lines(self) -> frozenset[int]:
        return frozenset(line.new for line in self._iter_lines() if line.new and line.kind == "+")

    @cached_property
    def removed_lines(self) -> frozenset[int]:
        return frozenset(line.old for line in self._iter_lines() if line.old and line.kind == "-")

    @cached_property
    def affected_lines(self) -> frozenset[int]:
        """The numbers on head of the added lines, and of the lines adjacent to removed ones."""
        pairs = (pair for hunk in self.hunks for pair in pairwise(hunk.lines))
        adjacent = (
            line.new for pair in pairs if "-" in (pair[0].kind, pair[1].kind) for line in pair
        )
        return self.added_lines.union(filter(None, adjacent))

    def _iter_lines(self) -> Iterator[DiffLine]:
        return (line for hunk in self.hunks for line in hunk.lines)


def compute_diff(
    repository: Repository, base: Commit, head: Commit, context: int = 3
) -> tuple[FileDiff, ...]:
    """Return the files that differ from `base` to `head`, independent of git's settings."""
    key = (base, head, context)
    with repository.diff_lock:
        if key not in repository.diff_cache:
            repository.diff_cache[key] = _build_file_diffs(repository, base, head, context)
        return cast(tuple[FileDiff, ...], repository.diff_cache[key])


def _build_file_diffs(
    repository: Repository, base: Commit, head: Commit, context: int
) -> tuple[FileDiff, ...]:
    files = tuple(
        _rediff_as_text(repository, base, head, context, file) if file.kind == "binary" else file
        for file in _parse_diff(_run_diff_tree(repository, base, head, context))
    )
    files = tuple(_add_source_hunks(repository, base, head, file) for file in files)
    # Every step that can encounter a change's secrets reads its diff first.
    exempt_paths(path for file in files for path in (file.path, file.old_path))
    hunks = (hunk for file in files if not is_test(file.path) for hunk in file.hunks)
    added_lines = (line.text for hunk in hunks for line in hunk.lines if line.kind == "+")
    register_secrets("\n".join(added_lines))
    return files


def _rediff_as_text(
    repository: Repository, base: Commit, head: Commit, context: int, file: FileDiff
) -> FileDiff:
    """Return the text diff of a `file` that git classifies as binary, if it is mostly text.

    One NUL byte makes git treat a file as binary, and many languages allow one in a comment.
    """
    objects = repository.get_object_reader()
    for entry in (
        repository.find_entry(head, file.path),
        repository.find_entry(base, file.old_path),
    ):
        if entry and entry.is_file:
            if objects.read_size(entry.id) > MAX_REDIFF_BYTES:
                return file
            content = objects.read_content(entry.id)
            if len(content.translate(None, TEXT_BYTES)) * 50 > len(content):
                return file
    # `-a` is `--text`, which GitPython rejects as an abbreviation of `--textconv`.
    scope = ("-a", "--", f":(literal){file.old_path}", f":(literal){file.path}")
    text_diffs = _parse_diff(_run_diff_tree(repository, base, head, context, *scope))
    return next((other for other in text_diffs if other.path == file.path), file)


def _add_source_hunks(
    repository: Repository, base: Commit, head: Commit, file: FileDiff
) -> FileDiff:
    if file.kind != "text" or not file.path.lower().endswith(".ipynb"):
        return file
    old_lines, new_lines = (
        strip_outputs(repository.read_text(commit, path) or "").split("\n")
        for commit, path in ((base, file.old_path), (head, file.path))
    )
    hunks = []
    for hunk in file.hunks:
        lines = []
        for line in hunk.lines:
            source_lines, number = (new_lines, line.new) if line.new else (old_lines, line.old or 1)
            # The slice is empty for a line of a symbolic link that the notebook replaced.
            text = "".join(source_lines[number - 1 : number]).removesuffix("\r")
            if text.strip():
                lines.append(line._replace(text=text))
        if any(line.kind != " " for line in lines):
            hunks.append(Hunk(hunk.section, tuple(lines)))
    return replace(file, source_hunks=tuple(hunks))


def _run_diff_tree(
    repository: Repository, base: Commit, head: Commit, context: int, *options: str
) -> str:
    git = repository.get_store_git(base, head).with_settings(
        ("core.bigFileThreshold", str(MAX_FILE_BYTES))
    )
    command = ("diff-tree", "-r", "-z", "--raw", "-p", "-M", f"-U{context}", base, head, *options)
    try:
        output = git.read_bounded_output(*command, max_bytes=MAX_BYTES + 1, timeout=TIMEOUT_SECONDS)
    except TimeoutError:
        raise _create_size_error(f"takes git over {TIMEOUT_SECONDS} s") from None
    if len(output) > MAX_BYTES:
        raise _create_size_error(f"is over the limit of {MAX_BYTES >> 20} MB")
    if output.count(b"\n") > MAX_LINES:
        raise _create_size_error(f"is over the limit of {MAX_LINES:,} lines")
    return decode_lossless(output)


def _create_size_error(excess: str) -> UsageError:
    return UsageError(
        f"The diff {excess}. Name a nearer base, or review it in parts: "
        "`reviewgraph review BASE...HEAD`."
    )


def _parse_diff(output: str) -> tuple[FileDiff, ...]:
    """Parse the output of `git diff-tree -z --raw -p`.

    Paths come from the raw listing, because those in a patch are quoted and can be ambiguous.
    """
    listing, _, patch = output.partition("\0\0")
    headers = HEADER.findall(f"{listing}\0")
    sections = f"\n{patch}".removesuffix("\n").split("\ndiff --git ")[1:]
    # A file that changes type is printed twice: deleted, then added.
    if len(sections) != sum(2 if header[3] == "T" else 1 for header in headers):
        raise ReviewgraphError("git's list of changed files does not match its diff.")
    remaining = iter(sections)
    files = []
    for old_mode, new_mode, old_path, letter, path in headers:
        file_sections = [next(remaining) for _ in range(2 if letter == "T" else 1)]
        content_kind: FileKind = "binary" if "\nBinary files " in file_sections[-1] else "text"
        files.append(
            FileDiff(
                path=path,
                old_path=old_path or path,
                status=STATUSES.get(letter or "R", "modified"),
                kind=KINDS.get(old_mode if letter == "D" else new_mode, content_kind),
                old_mode=old_mode,
                new_mode=new_mode,
                hunks=tuple(hunk for section in file_sections for hunk in _parse_hunks(section)),
            )
        )
    return tuple(files)


def _parse_hunks(section: str) -> Iterator[Hunk]:
    if (start := section.find("\n@@ ")) < 0:
        return
    lines = f"--- a/file\n+++ b/file{section[start:]}".split("\n")
    for hunk in PatchSet(f"{line}\n" for line in lines)[0]:
        yield Hunk(
            hunk.section_header.rstrip(),
            tuple(
                DiffLine(
                    cast(Literal["+", "-", " "], line.line_type),
                    line.source_line_no,
                    line.target_line_no,
                    line.value.removesuffix("\n").removesuffix("\r"),
                )
                for line in hunk
                if line.line_type in ("+", "-", " ")
            ),
        )
