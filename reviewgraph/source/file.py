"""One version of a text file, addressed by 1-based line numbers."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate
from typing import Self

from reviewgraph.git.repository import Repository
from reviewgraph.records import Commit, Edit
from reviewgraph.text.masking import make_excerpt

DEFINITION = re.compile(r"\s*(?:(?:pub|export|async) )*(?:def|class|func|fn|function) .*?\w+")
"""Matches a function or class definition in common languages, up to the end of its name."""
_DIFF_MARKER = re.compile(r"^[-+]", re.MULTILINE)
_LINE_NUMBER = re.compile(r"^\s*\d+(?:[:|\t] ?|  )", re.MULTILINE)
_MAX_QUOTED_LINES = 12


def remove_whitespace(text: str) -> str:
    return "".join(text.split())


class SourceFile:
    """A file's text, with methods to search, quote and edit it. Line ranges are inclusive.

    `changed_lines` holds the numbers of the lines that the change added or removed.
    """

    def __init__(
        self, text: str, changed_lines: frozenset[int] = frozenset(), *, path: str = ""
    ) -> None:
        self.text = text
        self.changed_lines = changed_lines
        self.path = path

    @classmethod
    def from_commit(cls, repository: Repository, commit: Commit, path: str) -> Self:
        """Read `path` at `commit`. A missing file is empty."""
        return cls(repository.read_text(commit, path) or "", path=path)

    @cached_property
    def lines(self) -> list[str]:
        """The lines without a BOM. Those of a CRLF file retain their carriage return."""
        return self.text.removeprefix("\ufeff").split("\n")

    def get_line(self, number: int) -> str:
        """Return line `number` without its line ending, or "" if it is out of range."""
        return self.lines[number - 1].rstrip("\r") if 0 < number <= len(self.lines) else ""

    def get_text(self, start: int, end: int) -> str:
        """Return lines `start` to `end`, with LF line endings."""
        return "\n".join(line.removesuffix("\r") for line in self.lines[start - 1 : end])

    def quote_lines(self, start: int, end: int) -> str:
        """Return lines `start` to `end` for a report: truncated, and with secrets masked."""
        numbers = range(start, min(end + 1, start + _MAX_QUOTED_LINES))
        return make_excerpt("\n".join(map(self.get_line, numbers)))

    def has_changed_line(self, span: range) -> bool:
        return not self.changed_lines.isdisjoint(span)

    def find_scope(self, number: int) -> str | None:
        """Return the start of the nearest definition at or above line `number`."""
        matches = filter(None, map(DEFINITION.match, reversed(self.lines[:number])))
        return next((match[0] for match in matches), None)

    def find_spans(self, quote: str) -> list[range]:
        """Return the line numbers of every occurrence of `quote`, ignoring whitespace.

        If there is none, retry without the diff markers or line numbers that a model may copy.
        """
        for variant in (quote, _DIFF_MARKER.sub("", quote), _LINE_NUMBER.sub("", quote)):
            if spans := list(self._find_occurrences(remove_whitespace(variant))):
                return spans
        return []

    def build_edit(self, start: int, end: int, replacement: str) -> Edit:
        """Return an edit that replaces lines `start` to `end`, with enough context to be unique."""
        context_size = 0
        while True:
            above = self.lines[max(start - 1 - context_size, 0) : start - 1]
            below = self.lines[end : end + context_size]
            old = "\n".join([*above, *self.lines[start - 1 : end], *below])
            if self.text.find(old) == self.text.rfind(old):
                return Edit(path=self.path, old=old, new="\n".join([*above, replacement, *below]))
            context_size = max(context_size * 2, 1)

    @cached_property
    def _search_index(self) -> tuple[str, list[int]]:
        """The text without whitespace, and the offset in it at which each line starts."""
        compact_lines = list(map(remove_whitespace, self.lines))
        return "".join(compact_lines), [0, *accumulate(map(len, compact_lines))]

    def _find_occurrences(self, compact_quote: str) -> Iterator[range]:
        compact_text, line_offsets = self._search_index
        offset = compact_text.find(compact_quote) if compact_quote else -1
        while offset >= 0:
            end_offset = offset + len(compact_quote)
            last_line = bisect_right(line_offsets, end_offset - 1)
            yield range(bisect_right(line_offsets, offset), last_line + 1)
            offset = compact_text.find(compact_quote, end_offset)
