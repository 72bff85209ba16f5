"""Render blocks as plain text. The `color` module styles the same lines for a TTY."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from reviewgraph.report import blocks as b
from reviewgraph.text.formatting import sanitize_text

MAX_COLUMN_WIDTH = 64


class TerminalLine(NamedTuple):
    """One line of output, before wrapping."""

    spans: Sequence[b.Span] = ()
    indent: int = 0
    marker: str = ""
    """A prefix, such as a bullet. A wrapped line has it only on its first row."""
    wrap: bool = True


def render_document(document: b.Document) -> str:
    return "".join(_format_line(line).rstrip() + "\n" for line in build_lines(document))


def build_lines(document: b.Document) -> list[TerminalLine]:
    """Lay out `document` as lines of styled spans."""
    title = [b.Paragraph(b.Strong(document.title))] if document.title else []
    return list(
        _render_blocks([*document.preamble, *title, *document.blocks], 0, document.expand_folds)
    )


def _render_blocks(
    blocks: Iterable[b.Block], indent: int, expand_folds: bool
) -> Iterator[TerminalLine]:
    rendered = [
        (block, block_lines)
        for block in blocks
        if (block_lines := list(_render_block(block, indent, expand_folds)))
    ]
    for index, (block, block_lines) in enumerate(rendered):
        # No blank line separates nested blocks, so that a finding reads as one unit.
        if index and (not indent or isinstance(block, b.Card | b.Section)):
            yield TerminalLine()
        yield from block_lines


def _render_block(block: b.Block, indent: int, expand_folds: bool) -> Iterator[TerminalLine]:
    match block:
        case b.Paragraph(content, tone):
            yield TerminalLine(_sanitize_spans(content, tone), indent)
        case b.Notice(content, tone, items):
            yield TerminalLine(_sanitize_spans(content, tone), indent)
            yield from (TerminalLine(_sanitize_spans(item), indent, "- ") for item in items)
        case b.Bullets(items):
            yield from (TerminalLine(_sanitize_spans(item), indent, "- ") for item in items)
        case b.Listing(text, language):
            text = sanitize_text(text).rstrip("\n").expandtabs(4)
            plain: list[tuple[str, b.Tone]] = [(row, "plain") for row in text.split("\n")]
            for row, tone in b.classify_diff_lines(text) if language == "diff" else plain:
                yield TerminalLine([b.Span(row, tone=tone)], indent, "  | ", wrap=False)
        case b.Table():
            yield from _render_table(block, indent)
        case b.Section(title, children):
            if body := list(_render_blocks(children, indent, expand_folds)):
                yield TerminalLine(_sanitize_spans(b.Strong(title)), indent)
                yield from [TerminalLine(), *body] if isinstance(children[0], b.Card) else body
        case b.Card(title, children) | b.Fold(title, children):
            if expand_folds or isinstance(block, b.Card):
                yield TerminalLine(_sanitize_spans(title), indent)
                yield from _render_blocks(children, indent + 3, expand_folds)


def _render_table(table: b.Table, indent: int) -> Iterator[TerminalLine]:
    rows = [[_sanitize_spans(b.Faint(name)) for name in table.header]]
    rows += [[_sanitize_spans(cell) for cell in row] for row in table.rows]
    cell_widths = [[sum(len(span.text) for span in cell) for cell in row] for row in rows]
    widths = [min(max(column), MAX_COLUMN_WIDTH) for column in zip(*cell_widths, strict=True)]
    for row, row_widths in zip(rows, cell_widths, strict=True):
        spans = []
        for cell, cell_width, width in zip(row, row_widths, widths, strict=True):
            spans += [*cell, b.Span(" " * (max(width - cell_width, 0) + 2))]
        yield TerminalLine(spans[:-1], indent, wrap=False)


def _sanitize_spans(content: b.InlineText, tone: b.Tone = "plain") -> list[b.Span]:
    """Return the spans of `content`, masked and on one line, with `tone` as their default tone."""
    return [
        b.Span(
            re.sub("[\t\n]+", " ", sanitize_text(span.text)),
            tone if span.tone == "plain" else span.tone,
            span.style,
        )
        for span in b.parse_spans(content)
    ]


def _format_line(line: TerminalLine) -> str:
    return " " * line.indent + line.marker + "".join(span.text for span in line.spans)
