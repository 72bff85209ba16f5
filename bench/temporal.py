"""Measure how a migration on Temporal scales with the worker count: `python -m bench.temporal`.

The server, the git remote, the workers and a scripted model all run on this machine. The editor
and the gate reply after a fixed delay, so this measures reviewgraph's scheduling, not the quality
of a model. It needs the `temporal` program, which `.ci/tools` installs.
"""

import json
import resource
import signal
import sys
import tempfile
from pathlib import Path

import click

from bench.endpoint import add_delay
from bench.process import time_python_command
from bench.tables import print_scaling_results
from tests.cluster.local_cluster import TEMPORAL_PATH, Deployment, TemporalServer, stop_process
from tests.migrate.scripts import PYTEST_INI, UNATTENDED_OPTIONS, build_script, make_source
from tests.model_server import ModelServer

MODULES_PER_PACKAGE = 50
ARGUMENTS = ("migrate", "Drop the legacy marker", "--paths", "p*/*.py", "--model", "scripted")
TEST_FILES = frozendict(
    {"pytest.ini": PYTEST_INI, "tests/test_nothing.py": "def test_nothing():\n    assert 1\n"}
)


def measure_migration(
    module_count: int, worker_count: int, jobs: int, delay: float
) -> dict[str, float]:
    """Migrate `module_count` generated modules on `worker_count` workers. Return the metrics."""
    files = {
        f"p{index // MODULES_PER_PACKAGE}/m{index}.py": make_source(index)
        for index in range(module_count)
    }
    initial_cpu_seconds = _get_cpu_seconds()
    with (
        tempfile.TemporaryDirectory() as directory,
        ModelServer(add_delay(build_script(), delay)) as model,
        TemporalServer(directory) as server,
        Deployment(directory, server, {**files, **TEST_FILES}) as cluster,
    ):
        env = {"VIRTUAL_ENV": sys.prefix, "XDG_CONFIG_HOME": directory, "REVIEWGRAPH_STATE_DIR": ""}
        cluster.start_workers(worker_count, model.env | env, ("--jobs", str(jobs)))
        options = ("--temporal", server.address, "--jobs", str(jobs), "--max-tokens", str(10**9))
        clone = cluster.create_clone(Path(directory, "user"))
        arguments = ["-m", "reviewgraph", *ARGUMENTS, *options, *UNATTENDED_OPTIONS]
        seconds, result = time_python_command(arguments, clone.path, env)
        report = json.loads(result.stdout)
        metrics = {
            "workers": worker_count,
            "seconds": round(seconds, 1),
            "migrated": sum(module["status"] == "migrated" for module in report["modules"]),
            "model calls": len(model.requests),
            "max concurrent calls": model.peak,
            "remaining refs": len(cluster.list_remote_refs()),
            "warnings": sum(worker.output.count("Warning:") for worker in cluster.workers),
            **_measure_histories(server, report["run_id"]),
        }
        for worker in cluster.workers:
            stop_process(worker.process, signal.SIGTERM)
    return metrics | {"CPU seconds": round(_get_cpu_seconds() - initial_cpu_seconds)}


def _measure_histories(server: TemporalServer, run_id: str) -> dict[str, int]:
    """Return the sizes of the workflow histories of `run_id`, by label."""
    workflows = server.list_workflows(run_id)
    longest = max(workflows, key=lambda workflow: int(workflow.get("historyLength", 0)))
    history_sizes = (int(workflow.get("historySizeBytes", 0)) for workflow in workflows)
    return {
        "workflows": len(workflows),
        "max history events": int(longest["historyLength"]),
        "max history bytes": max(history_sizes),
        "max payload in the longest history": max(map(len, server.fetch_history(longest)[1])),
    }


def _get_cpu_seconds() -> float:
    """Return the CPU time of this process and of its terminated children."""
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


@click.command(help=__doc__)
@click.option("--modules", "module_count", default=2000, show_default=True, type=click.IntRange(1))
@click.option("--wait", "delay", default=3.0, show_default=True, help="Seconds per model call.")
@click.option("--jobs", default=8, show_default=True, help="Concurrent model calls per worker.")
@click.option(
    "--workers", "worker_counts", default=(4, 1), show_default=True, multiple=True, type=int
)
def main(module_count: int, delay: float, jobs: int, worker_counts: tuple[int, ...]) -> None:
    if not TEMPORAL_PATH:
        raise click.ClickException("The `temporal` program is missing. Run .ci/tools.")
    print_scaling_results(
        measure_migration(module_count, worker_count, jobs, delay) for worker_count in worker_counts
    )


if __name__ == "__main__":
    main()
