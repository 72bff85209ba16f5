"""Render reports and lists as text."""

from contextlib import suppress
from pathlib import Path
from typing import Literal, TextIO, get_args

from reviewgraph.api.calls import isolate_call
from reviewgraph.api.session import open_session
from reviewgraph.errors import ReviewgraphError, UsageError
from reviewgraph.report.blocks import Document
from reviewgraph.report.formats import registry
from reviewgraph.report.formats import terminal as terminal_format
from reviewgraph.report.model import Report
lazy from reviewgraph.report.formats.color import render_colored_lines

type ReportFormat = Literal["terminal", "markdown", "json", "sarif", "html"]


def render_report(report: Report, format: ReportFormat, terminal: TextIO | None = None) -> str:
    """Return `report` in `format`. See `render_document` for `terminal`."""
    _check_format(format)
    if format == "terminal":
        return render_document(registry.build_document(report), None, format, terminal)
    return registry.render_report(format, report)


def render_document(
    document: Document, json_value: object, format: ReportFormat, terminal: TextIO | None = None
) -> str:
    """Return `document` in `format`, or `json_value` if the format is JSON.

    Given a `terminal`, the terminal format uses its width and colors. Nothing is written to it.
    """
    _check_format(format)
    if format == "sarif":
        raise UsageError("Only a run's findings have a SARIF form. Choose another --format.")
    if format == "json":
        return registry.render_json(json_value)
    if format == "terminal" and terminal:
        return render_colored_lines(terminal_format.build_lines(document), terminal)
    return registry.render_document_text(format, document)


@isolate_call
def register_report(text: str, *, repository: str | Path = ".") -> None:
    """Record `text` as a report, so that later reviews skip a file with this content.

    It does nothing outside a repository, or if the state directory is read-only.
    """
    with suppress(ReviewgraphError, OSError), open_session(repository) as session:
        session.repository.reports.add_report(text.encode(errors="backslashreplace"))


def _check_format(format: str) -> None:
    formats = get_args(ReportFormat.__value__)
    if format not in formats:
        raise UsageError(f"`format` must be one of {', '.join(formats)}, not {format!r}.")
