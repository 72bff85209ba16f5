"""The `reject` command."""

from typing import Any

import click

from reviewgraph.cli.options import (
    RESUME_OPTIONS,
    Destination,
    add_output_options,
    add_run_options,
)
lazy from reviewgraph.api import runs
lazy from reviewgraph.cli.progress import run_and_exit


@click.command("reject")
@click.argument("run_id", metavar="RUN")
@click.option("--reason", metavar="TEXT", default="", help="The run records it and may act on it.")
@add_output_options
@add_run_options(*RESUME_OPTIONS)
def reject_run(run_id: str, reason: str, destination: Destination, **options: Any) -> None:
    """Reject the question that a run is waiting on."""
    run_and_exit(runs.reject_run, destination, run_id, reason, **options)
