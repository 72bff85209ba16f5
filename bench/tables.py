"""Formatting of benchmark results."""

from collections.abc import Iterable, Mapping, Sequence

import click


def format_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return `headers` and `rows` as a Markdown table."""
    lines = [headers, ["---"] * len(headers), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def print_scaling_results(results: Iterable[Mapping[str, float]]) -> None:
    """Print each result as it arrives, then the speed-up of the first over the last."""
    durations = []
    for result in results:
        durations.append(result["seconds"])
        click.echo(", ".join(f"{name}: {value}" for name, value in result.items()))
    if len(durations) > 1:
        click.echo(f"speed-up: {durations[-1] / durations[0]:.1f}x")
