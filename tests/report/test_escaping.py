"""Every format renders the untrusted text in a finding literally."""

import io
import json
import re
from html.parser import HTMLParser

from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from reviewgraph.records import NewFile
from reviewgraph.report import blocks as b
from reviewgraph.report.formats import color, html, markdown, registry, terminal
from reviewgraph.report.views.finding import build_finding_card, format_headline
from reviewgraph.review.records import Evidence, Finding, Fix, Quote, Repro, Trial
from reviewgraph.text.ci_escaping import escape_ci_commands

SPECIAL_FRAGMENTS = [
    *("`", "``", "```", "\n```\n", "\n```suggestion\nx\n```\n", "~~~", "\\", "|", "*", "_", "!"),
    *("\n", "\n\n", "\r", " ", "    ", "\t", "\u2028", "\u202e", "\x85", "\x00", "a", "1. ", "# "),
    *("@name", "@", "#12", "![i](http://example.com/i)", "[a]: b", "www.example.com", "&#64;x"),
    *("<img src=x>", "</details>", "</code>", "<!--", '">', "\x1b[2J", "\x9b", "[/red]", "---"),
    *("::error::x", "\n  ::", ":", "##[", "#", "[", "$"),
]
texts = st.lists(st.sampled_from(SPECIAL_FRAGMENTS), min_size=1, max_size=8).map("".join)
fast_settings = settings(derandomize=True, max_examples=120, deadline=None, database=None)
GITHUB_MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])
CONTROL_CHARACTERS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u202e]")
WORKFLOW_COMMAND = re.compile(r"(?m)^\s*::|##\[")


class ParsedPage(HTMLParser):
    """The tags of an HTML page, its text, and its `prose`: the text outside `<code>`."""

    def __init__(self, text):
        super().__init__()
        self.tags, self.prose, self.text, self._code_depth = [], "", "", 0
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, *(value for name, value in attributes if name != "class")))
        if tag == "code":
            self._code_depth += 1
        self.prose += " "

    def handle_endtag(self, tag):
        if tag == "code":
            self._code_depth -= 1

    def handle_data(self, data):
        self.text += data
        self.prose += "" if self._code_depth else data


def build_document(text):
    """Return a document that has `text` in every position where untrusted text can appear."""
    evidence = Evidence(
        level="reproduced",
        reason=text,
        quotes=(Quote(path=text, quote=text),),
        repro=Repro(files=(NewFile(path=text, content=text),), command=text, expect=text),
        trials=(Trial(on="head", passed=False, output=text),),
    )
    fix = Fix(tested=True, edits=(), patch=text, note=text)
    text_fields = dict.fromkeys(("path", "title", "quote"), text) | {"claim": f"{text} "}
    finding = Finding(
        lenses=(text,),
        start_line=1,
        end_line=1,
        severity="low",
        evidence=evidence,
        fix=fix,
        **text_fields,
    )
    table = b.Table(("a", "b"), [(text, b.Code(text))])
    other_blocks = [
        b.Notice(text, items=[text]),
        table,
        b.Fold(format_headline(finding), [b.Bullets([text])]),
    ]
    return b.Document(text, [build_finding_card(finding), *other_blocks, b.Paragraph("The end.")])


@fast_settings
@given(texts)
@example("`a`@name `` <img src=x> `")
def test_markdown_text_cannot_add_mention_link_or_html_or_close_fence(text):
    source = markdown.render_document(build_document(text))
    rendered = GITHUB_MARKDOWN.render(source)
    page = ParsedPage(rendered)
    allowed = "h2 h3 p strong code pre ul li blockquote table thead tbody tr th td details summary"
    assert set(page.tags) <= {(tag,) for tag in allowed.split()}
    assert [page.tags.count((tag,)) for tag in ("details", "td", "li")] == [2, 2, 2]
    assert rendered.endswith("</details>\n<p>The end.</p>\n")
    assert "language-suggestion" not in rendered
    assert not re.search(r"@\w|#\d|://|www\.", page.prose)
    assert not CONTROL_CHARACTERS.search(source)


def test_markdown_syntax_is_rendered_literally():
    text = "1. Use list[str] & <b> in a_b or __init__, not *x* or $y$; ask @name. \\ {c}"
    assert ParsedPage(GITHUB_MARKDOWN.render(markdown.render_inline(text))).text == text + "\n"
    code = 'x = """\n```\n@name {y}\n````\n"""'
    assert (
        ParsedPage(GITHUB_MARKDOWN.render(markdown.render_code_block(code))).text == code + "\n\n"
    )


@fast_settings
@given(texts)
def test_html_text_cannot_add_markup(text):
    source = html.render_document(build_document(text))
    baseline_tags = set(ParsedPage(html.render_document(build_document("`a`\n\nb"))).tags)
    assert set(ParsedPage(source).tags) <= baseline_tags
    assert not {"script", "link", "img", "a"} & {tag for tag, *_ in baseline_tags}
    assert not WORKFLOW_COMMAND.search(source)
    assert not CONTROL_CHARACTERS.search(source)


@fast_settings
@given(texts)
def test_log_output_has_no_control_characters_or_workflow_commands(text):
    page = build_document(text)
    logs = [
        escape_ci_commands(terminal.render_document(page)),
        escape_ci_commands(markdown.render_document(page)),
        registry.render_json(text),
    ]
    for log in [*logs, color.render_colored_lines(terminal.build_lines(page), io.StringIO())]:
        assert not WORKFLOW_COMMAND.search(log)
        assert not CONTROL_CHARACTERS.search(log)
    assert json.loads(logs[-1]) == text


def test_secrets_are_masked_in_every_format(monkeypatch):
    secret = "hunter2-0123456789"
    monkeypatch.setenv("DEPLOY_TOKEN", secret)
    page = build_document(f"It sends {secret} along")
    for text in (
        terminal.render_document(page),
        markdown.render_document(page),
        html.render_document(page),
    ):
        assert "It sends" in text
        assert secret not in text
    assert secret not in registry.render_json({"findings": [{"claim": secret}]})
