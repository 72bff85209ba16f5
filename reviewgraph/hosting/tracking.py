"""Map a previously posted finding to its lines in the current change."""

from collections.abc import Sequence
from difflib import SequenceMatcher
from functools import lru_cache
from typing import Literal, NamedTuple

from reviewgraph.hosting.markers import FindingMarker
from reviewgraph.records import Commit
from reviewgraph.review.context import ChangeContext
from reviewgraph.review.records import Finding
from reviewgraph.source.file import DEFINITION, SourceFile, remove_whitespace
from reviewgraph.text.masking import mask_secrets, replace_invalid_utf8

type Lines = tuple[str, ...]
"""A file's lines with normalized whitespace, so that reindenting a line does not change it."""
type Presence = Literal["intact", "outside", "rewritten", "absent"]
"""The state of a finding's code in the current change.

- `intact`: the code is unchanged and in the diff.
- `outside`: the code is unchanged and never was in the diff.
- `rewritten`: other code replaced it.
- `absent`: the cause of the finding is no longer part of the change.
"""

MIN_MOVED_CODE_LENGTH = 16
"""Shorter code, such as `return None`, occurs in other files by coincidence."""
MAX_CAUSE_PATHS = 20
CACHE_SIZE = 32


class LocatedFinding(NamedTuple):
    """A previously posted finding, mapped to the current change."""

    finding: Finding
    """Has the current path and lines. `end_line` precedes `start_line` if they were deleted."""
    presence: Presence


class CodeLocation(NamedTuple):
    """The current location of the code that a finding refers to."""

    path: str
    lines: range
    """Empty if the lines were deleted."""
    is_unchanged: bool


def build_finding_marker(
    context: ChangeContext, finding: Finding, job_key: str, run_id: str
) -> FindingMarker:
    """Return the marker with which a later run locates `finding`, reported on `context`."""
    source = context.get_source(finding.path, finding.side)
    is_in_diff = source.has_changed_line(_get_line_range(finding))
    quoted_paths = {finding.path, *(quote.path for quote in finding.evidence.quotes)}
    cause_paths = sorted(quoted_paths & context.files.keys() or context.files)
    return FindingMarker(
        finding=finding,
        commit=context.change.head,
        base=context.change.base,
        job=job_key,
        run=run_id,
        in_diff=is_in_diff,
        cause_paths=() if is_in_diff or len(cause_paths) > MAX_CAUSE_PATHS else tuple(cause_paths),
    )


