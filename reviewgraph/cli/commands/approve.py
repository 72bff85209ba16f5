"""The `approve` command."""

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


@click.command("approve")
@click.argument("run_id", metavar="RUN")
@add_output_options
@add_run_options(*RESUME_OPTIONS)
def approve_run(run_id: str, destination: Destination, **options: Any) -> None:
    """Approve a waiting run, and continue it."""
    run_and_exit(runs.approve_run, destination, run_id, **options)
