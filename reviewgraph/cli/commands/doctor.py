"""The `doctor` command."""

from functools import partial
from typing import Any

import click

from reviewgraph.cli.options import (
    Destination,
    add_output_options,
    add_run_options,
)
lazy from reviewgraph.api import diagnostics, rendering
lazy from reviewgraph.cli.output import write_report
lazy from reviewgraph.report import blocks


@click.command("doctor")
@add_output_options
@add_run_options("model", "verifier_model", "test", "setup", "sandbox")
def print_diagnostics(destination: Destination, **options: Any) -> None:
    """Check git, the endpoint, the sandbox and the tests.

    Each problem is reported with its fix, and makes the exit code 1. If an endpoint is configured,
    this makes one small call to each model.
    """
    results = diagnostics.run_diagnostics(**options)
    document = blocks.Document(
        "", blocks.build_bullets([_format_diagnostic(result) for result in results])
    )
    json_value = [result._asdict() for result in results]
    write_report(partial(rendering.render_document, document, json_value), destination)
    click.get_current_context().exit(0 if all(result.ok for result in results) else 1)


def _format_diagnostic(result: diagnostics.Diagnostic) -> blocks.InlineText:
    badge = blocks.Badge("ok", "good") if result.ok else blocks.Badge("PROBLEM", "bad")
    return [badge, " ", blocks.Strong(result.name), ": ", result.detail]
