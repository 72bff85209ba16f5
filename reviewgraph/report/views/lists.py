"""The output of `reviewgraph runs` and `reviewgraph lenses`."""

from collections.abc import Sequence

from reviewgraph.report import blocks as b
from reviewgraph.report.formats.public_json import serialize_lens, serialize_run_summary
from reviewgraph.report.kinds import get_run_view
from reviewgraph.report.model import Report
from reviewgraph.report.units import format_timestamp, format_tokens_and_cost
from reviewgraph.review.lens import Lens
from reviewgraph.text.formatting import format_one_line

MAX_TITLE_CHARS = 48
_STATUS_TONES: frozendict[str, b.Tone] = frozendict(
    {"complete": "good", "running": "plain", "waiting": "warn"}
)


def build_run_list(reports: Sequence[Report]) -> tuple[b.Document, object]:
    """Return the list of runs as a document and as JSON data."""
    rows, json_entries = [], []
    for report in reports:
        run, summary = report.run, get_run_view(report.run).summarize_run(report.run)
        rows.append(
            (
                b.Code(run.id),
                format_timestamp(run.created),
                run.kind,
                b.Span(run.status, tone=_STATUS_TONES.get(run.status, "bad")),
                format_tokens_and_cost(report.usage, short=True),
                b.Span(format_one_line(run.title, MAX_TITLE_CHARS)),
                summary,
            )
        )
        json_entries.append(serialize_run_summary(report, summary))
    blocks = b.build_table(("Run", "Started", "Kind", "Status", "Spent", "Title", "Result"), rows)
    empty_message = b.parse_prose(
        "This repository has no runs yet. Start one with `reviewgraph review`."
    )
    return b.Document("", blocks or empty_message), json_entries


def build_lens_list(lenses: Sequence[Lens]) -> tuple[b.Document, object]:
    """Return the list of lenses as a document and as JSON data."""
    cards = []
    for lens in lenses:
        attributes = {
            "files": ", ".join(lens.paths) or "all",
            "tools": ", ".join(lens.tools) if lens.body else "",
            "analyzers": ", ".join(analyzer.name for analyzer in lens.analyzers),
            "model": lens.model,
        }
        line = "; ".join(f"{name}: {value}" for name, value in attributes.items() if value)
        title = [b.Strong(lens.name), b.Faint(f" ({lens.source})")]
        cards.append(b.Card(title, [*b.parse_prose(lens.description), b.Paragraph(line, "faint")]))
    return b.Document("", cards), [serialize_lens(lens) for lens in lenses]
