"""The `show` command."""

from functools import partial

import click

from reviewgraph.cli.options import (
    Destination,
    add_output_options,
)
lazy from reviewgraph.api import runs
lazy from reviewgraph.cli.output import write_report
lazy from reviewgraph.cli.progress import print_event


@click.command("show")
@click.argument("run_id", metavar="[RUN]", required=False)
@click.option("--steps", is_flag=True, help="List only the steps.")
@click.option("--step", metavar="STEP", help="One step's transcript, by number or part of a name.")
@add_output_options
def show_run(run_id: str | None, steps: bool, step: str | None, destination: Destination) -> None:
    """Show a run's full report, its steps or a transcript.

    RUN is an id or a prefix of one, and defaults to the latest. The Markdown format is the audit
    trail. The HTML format is one offline page with a timeline and every transcript.
    """
    run = runs.load_run(run_id, on_progress=print_event)
    if step is not None:
        write_report(partial(run.render_transcript, step), destination)
    elif steps:
        write_report(run.render_steps, destination)
    else:
        write_report(partial(run.render_report, full=True), destination)
