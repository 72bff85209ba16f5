"""Render blocks as GitHub Markdown.

Text cannot mention a user, create a link, load an image, add HTML or close its code fence.
"""

import html
import re
from collections.abc import Iterable, Iterator
from itertools import groupby

from reviewgraph.report import blocks as b
from reviewgraph.text.formatting import sanitize_text

# GitHub detects these after it removes backslash escapes, so only a code span disables them.
_AUTOLINK = re.compile(r"@\w|#\d|://|www\.|\bGH-\d", re.IGNORECASE)
_MARKUP = re.compile(r"[\\`*\[\]~$]|(?<![^\W_])_|_(?![^\W_])")
_BLOCK_START = re.compile(r"^(?:\d+(?=[.)](?: |$))|(?=[#+=-]))")


def render_document(document: b.Document) -> str:
    title = f"## {render_inline(document.title)}" if document.title else ""
    parts = [render_blocks(document.preamble), title, render_blocks(document.blocks)]
    return "\n\n".join(filter(None, parts)) + "\n"


def render_blocks(blocks: Iterable[b.Block], level: int = 3) -> str:
    """Render `blocks`, with the outermost headings at `level`."""
    return "\n\n".join(filter(None, (_render_block(block, level) for block in blocks)))


def render_inline(content: b.InlineText) -> str:
    """Render `content` as one line in which Markdown syntax is displayed literally."""
    line = "".join(
        _render_code_span(text) if style == "code" else _render_text(text, style)
        for style, text in _merge_segments(content)
    )
    return _BLOCK_START.sub(r"\g<0>\\", line.strip())


def _render_code_span(text: str) -> str:
    text = sanitize_text(text).replace("\n", " ")
    backticks = _choose_backticks(text, 1)
    padding = " " if "`" in text else ""
    return f"{backticks}{padding}{text}{padding}{backticks}" if text else ""


def render_code_block(text: str, language: str = "") -> str:
    """Render `text` as a fenced code block. `language` must not come from untrusted text."""
    text = sanitize_text(text).removesuffix("\n")
    backticks = _choose_backticks(text, 3)
    return f"{backticks}{language}\n{text}\n{backticks}"


def _render_block(block: b.Block, level: int) -> str:
    heading = "#" * min(level, 6)
    match block:
        case b.Paragraph(content):
            return render_inline(content)
        case b.Notice(content, _, items):
            return "\n".join(
                [f"> {render_inline(content)}", *(f"> - {render_inline(item)}" for item in items)]
            )
        case b.Bullets(items):
            return "\n".join(f"- {render_inline(item)}" for item in items)
        case b.Listing(text, language):
            # GitHub acts on some languages: `suggestion` offers a commit and `mermaid` draws.
            return render_code_block(
                text, language if language in ("diff", "python", "sh", "json") else ""
            )
        case b.Table(header, rows):
            cells = [
                [render_inline(cell).replace("|", "\\|") for cell in row] for row in [header, *rows]
            ]
            cells.insert(1, ["---"] * len(header))
            return "\n".join(f"| {' | '.join(row)} |" for row in cells)
        case b.Section(title, children) | b.Card(title, children):
            return f"{heading} {render_inline(title)}\n\n{render_blocks(children, level + 1)}"
        case b.Fold(title, children):
            summary = "".join(
                f"<code>{_escape_html(text)}</code>" if style == "code" else _escape_html(text)
                for style, text in _merge_segments(title)
            )
            body = render_blocks(children, level + 1)
            return f"<details><summary>{summary}</summary>\n\n{body}\n\n</details>"


def _merge_segments(content: b.InlineText) -> Iterator[tuple[str, str]]:
    """Yield the style and text of every segment, merging adjacent segments of the same style.

    The backticks of two adjacent code spans would otherwise be parsed as one delimiter.
    """
    segments = [
        segment for span in b.parse_spans(content) for segment in _split_span(span) if segment[1]
    ]
    for style, group in groupby(segments, lambda segment: segment[0]):
        yield style, "".join(text for _, text in group)


def _split_span(span: b.Span) -> Iterator[tuple[str, str]]:
    """Split `span` into (style, text) segments. Mentions and URLs get the `code` style."""
    text = sanitize_text(span.text)
    if span.style == "code":
        yield "code", text
        return
    for word in re.split("( )", re.sub(r"\s+", " ", text)):
        autolink = word.rstrip(".,;:!?") if _AUTOLINK.search(word) else ""
        yield "code", autolink
        yield ("plain" if span.style == "plain" else "strong"), word[len(autolink) :]


def _render_text(text: str, style: str) -> str:
    text = _MARKUP.sub(r"\\\g<0>", html.escape(text, quote=False))
    if style == "plain" or not text.strip():
        return text
    return text.replace(text.strip(), f"**{text.strip()}**", 1)


def _escape_html(text: str) -> str:
    return html.escape(text.replace("\n", " "), quote=False)


def _choose_backticks(text: str, min_length: int) -> str:
    """Return at least `min_length` backticks, and more than `text` has in a row."""
    return "`" * max([min_length, *(len(run) + 1 for run in re.findall("`+", text))])
