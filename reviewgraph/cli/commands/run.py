"""The `run` command."""

from pathlib import Path
from typing import Any

import click

from reviewgraph.cli.options import (
    RUN_OPTIONS,
    Destination,
    add_output_options,
    add_run_options,
)
lazy from reviewgraph.api import flows
lazy from reviewgraph.cli.progress import run_and_exit


@click.command("run")
@click.argument("path", metavar="FLOW.yml", type=Path)
@click.option(
    "--input", "-i", "inputs", multiple=True, metavar="NAME=VALUE", help="One of the flow's inputs."
)
@click.option("--branch", metavar="NAME", help="The new branch for the flow's changes.")
@add_output_options
@add_run_options(*RUN_OPTIONS)
def run_flow(path: Path, destination: Destination, **options: Any) -> None:
    """Run a custom graph of agents, commands, gates and approvals.

    The steps' changes are committed to a new branch. --dry-run validates the file and draws the
    graph.

    \b
    reviewgraph run fix.yml --input bug='total() ignores refunds'
    """
    run_and_exit(flows.run_flow, destination, path, **options)
