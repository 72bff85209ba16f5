"""The `pr` command."""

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


@click.command("pr")
@click.argument("pull_request")
@click.option("--post", is_flag=True, help="Post the findings. Without it, nothing is written.")
@click.option("--head", metavar="COMMIT", help="Stop unless the pull request is at this commit.")
@click.option(
    "--merge-group", nargs=2, hidden=True, help="The BASE and HEAD of a merge queue entry."
)
@add_output_options
@add_run_options(*REVIEW_OPTIONS)
def review_pull_request(pull_request: str, destination: Destination, **options: Any) -> None:
    """Review a GitHub pull request: 1234, owner/repo#1234 or its URL.

    Settings, lenses and guidelines come from its base branch.
    """
    run_and_exit(reviews.review_pull_request, destination, pull_request, **options)
