"""Render blocks as a self-contained HTML page, with no network requests and no scripts."""

from collections.abc import Iterable
from html import escape as _escape_markup
from pathlib import Path

from reviewgraph.report import blocks as b
from reviewgraph.text.formatting import sanitize_text

_TAGS = frozendict({"plain": "span", "strong": "strong", "code": "code", "badge": "mark"})
_PAGE_TEMPLATE = """<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>
{style}</style>
</head>
<body>
<main>
{preamble}
<h1>{title}</h1>
{body}
</main>
</body>
</html>
"""


def render_document(document: b.Document, appendix: str = "") -> str:
    """Render `document` as a page. `appendix` is raw HTML that is added to the end of the body."""
    return _PAGE_TEMPLATE.format(
        title=escape_text(document.title),
        style=Path(__file__).with_name("page.css").read_text(encoding="utf-8"),
        preamble=render_blocks(document.preamble),
        body=render_blocks(document.blocks) + appendix,
    )


def escape_text(text: str) -> str:
    """Escape `text` for HTML, and escape GitHub workflow commands in case the page is logged."""
    return _escape_markup(sanitize_text(text)).replace("##[", "#&#35;[").replace("::", "&#58;:")


def render_inline(content: b.InlineText) -> str:
    return "".join(map(_render_span, b.parse_spans(content)))


def render_blocks(blocks: Iterable[b.Block], level: int = 2) -> str:
    return "\n".join(_render_block(block, level) for block in blocks)


def _render_span(span: b.Span) -> str:
    tag, text = _TAGS[span.style], escape_text(span.text)
    if span.tone != "plain":
        return f'<{tag} class="{span.tone}">{text}</{tag}>'
    return text if span.style == "plain" else f"<{tag}>{text}</{tag}>"


def _render_block(block: b.Block, level: int) -> str:
    heading = f"h{min(level, 6)}"
    match block:
        case b.Paragraph(content, tone):
            return f'<p class="{tone}">{render_inline(content)}</p>'
        case b.Notice(content, tone, items):
            body = f"<p>{render_inline(content)}</p>{render_blocks(b.build_bullets(items))}"
            return f'<aside data-tone="{tone}">{body}</aside>'
        case b.Bullets(items):
            return "<ul>" + "".join(f"<li>{render_inline(item)}</li>" for item in items) + "</ul>"
        case b.Listing(text, "diff"):
            rows = (
                f'<span class="{tone}">{escape_text(row)}\n</span>'
                for row, tone in b.classify_diff_lines(text)
            )
            return f'<pre class="diff"><code>{"".join(rows)}</code></pre>'
        case b.Listing(text):
            return f"<pre><code>{escape_text(text.rstrip())}</code></pre>"
        case b.Table(header, cells):
            body = "\n".join(
                [_render_table_row("th", header), *(_render_table_row("td", row) for row in cells)]
            )
            return f'<div class="wide"><table>{body}</table></div>'
        case b.Section(title, children):
            body = render_blocks(children, level + 1)
            return f"<section><{heading}>{escape_text(title)}</{heading}>\n{body}</section>"
        case b.Card(title, children, tone):
            body = f"<{heading}>{render_inline(title)}</{heading}>\n"
            body += render_blocks(children, level + 1)
            return f'<article data-tone="{tone}">{body}</article>'
        case b.Fold(title, children):
            body = render_blocks(children, level + 1)
            return (
                f"<details><summary>{render_inline(title)}</summary>\n<div>{body}</div></details>"
            )


def _render_table_row(tag: str, cells: Iterable[b.InlineText]) -> str:
    return "<tr>" + "".join(f"<{tag}>{render_inline(cell)}</{tag}>" for cell in cells) + "</tr>"
