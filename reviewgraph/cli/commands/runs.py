"""The `runs` command."""

from functools import partial

import click

from reviewgraph.cli.options import (
    Destination,
    add_output_options,
)
lazy from reviewgraph.api import runs
lazy from reviewgraph.cli.output import write_report
lazy from reviewgraph.cli.progress import print_event


@click.command("runs")
@add_output_options
def print_runs(destination: Destination) -> None:
    """List this repository's runs, newest first."""
    write_report(partial(runs.render_run_list, on_progress=print_event), destination)
