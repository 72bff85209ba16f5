"""The `clean` command."""

import re
from collections.abc import Mapping

import click

lazy from reviewgraph.api import cleanup
lazy from reviewgraph.cli.output import print_lines
lazy from reviewgraph.cli.progress import print_event

SECONDS_PER_UNIT = frozendict(h=3600, d=24 * 3600, w=7 * 24 * 3600)
BYTES_PER_UNIT = frozendict(kB=10**3, MB=10**6, GB=10**9)


def parse_quantity(text: str, units: Mapping[str, int]) -> int:
    """Convert a number with one of `units`, such as `30d`, to the base unit."""
    for unit, factor in units.items():
        if match := re.fullmatch(rf"(\d{{1,12}}(?:\.\d+)?) ?{unit}", text, re.IGNORECASE):
            return round(float(match[1]) * factor)
    raise click.BadParameter(f"{text!r} is not a number with a unit: {', '.join(units)}.")


@click.command("clean")
@click.argument("run_ids", metavar="[RUN]...", nargs=-1)
@click.option("--unfinished", is_flag=True, help="Also remove runs that could be resumed.")
@click.option("--replies", is_flag=True, help="Also remove the replies that later runs reuse.")
@click.option(
    "--all",
    "removes_all",
    is_flag=True,
    help="Both, test environments, orphaned refs, and a corrupt journal.",
)
@click.option(
    "--older-than",
    "max_age",
    metavar="AGE",
    type=lambda text: parse_quantity(text, SECONDS_PER_UNIT),
    help="Remove only the runs, replies and caches older than AGE: 12h, 30d or 2w.",
)
@click.option(
    "--max-size",
    metavar="SIZE",
    type=lambda text: parse_quantity(text, BYTES_PER_UNIT),
    help="Remove the oldest runs, replies and caches until SIZE remains: 500MB or 2GB.",
)
def clean_state(
    run_ids: tuple[str, ...],
    unfinished: bool,
    replies: bool,
    removes_all: bool,
    max_age: int | None,
    max_size: int | None,
) -> None:
    """Remove finished runs and idle worktrees.

    With RUN, remove only those runs, finished or not. Active runs and branches are never removed.
    """
    has_limit = max_age is not None or max_size is not None
    if has_limit and (run_ids or replies or removes_all):
        raise click.UsageError(
            "--older-than and --max-size cannot be combined with RUN, --replies or --all."
        )
    if run_ids:
        print_lines(cleanup.delete_runs(run_ids, on_progress=print_event))
    else:
        if removes_all:
            print_lines(cleanup.repair_state())
        print_lines(
            cleanup.prune_state(
                unfinished=unfinished or removes_all,
                max_age=max_age,
                max_size=max_size,
                on_progress=print_event,
            )
        )
    if replies or removes_all:
        print_lines(cleanup.clear_caches(environments=removes_all))
