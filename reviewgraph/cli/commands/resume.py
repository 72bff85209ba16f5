"""The `resume` command."""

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


@click.command("resume")
@click.argument("run_id", metavar="[RUN]", required=False)
@add_output_options
@add_run_options(*RESUME_OPTIONS)
def resume_run(run_id: str | None, destination: Destination, **options: Any) -> None:
    """Continue an unfinished run without repeating a model call.

    RUN defaults to this checkout's latest. The run keeps its commits and settings, but you can
    raise its budget, which includes what it has already spent.
    """
    run_and_exit(runs.resume_run, destination, run_id, **options)