class FindingLocator:
    """Locates previously posted findings in one change, and caches the files that it compares."""

    def __init__(self, context: ChangeContext) -> None:
        self._context = context
        self._repository = context.repository
        self._get_renames = lru_cache(CACHE_SIZE)(self._read_renames)
        self._get_lines = lru_cache(CACHE_SIZE)(self._read_lines)
        self._get_opcodes = lru_cache(CACHE_SIZE)(_compute_opcodes)

    def locate_finding(self, marker: FindingMarker, *, is_inline: bool) -> LocatedFinding:
        """Return the finding of `marker` with its current location and the state of its code."""
        files = self._context.files
        path, lines, is_unchanged = self._locate_code(marker)
        finding = marker.finding.model_copy(
            update={"path": path, "start_line": lines.start, "end_line": lines.stop - 1}
        )
        is_in_diff = self._context.get_source(path, finding.side).has_changed_line(lines)
        was_in_diff = marker.in_diff
        if was_in_diff is None and is_inline:
            # A marker from 0.1.0. Its comment was in a hunk, but possibly on a context line.
            was_in_diff = True
            hunks = files[path].hunks if path in files else ()
            is_in_diff = any(
                (line.new if finding.side == "head" else line.old) in lines
                for hunk in hunks
                for line in hunk.lines
            )
        if was_in_diff and not is_in_diff:
            return LocatedFinding(finding, "absent")
        cause_paths = [self._get_current_path(marker.commit, old) for old in marker.cause_paths]
        if cause_paths and files.keys().isdisjoint(cause_paths):
            return LocatedFinding(finding, "absent")
        if not is_unchanged:
            return LocatedFinding(finding, "rewritten")
        return LocatedFinding(finding, "intact" if is_in_diff else "outside")

    def _locate_code(self, marker: FindingMarker) -> CodeLocation:
        finding = marker.finding
        path = self._get_current_path(marker.commit, finding.path)
        old_commit = marker.commit if finding.side == "head" else marker.base
        old_range, is_closed = _get_line_range(finding), marker.state == "fixed"
        old = self._get_lines(old_commit, finding.path)
        # On a fix, 0.1.0 updated `commit` but not the line numbers.
        if not old or (is_closed and not marker.base):
            return self._locate_quote(finding, path)
        new = _normalize_lines(self._context.get_source(path, finding.side))
        if not 1 <= old_range.start <= len(old):  # The finding applies to the entire file.
            return CodeLocation(path, old_range, any(new))
        if is_closed:  # The lines contain the fix, so only the quote has the reported code.
            code = _normalize_lines(SourceFile(finding.quote))
        else:
            code = _slice_lines(old, old_range)
        new_range = range(old_range.start, old_range.start)
        if old_range and any(new):
            new_range = self._map_range_in_function(old, new, old_range)
        if new_range and "".join(_slice_lines(new, new_range)) == "".join(code):
            return CodeLocation(path, new_range, True)
        moved_location = None
        if finding.side == "head" and any(code):
            moved_location = self._find_moved_code(old_commit, finding.path, path, code)
        return moved_location or CodeLocation(path, new_range, False)

    def _get_current_path(self, old_commit: Commit, old_path: str) -> str:
        """Return the path on head of the file that was at `old_path` in `old_commit`."""
        if self._repository.find_entry(self._context.change.head, old_path):
            return old_path
        if new_path := self._get_renames(old_commit).get(old_path):
            return replace_invalid_utf8(new_path)
        files = self._context.files
        return next((path for path, file in files.items() if file.old_path == old_path), old_path)

    def _locate_quote(self, finding: Finding, path: str) -> CodeLocation:
        """Locate `finding` by its quote, for when the previous version of the file is unknown.

        Among several occurrences, prefer one with a changed line, and then the nearest.
        """
        source = self._context.get_source(path, finding.side)
        spans = source.find_spans(finding.quote)
        if not spans:
            is_file_level = not finding.quote.strip() and any(source.lines)
            return CodeLocation(path, _get_line_range(finding), is_file_level)

        def get_sort_key(span: range) -> tuple[bool, int]:
            return not source.has_changed_line(span), abs(span.start - finding.start_line)

        return CodeLocation(path, min(spans, key=get_sort_key), True)

    def _find_moved_code(
        self, old_commit: Commit, old_path: str, new_path: str, code: Lines
    ) -> CodeLocation | None:
        """Return the only new occurrence of `code` in `new_path`, or else in any changed file."""
        paths = [new_path]
        if len("".join(code)) >= MIN_MOVED_CODE_LENGTH:
            paths += self._context.files.keys() - {new_path}
        locations = []
        for path in paths:
            is_same_file = path == new_path
            new = _normalize_lines(self._context.get_source(path, "head"))
            if not (spans := _find_occurrences(new, code)):
                continue
            old = self._get_lines(old_commit, old_path if is_same_file else path)
            old_spans = _find_occurrences(old, code)
            if is_same_file and len(spans) < len(old_spans):
                continue
            mapped_spans = [self._map_range_in_function(old, new, span) for span in old_spans]
            added = [CodeLocation(path, span, True) for span in spans if span not in mapped_spans]
            if is_same_file and len(added) == 1:
                return added[0]
            locations += added
        return locations[0] if len(locations) == 1 else None

    def _map_range_in_function(self, old: Lines, new: Lines, span: range) -> range:
        """Map `span` within its function, since a diff can align equal lines of two functions."""
        preceding = reversed(range(span.start))
        old_start = next((index for index in preceding if DEFINITION.match(old[index])), None)
        if old_start is None or (old.count(old[old_start]), new.count(old[old_start])) != (1, 1):
            return self._map_range(old, new, span)
        new_start = new.index(old[old_start])
        old_scope, new_scope = (
            _get_function_lines(old, old_start),
            _get_function_lines(new, new_start),
        )
        if span.stop - 1 > old_start + len(old_scope):
            return self._map_range(old, new, span)
        scope_range = self._map_range(old_scope, new_scope, _shift_range(span, -old_start))
        return _shift_range(scope_range, new_start)

    def _map_range(self, old: Lines, new: Lines, span: range) -> range:
        """Return the line numbers in `new` that correspond to `span` in `old`."""
        starts, stops = [], []
        for _, old_start, old_stop, new_start, new_stop in self._get_opcodes(old, new):
            start, stop = max(old_start, span.start - 1), min(old_stop, span.stop - 1)
            if start >= stop:
                continue
            if old_stop - old_start == new_stop - new_start:
                new_start, new_stop = new_start + start - old_start, new_start + stop - old_start
            starts.append(new_start + 1)
            stops.append(new_stop + 1)
        return range(min(starts), max(stops))

    def _read_renames(self, old_commit: Commit) -> dict[str, str]:
        """Return the path on head of every file renamed since `old_commit`, by its old path."""
        if not self._repository.has_commit(old_commit):
            return {}
        head = self._context.change.head
        options = ("-r", "-z", "-M", "--name-status", "--diff-filter=R")
        git = self._repository.get_store_git(old_commit, head)
        fields = git.read_fields("diff-tree", *options, old_commit, head)
        return dict(zip(fields[1::3], fields[2::3], strict=True))

    def _read_lines(self, commit: Commit, path: str) -> Lines:
        """Return the lines of `path` at `commit`, or no lines if either does not exist."""
        if not self._repository.has_commit(commit):
            return ()
        text = self._repository.read_text(commit, path)
        return (
            ()
            if text is None
            else _normalize_lines(SourceFile(mask_secrets(replace_invalid_utf8(text))))
        )


def _get_line_range(finding: Finding) -> range:
    return range(finding.start_line, finding.end_line + 1)


def _find_occurrences(lines: Lines, code: Lines) -> list[range]:
    return [
        range(index + 1, index + 1 + len(code))
        for index, line in enumerate(lines)
        if line == code[0] and lines[index : index + len(code)] == code
    ]


def _compute_opcodes(old: Lines, new: Lines) -> Sequence[tuple[str, int, int, int, int]]:
    return SequenceMatcher(None, old, new).get_opcodes()


def _get_function_lines(lines: Lines, start: int) -> Lines:
    """Return the lines from index `start` up to the next definition."""
    following = range(start + 1, len(lines))
    stop = next((index for index in following if DEFINITION.match(lines[index])), len(lines))
    return lines[start:stop]


def _slice_lines(lines: Lines, span: range) -> Lines:
    return lines[span.start - 1 : span.stop - 1]


def _shift_range(span: range, offset: int) -> range:
    return range(span.start + offset, span.stop + offset)


def _normalize_lines(source: SourceFile) -> Lines:
    """Remove whitespace, except the single spaces that `DEFINITION` needs to match a line."""
    return tuple(
        " ".join(line.split()) if DEFINITION.match(line) else remove_whitespace(line)
        for line in source.lines
    )
