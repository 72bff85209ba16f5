"""Measure how a migration's wall time scales with --jobs: `python -m bench.migration`.

Every module has one test file. A scripted editor and gate reply after a fixed delay, so this
measures reviewgraph's scheduling, not the quality of a model.
"""

import json
import sys
import tempfile
from pathlib import Path

import click

from bench.endpoint import add_delay
from bench.process import time_python_command
from bench.tables import print_scaling_results
from tests.migrate.scripts import (
    MIGRATE_ARGUMENTS,
    UNATTENDED_OPTIONS,
    build_script,
    create_project,
    make_source,
    make_test_source,
)
from tests.model_server import ModelServer

INSTRUMENTED_CLI = Path(__file__).with_name("instrumented_cli.py")


def measure_migration(module_count: int, jobs: int, delay: float) -> dict[str, float]:
    """Migrate `module_count` generated modules with `--jobs=jobs`, and return metrics by label."""
    names = [f"m{index}" for index in range(module_count)]
    files = {f"{name}.py": make_source() for name in names}
    files |= {f"tests/test_{name}.py": make_test_source(name) for name in names}
    with (
        tempfile.TemporaryDirectory() as directory,
        ModelServer(add_delay(build_script(), delay)) as model,
    ):
        repo, state_directory = (
            create_project(Path(directory, "repo"), files),
            Path(directory, "state"),
        )
        env = model.env | {"REVIEWGRAPH_STATE_DIR": str(state_directory), "VIRTUAL_ENV": sys.prefix}
        options = (
            "--paths",
            "/*.py",
            "--jobs",
            str(jobs),
            "--model",
            "scripted",
            *UNATTENDED_OPTIONS,
        )
        arguments = [INSTRUMENTED_CLI, *MIGRATE_ARGUMENTS, *options]
        seconds, result = time_python_command(arguments, repo.path, env)
        modules = json.loads(result.stdout)["modules"]
        return {
            "jobs": jobs,
            "seconds": round(seconds, 1),
            "migrated": sum(module["status"] == "migrated" for module in modules),
            "model calls": len(model.requests),
            "full-suite runs": result.stderr.count(f"\ntests run: {module_count}\n"),
            # The pool never deletes a worktree during a run, so this is the peak number.
            "worktrees": len(list(state_directory.glob("worktrees/*/*/commit"))),
        }


@click.command(help=__doc__)
@click.option("--modules", "module_count", default=200, show_default=True, type=click.IntRange(2))
@click.option("--wait", "delay", default=2.0, show_default=True, help="Seconds per model call.")
@click.option("--jobs", "job_counts", default=(16, 1), show_default=True, multiple=True, type=int)
def main(module_count: int, delay: float, job_counts: tuple[int, ...]) -> None:
    print_scaling_results(measure_migration(module_count, jobs, delay) for jobs in job_counts)


if __name__ == "__main__":
    main()
