"""The `fix` command."""

from typing import Any

import click

from reviewgraph.cli.options import (
    RUN_OPTIONS,
    Destination,
    add_edit_options,
    add_output_options,
    add_run_options,
)
lazy from reviewgraph.api import migrations
lazy from reviewgraph.cli.progress import run_and_exit


@click.command("fix")
@click.argument("run_id", metavar="[RUN]", required=False)
@click.option("--only", multiple=True, metavar="FINGERPRINT", help="Fix only this finding.")
@click.option("--goal", metavar="TEXT", help="Edit toward this goal until --check passes.")
@click.option("--paths", multiple=True, metavar="GLOB", help="The files that a --goal may change.")
@add_edit_options
@add_output_options
@add_run_options(*RUN_OPTIONS)
def fix_code(
    run_id: str | None,
    only: tuple[str, ...],
    goal: str | None,
    paths: tuple[str, ...],
    destination: Destination,
    **options: Any,
) -> None:
    """Fix a review's findings, or edit until a command passes.

    RUN defaults to this checkout's latest review. The result is a new branch with one commit per
    finding.

    \b
    reviewgraph fix --goal "Make the types check" --check 'mypy src'
    """
    if goal is None:
        if paths:
            raise click.UsageError("--paths is for a --goal. Choose findings with --only.")
        run_and_exit(migrations.fix_findings, destination, run_id, only=only, **options)
    if run_id or only or not options["checks"]:
        raise click.UsageError("--goal needs --check CMD, and takes no RUN and no --only.")
    run_and_exit(migrations.fix_goal, destination, goal, paths=paths, **options)
