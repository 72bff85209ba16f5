"""The interface that every kind of run implements in order to be reported."""

from collections.abc import Callable
from typing import NamedTuple

from reviewgraph.engine.records import Run
from reviewgraph.report.blocks import Block
from reviewgraph.report.model import Report
from reviewgraph.review.records import Review


class RunView(NamedTuple):
    """The functions that report one kind of run. All must accept a run that has no result yet."""

    label: str
    """The first word of the report's title."""
    build_body: Callable[[Report], list[Block]]
    """Return the body of the report, for the terminal, Markdown and HTML formats."""
    summarize_run: Callable[[Run], str]
    """Return a one-line summary for `reviewgraph runs`."""
    is_failure: Callable[[Run], bool]
    """Return whether a complete run exits with 1."""
    get_review: Callable[[Run], Review | None]
    """Return the review that has the run's findings, for SARIF."""
