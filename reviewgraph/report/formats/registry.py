"""Render a run's report in the requested format."""

import json

from reviewgraph.report import status
from reviewgraph.report.blocks import Document
from reviewgraph.report.formats import terminal
from reviewgraph.report.formats.public_json import serialize_report
from reviewgraph.report.kinds import get_run_view
from reviewgraph.report.model import Report
from reviewgraph.report.views.audit import build_audit_trail
from reviewgraph.text.formatting import format_one_line
from reviewgraph.text.masking import mask_secrets
lazy from reviewgraph.report.formats import html, markdown
lazy from reviewgraph.report.formats.sarif import build_sarif_log
lazy from reviewgraph.report.formats.timeline import render_timeline

MAX_TITLE_CHARS = 200


def render_report(format: str, report: Report) -> str:
    """Render `report` as `terminal`, `markdown`, `html`, `json` or `sarif`."""
    if format == "json":
        return render_json(serialize_report(report))
    if format == "sarif":
        return render_json(build_sarif_log(report))
    if format == "html" and not report.dry_run:
        document = build_document(report, include_steps=False)
        return html.render_document(document, appendix=render_timeline(report))
    return render_document_text(format, build_document(report))


def build_document(report: Report, *, include_steps: bool = True) -> Document:
    """Build the document for `report`. `include_steps=False` omits the audit trail's step table."""
    view = get_run_view(report.run)
    blocks = [*status.build_status_blocks(report), *view.build_body(report)]
    if report.full:
        blocks += build_audit_trail(report, include_steps=include_steps)
    else:
        blocks += status.build_footer(report)
    title = f"{view.label}: {format_one_line(report.run.title, MAX_TITLE_CHARS)}"
    return Document(title, blocks, status.build_no_model_notice(report), expand_folds=report.full)


def render_document_text(format: str, document: Document) -> str:
    """Render `document` as `terminal`, `markdown` or `html`."""
    match format:
        case "terminal":
            return terminal.render_document(document)
        case "markdown":
            return markdown.render_document(document)
        case "html":
            return html.render_document(document)
    raise ValueError(f"format must be terminal, markdown or html, not {format!r}")


def render_json(value: object) -> str:
    """Encode `value` as ASCII JSON, with secrets masked and GitHub workflow commands escaped."""
    text = json.dumps(_mask_strings(value), indent=2)
    return text.replace("##[", "#\\u0023[").replace("\x7f", "\\u007f") + "\n"


def _mask_strings(value: object) -> object:
    if isinstance(value, dict):
        return {key: _mask_strings(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_mask_strings(item) for item in value]
    return mask_secrets(value) if isinstance(value, str) else value
