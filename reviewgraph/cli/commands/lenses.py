"""The `lenses` command."""

from functools import partial

import click

from reviewgraph.cli.options import (
    Destination,
    add_output_options,
)
lazy from reviewgraph.api import configuration, rendering
lazy from reviewgraph.cli.output import write_report
lazy from reviewgraph.report.views.lists import build_lens_list


@click.command("lenses")
@add_output_options
def print_lenses(destination: Destination) -> None:
    """List the lenses that a review of this repository would use.

    Add a custom lens, or replace a built-in one, in .reviewgraph/lenses/NAME.md.
    """
    document, json_value = build_lens_list(configuration.list_lenses())
    write_report(partial(rendering.render_document, document, json_value), destination)
