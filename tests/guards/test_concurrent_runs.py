"""Concurrent runs in one repository."""

import threading

from tests.guards.scenarios import SCENARIOS
from tests.migrate.scripts import is_gate_request


def test_concurrent_runs_create_distinct_branches(cli, model, tmp_path):
    scenario, gate_barrier = SCENARIOS["flow"], threading.Barrier(2)
    repo = scenario.project(tmp_path)

    def synchronize_gates(request):
        if is_gate_request(request):
            gate_barrier.wait(60)
        return scenario.script(request)

    model.script = synchronize_gates
    options = ("--format", "json", "--fresh")
    processes = [
        cli.start_process(repo.path, *scenario.args, *options, env=model.env) for _ in range(2)
    ]
    branches = {cli.wait_for_process(process).json["branch"] for process in processes}
    assert branches == {"reviewgraph/flow", "reviewgraph/flow-2"}
