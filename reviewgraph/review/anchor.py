"""Resolve the location that a model cites to a file and a line range.

Models copy code accurately but miscount lines, so line numbers are derived from the quoted code.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

from reviewgraph.review.records import Side
from reviewgraph.source.file import SourceFile, remove_whitespace

MAX_OCCURRENCES = 200
"""The maximum number of occurrences of one quote that are compared."""
_MAX_FALLBACK_LINES = 20
_MIN_FALLBACK_LINE_CHARS = 8
_PATH_DELIMITERS = " `'\""
# A line or column number, or the parenthesized details that follow a path in a shard's heading.
_PATH_SUFFIX = re.compile(r"(?:(?::|#L|,? lines? )(\d+)[\d:L-]*| \([^()]*\))$")


class QuoteAnchor(NamedTuple):
    """An inclusive range of line numbers in the base or head version of a file."""

    side: Side
    start: int
    end: int


def parse_line_number(cited_path: str) -> int | None:
    """Return the line number in a `cited_path` such as `a.py:12` or `a.py#L12`."""
    match = _PATH_SUFFIX.search(cited_path.strip(_PATH_DELIMITERS))
    return int(match[1][:9]) if match and match[1] else None


def match_paths(cited_path: str, paths: Iterable[str]) -> list[str]:
    """Return the `paths` that `cited_path` may refer to, the longest common suffix first.

    This tolerates prefixes (`a/`, `./`, a checkout's location), missing directories, backslashes
    and differences in letter case.
    """
    cleaned = _PATH_SUFFIX.sub("", cited_path.strip(_PATH_DELIMITERS))
    cleaned = cleaned.strip(_PATH_DELIMITERS).removeprefix("## ")
    cited_components = cleaned.replace("\\", "/").casefold().split("/")[::-1]
    sort_keys = {}
    for path in paths:
        components = path.casefold().split("/")[::-1]
        if components[0] == cited_components[0]:
            is_equal = [a == b for a, b in zip(components, cited_components, strict=False)]
            common_count = [*is_equal, False].index(False)
            sort_keys[path] = (-common_count, len(components))
    return sorted(sort_keys, key=sort_keys.__getitem__)


def locate_quote(
    quote: str, head: SourceFile, base: SourceFile, line_hint: int | None = None
) -> QuoteAnchor | None:
    """Return the location of `quote` in the `head` or `base` version of a file, or None.

    Added lines are preferred to removed lines, and both to unchanged lines. Among equal
    occurrences, the one nearest to `line_hint` is chosen.
    """
    sides: tuple[tuple[Side, SourceFile], ...] = (("head", head), ("base", base))
    # A quote may mix both sides of a diff or omit its middle. Then search for its longest lines.
    lines = sorted(quote.split("\n"), key=lambda line: -len(remove_whitespace(line)))
    fallback_lines = [
        line
        for line in lines[:_MAX_FALLBACK_LINES]
        if len(remove_whitespace(line)) >= _MIN_FALLBACK_LINE_CHARS
    ]
    for texts in ([quote], fallback_lines):
        occurrences = [
            (
                not source.has_changed_line(span),
                side == "base",
                text_index,
                _compute_line_distance(source, span, line_hint),
                QuoteAnchor(side, span[0], span[-1]),
            )
            for text_index, text in enumerate(texts)
            for side, source in sides
            for span in source.find_spans(text)[:MAX_OCCURRENCES]
        ]
        if occurrences:
            return min(occurrences)[-1]
    return None


def _compute_line_distance(source: SourceFile, span: range, line_hint: int | None) -> int:
    """Return the number of lines from `span` to `line_hint`, or else to the nearest change."""
    if line_hint:
        return abs(span[0] - line_hint)
    if source.has_changed_line(span):
        return 0
    return min((abs(span[0] - number) for number in source.changed_lines), default=0)
