"""The `review` command."""

from typing import Any

import click

from reviewgraph.cli.options import (
    REVIEW_OPTIONS,
    Destination,
    add_output_options,
    add_run_options,
)
lazy from reviewgraph.api import reviews
lazy from reviewgraph.cli.progress import run_and_exit


@click.command("review")
@click.argument("revisions", metavar="[BASE[...HEAD]]", required=False)
@add_output_options
@add_run_options(*REVIEW_OPTIONS)
def review_change(revisions: str | None, destination: Destination, **options: Any) -> None:
    """Review this branch against its base, and verify each finding.

    Uncommitted changes are included unless you specify HEAD. BASE defaults to the repository's
    default branch.
    """
    run_and_exit(reviews.review_change, destination, revisions, **options)
