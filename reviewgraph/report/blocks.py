"""The format-independent building blocks of a report. Views build them, and formats render them.

Every string in a block is plain text. The format that renders it does the escaping.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from reviewgraph.text.formatting import sanitize_text

type Tone = Literal["plain", "faint", "good", "warn", "bad"]
"""The semantic color of a piece of text."""
type SpanStyle = Literal["plain", "strong", "code", "badge"]

_DIFF_TONES: frozendict[str, Tone] = frozendict({"+": "good", "-": "bad", "@": "faint"})
_INLINE_CODE = re.compile(r"(?<!`)`([^`\n]+)`(?!`)")
_FENCED_CODE = re.compile(r"^```([\w+-]*)\n(.*?)\n```$", re.DOTALL | re.MULTILINE)


@dataclass(frozen=True)
class Span:
    """Text with a single tone and style. Backticks in it are literal."""

    text: str
    tone: Tone = "plain"
    style: SpanStyle = "plain"


@dataclass(frozen=True)
class Code(Span):
    style: SpanStyle = "code"


@dataclass(frozen=True)
class Strong(Span):
    style: SpanStyle = "strong"


@dataclass(frozen=True)
class Badge(Span):
    style: SpanStyle = "badge"


@dataclass(frozen=True)
class Faint(Span):
    tone: Tone = "faint"


type InlineText = str | Span | Sequence[InlineText]
"""Inline text. In a bare string, `backticks` mark code."""


@dataclass(frozen=True)
class Paragraph:
    content: InlineText
    tone: Tone = "plain"


@dataclass(frozen=True)
class Notice:
    """A highlighted message, optionally followed by a bullet list of `items`."""

    content: InlineText
    tone: Tone = "warn"
    items: Sequence[InlineText] = ()


@dataclass(frozen=True)
class Bullets:
    items: Sequence[InlineText]


@dataclass(frozen=True)
class Listing:
    """Preformatted text, such as code or a command's output."""

    text: str
    language: str = ""


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[InlineText]]


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Card:
    """A titled group of blocks about one item, such as a finding."""

    title: InlineText
    blocks: Sequence[Block]
    tone: Tone = "plain"


@dataclass(frozen=True)
class Fold:
    """Collapsed detail. In a terminal, only `reviewgraph show` prints it."""

    title: InlineText
    blocks: Sequence[Block]


type Block = Paragraph | Notice | Bullets | Listing | Table | Section | Card | Fold


@dataclass(frozen=True)
class Document:
    title: str
    blocks: Sequence[Block]
    preamble: Sequence[Block] = ()
    """The blocks above the title."""
    expand_folds: bool = False
    """Whether the terminal format prints `Fold` blocks."""


def apply_bold(content: InlineText) -> list[Span]:
    """Return the spans of `content` in bold, except for code spans."""
    return [span if span.style == "code" else Strong(span.text) for span in parse_spans(content)]


def join_inline(parts: Sequence[InlineText], separator: str = ", ") -> list[InlineText]:
    return [element for part in parts for element in (separator, part)][1:]


def parse_spans(content: InlineText) -> list[Span]:
    """Flatten `content` into non-empty spans. Backticks in bare strings become code spans."""
    if isinstance(content, Span):
        return [content] if content.text else []
    if isinstance(content, str):
        chunks = enumerate(_INLINE_CODE.split(content))
        return [Code(chunk) if index % 2 else Span(chunk) for index, chunk in chunks if chunk]
    return [span for part in content for span in parse_spans(part)]


def parse_prose(text: str) -> list[Block]:
    """Split a model's or a user's `text` into paragraphs and listings.

    Code is the only Markdown syntax that is interpreted.
    """
    blocks: list[Block] = []
    # Mask before splitting, because a private key can span several paragraphs.
    chunks = _FENCED_CODE.split(sanitize_text(text))
    for index in range(0, len(chunks), 3):
        paragraphs = re.split(r"\n\s*\n|\n(?=[-*] |\d+\. )", chunks[index])
        blocks += [Paragraph(paragraph.strip()) for paragraph in paragraphs if paragraph.strip()]
        if index + 2 < len(chunks):
            blocks.append(Listing(chunks[index + 2], chunks[index + 1]))
    return blocks


def classify_diff_lines(patch: str) -> Iterator[tuple[str, Tone]]:
    """Yield the lines of `patch` with their tones, omitting the headers that only git needs."""
    in_header, has_file_headers = False, "\n+++ " in patch
    for line in sanitize_text(patch).rstrip("\n").split("\n"):
        in_header = line.startswith("diff --git ") or (in_header and not line.startswith("@@"))
        if not in_header:
            yield line, _DIFF_TONES.get(line[:1], "plain")
        elif not line.startswith("index ") and not (has_file_headers and line.startswith("diff ")):
            yield line, "faint"


def build_section(title: str, blocks: Sequence[Block]) -> list[Block]:
    """Return a list with one `Section`, or an empty list if there are no `blocks`."""
    return [Section(title, blocks)] if blocks else []


def build_fold(title: InlineText, blocks: Sequence[Block]) -> list[Block]:
    """Return a list with one `Fold`, or an empty list if there are no `blocks`."""
    return [Fold(title, blocks)] if blocks else []


def build_bullets(items: Sequence[InlineText]) -> list[Block]:
    """Return a list with one `Bullets` block, or an empty list if there are no `items`."""
    return [Bullets(items)] if items else []


def build_table(header: Sequence[str], rows: Sequence[Sequence[InlineText]]) -> list[Block]:
    """Return a list with one `Table`, or an empty list if there are no `rows`."""
    return [Table(header, rows)] if rows else []
