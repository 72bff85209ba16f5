"""The `diff` command."""

import sys

import click

lazy from reviewgraph.api.diffs import read_patch
lazy from reviewgraph.cli.output import write_text
lazy from reviewgraph.git.command import decode_lossless
lazy from reviewgraph.text.formatting import escape_control_characters


@click.command("diff")
@click.argument("base")
@click.argument("head")
def print_diff(base: str, head: str) -> None:
    """Print the patch between two commits of a run.

    Use it where `git diff` cannot see a commit that reviewgraph created. Secrets are not masked,
    so that the output works with `git apply`.
    """
    patch = read_patch(base, head)
    if sys.stdout.isatty():
        write_text(sys.stdout, escape_control_characters(decode_lossless(patch)))
    else:
        click.echo(patch, nl=False)
