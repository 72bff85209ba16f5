"""The `init` command."""

import click

lazy from reviewgraph.api import scaffold
lazy from reviewgraph.cli.output import print_lines


@click.command("init")
@click.option("--action", metavar="OWNER/REPO@REF", help="The Action that the workflow uses.")
@click.option(
    "--workflow/--no-workflow", default=True, help="Write the workflow too (the default)."
)
def initialize_repository(action: str | None, workflow: bool) -> None:
    """Write a config file and a GitHub workflow.

    An existing file is never overwritten.
    """
    print_lines(scaffold.write_scaffold(action=action, workflow=workflow))
