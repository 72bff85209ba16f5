"""Time reviewgraph and its peers in one run, against scripted endpoints."""

import os
import platform
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click

from bench import cache, changes, command_speed, peers, review_speed
from bench.process import run_command
from bench.runner import BenchmarkRunner
from bench.tables import format_table

PROJECT_ROOT = Path(__file__).parents[1]
REVIEW_BENCHMARKS = frozendict(
    overhead=review_speed.measure_overhead,
    footprint=review_speed.measure_startup_and_memory,
    latency=review_speed.measure_latency,
    uneven=review_speed.measure_uneven_latency,
    billing=review_speed.compare_billed_tokens,
    repeat=review_speed.measure_repeated_review,
    scale=review_speed.measure_scaling,
    untuned=review_speed.measure_untuned_changes,
)
COMMAND_BENCHMARKS = frozendict(
    post=command_speed.measure_pull_request_review,
    action=command_speed.measure_action,
    migrate=command_speed.measure_migration,
    resume=command_speed.measure_resume,
)
BENCHMARKS = REVIEW_BENCHMARKS | COMMAND_BENCHMARKS
BENCHMARKS_WITH_PEERS = frozenset({"overhead", "footprint", "latency", "billing", "untuned"})
HEADERS = ("Measure", "reviewgraph", "Reference", "Maximum", "Result")


def _install_checkout() -> str:
    """Install this checkout as a user would, and return the path of its executable.

    The installation comes from a wheel, with compiled bytecode and no development tools.
    """
    virtualenv = cache.ensure_directory(
        cache.get_cache_directory() / "reviewgraph",
        lambda directory: run_command(sys.executable, "-m", "venv", directory),
    )
    run_command(virtualenv / "bin/python", "-m", "pip", "install", PROJECT_ROOT)
    return str(virtualenv / "bin/reviewgraph")


def _install_dependencies(names: tuple[str, ...], peer_python: str, temp_directory: Path) -> None:
    """Perform the steps of the benchmarks in `names` that need the network."""
    if BENCHMARKS_WITH_PEERS.intersection(names):
        peers.install_peers(peer_python)
    for change in changes.BUILDERS:
        changes.ensure_repository(change)
    cache.ensure_virtualenv(changes.SUITE_REQUIREMENTS)
    if "action" in names:
        command_speed.install_action(temp_directory / "action")


def _run_benchmarks(names: tuple[str, ...], runner: BenchmarkRunner) -> None:
    """Run the benchmarks in `names` and print their tables. A failure does not stop the others."""
    start_time, load = time.monotonic(), os.getloadavg()[0]
    rows_by_name, failed_names = {}, []
    for name in names:
        try:
            rows_by_name[name] = list(BENCHMARKS[name](runner))
        except click.ClickException as error:
            click.echo(f"{name}: {error.message}", err=True)
            failed_names.append(name)
    sizes = "; ".join(f"{size}, {changes.format_change_size(size)}" for size in changes.SIZES)
    click.echo(
        f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}; load "
        f"{load:.1f} at the start; {time.monotonic() - start_time:.0f} s in all. Changes: {sizes}."
    )
    for group, column_count in ((REVIEW_BENCHMARKS, 5), (COMMAND_BENCHMARKS, 3)):
        if rows := [row[:column_count] for name in group for row in rows_by_name.get(name, ())]:
            click.echo(f"\n{format_table(HEADERS[:column_count], rows)}")
    if failed_names:
        raise click.ClickException(f"Not measured: {', '.join(failed_names)}. The cause is above.")


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(BENCHMARKS)))
@click.option("--repeats", type=click.IntRange(1), default=3, help="Number of runs per median.")
@click.option("--command", help="An installed reviewgraph to time, instead of this checkout.")
@click.option(
    "--peer-python", default="python3.12", show_default=True, help="The interpreter for PR-Agent."
)
@click.option("--isolated", "isolated_directory", type=Path, hidden=True)
def main(
    names: tuple[str, ...],
    repeats: int,
    command: str | None,
    peer_python: str,
    isolated_directory: Path | None,
) -> None:
    """Run the given benchmarks (default: all) and print Markdown tables. Requires Linux.

    After the downloads, everything runs in a network namespace that has only loopback.
    """
    names = names or tuple(BENCHMARKS)
    if isolated_directory and command:  # This is the child process in the network namespace.
        run_command("ip", "link", "set", "lo", "up")
        _run_benchmarks(names, BenchmarkRunner(isolated_directory, command, repeats))
        return
    unshare = ["unshare", "--net"]
    if os.getuid() != 0:
        unshare.append("--map-root-user")
    run_command(*unshare, "ip", "link", "set", "lo", "up")
    click.echo(f"Installing missing dependencies under {cache.get_cache_directory()}", err=True)
    command = str(Path(command).absolute()) if command else _install_checkout()
    with tempfile.TemporaryDirectory() as temp_directory:
        _install_dependencies(names, peer_python, Path(temp_directory))
        options = [f"--repeats={repeats}", f"--command={command}", f"--isolated={temp_directory}"]
        child_command = [*unshare, sys.executable, "-m", "bench.speed", *names, *options]
        sys.exit(subprocess.run(child_command, cwd=PROJECT_ROOT).returncode)


if __name__ == "__main__":
    main()
