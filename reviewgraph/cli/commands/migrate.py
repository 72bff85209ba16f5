"""The `migrate` command."""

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


@click.command("migrate")
@click.argument("task", metavar="TASK|FILE.yml")
@click.option("--paths", multiple=True, metavar="GLOB", help="The files to migrate.")
@click.option("--contains", metavar="REGEX", help="Only the files that contain a match.")
@click.option(
    "--by", type=click.Choice(["file", "directory"]), help="How to group files into modules."
)
@click.option("--shared", multiple=True, metavar="GLOB", help="Files for a final, serial module.")
@click.option("--pilot", type=int, metavar="N", help="Migrate only the first N modules.")
@click.option(
    "--codemod",
    "codemods",
    multiple=True,
    metavar="CMD",
    help="Runs before a model or agent edits.",
)
@click.option("--done", metavar="CMD", help="Passes when a module is fully migrated.")
@add_edit_options
@click.option("--pr", "pull_request", is_flag=True, help="Push the branch and open a pull request.")
@add_output_options
@add_run_options(*RUN_OPTIONS)
def migrate_modules(task: str, destination: Destination, **options: Any) -> None:
    """Migrate modules in parallel, checked by the project's tests.

    The result is a new branch with one commit per module. In a CMD, {paths} expands to the module's
    files. Running a task again reuses the modules that it has migrated.

    \b
    reviewgraph migrate "Remove six" --paths 'src/**/*.py' --done '! grep -w six {paths}'
    """
    run_and_exit(migrations.migrate_modules, destination, task, **options)
