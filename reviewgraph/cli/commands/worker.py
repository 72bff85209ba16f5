"""The `worker` command."""

from typing import Any

import click

from reviewgraph.cli.options import (
    add_run_options,
)
lazy from reviewgraph.api import temporal
lazy from reviewgraph.cli.progress import print_event


@click.command("worker")
@click.option("--agent-network", is_flag=True, help="Let a run's external agent use the network.")
@click.option(
    "--agent-env", multiple=True, metavar="NAME", help="Let a run pass this variable to its agent."
)
@add_run_options("temporal", "remote", "jobs", "test_jobs", "sandbox")
def run_worker(**options: Any) -> None:
    """Execute the steps of runs that were started with --temporal.

    Start one in a clone of the repository on each machine, with the model's key in its
    environment. A run cannot override this machine's sandbox, endpoint or limits.
    """
    if not (address := options.pop("temporal")):
        raise click.UsageError("--temporal is required, for example: --temporal localhost:7233")
    temporal.run_worker(address, on_progress=print_event, **options)
