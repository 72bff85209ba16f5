"""Termination of clients, workers and servers, and clusters that cannot serve a run."""

import signal
import threading
from collections import Counter

import pytest

from tests.cluster.conftest import INITIAL_FILES
from tests.cluster.local_cluster import (
    SKIP_REASON,
    TEMPORAL_PATH,
    TIMEOUT_SECONDS,
    Deployment,
    TemporalServer,
    find_free_port,
    stop_process,
    wait_until,
)
from tests.migrate.scripts import (
    MIGRATE_ARGUMENTS,
    UNATTENDED_OPTIONS,
    build_script,
    get_module_name,
    is_editor_request,
    make_source,
    remove_legacy_comment,
)
from tests.model_server import make_tool_call

MIGRATE_COMMAND = (
    *MIGRATE_ARGUMENTS,
    "--paths",
    "/*.py",
    "--test",
    "true",
    "--fresh",
    *UNATTENDED_OPTIONS,
)
SHORT_TIMEOUTS_PRELUDE = """
from datetime import timedelta
from reviewgraph.cluster import budget, engine
engine.HEARTBEAT_TIMEOUT = engine.WORKFLOW_TASK_TIMEOUT = timedelta(seconds=10)
budget.LEASE_SECONDS, budget.LEASE_RENEWAL_SECONDS = 8, 2
"""


class BlockingEditor:
    """An editor script that reads in turn 1, and in turn 2 waits for `released` before it edits."""

    def __init__(self):
        self.blocked_requests = []
        self.released = threading.Event()

    def __call__(self, request):
        if request.turn == 1:
            return make_tool_call("read", path=get_module_name(request))
        if not self.released.is_set():
            self.blocked_requests.append(request)
            self.released.wait(TIMEOUT_SECONDS)
        return remove_legacy_comment(request)


def count_requests(model):
    """Return the number of requests by module and by editor turn, or "gate" for the gate."""
    return Counter(
        (get_module_name(request), request.turn if is_editor_request(request) else "gate")
        for request in model.requests
    )


def has_first_turn(cli, repo, module):
    """Return whether the editor's first turn for `module` has reached `repo` through the log."""
    return f'read {{"path": "{module}"}}' in cli(repo.path, "show", "--step", f"make {module}").out


def test_run_stops_on_sigint_and_continues_after_sighup(cluster, cli):
    repo, model, editor = cluster.repo, cluster.model, BlockingEditor()
    repo.create_commit("Module", {"a.py": make_source()})
    model.script = build_script(editor)
    first_client = cli.start_process(repo.path, *MIGRATE_COMMAND, *cluster.options)
    wait_until(lambda: editor.blocked_requests)
    first_client.send_signal(signal.SIGINT)
    interrupted = cli.wait_for_process(first_client)
    run_id = interrupted.json["run_id"]
    assert interrupted.code == 130
    assert cluster.deployment.list_remote_refs(run_id) == []

    second_client = cli.start_process(repo.path, "resume")
    wait_until(lambda: len(editor.blocked_requests) == 2)
    stop_process(second_client, signal.SIGHUP)
    assert "running" in cli(repo.path, "runs").out
    assert f"Run {run_id} is still running at" in cli(repo.path, "clean", run_id).err

    editor.released.set()
    wait_until(lambda: "complete" in cli(repo.path, "runs").out.split())
    branch = cli(repo.path, "show", "--format", "json").json["branch"]
    assert "legacy" not in repo.run_git("show", f"{branch}:a.py")
    assert count_requests(model) == {("a.py", 1): 1, ("a.py", 2): 2, ("a.py", "gate"): 1}
    assert cluster.deployment.list_remote_refs(run_id) == []


@pytest.mark.skipif(not TEMPORAL_PATH, reason=SKIP_REASON)
def test_no_finished_step_repeats_after_worker_kill_and_server_restart(tmp_path, cli, model):
    editor, gate_blocked, gate_released = BlockingEditor(), threading.Event(), threading.Event()
    default_script = build_script(
        lambda request: (
            editor(request)
            if get_module_name(request) == "b.py"
            else remove_legacy_comment(request)
        )
    )

    def handle_request(request):
        if not is_editor_request(request) and get_module_name(request) == "b.py":
            gate_blocked.set()
            gate_released.wait(TIMEOUT_SECONDS)
        return default_script(request)

    model.script = handle_request
    files = INITIAL_FILES | {"a.py": make_source(), "b.py": f"import a\n{make_source()}"}
    with TemporalServer(tmp_path) as server, Deployment(tmp_path, server, files) as deployment:
        [first_worker] = deployment.start_workers(1, model.env, prelude=SHORT_TIMEOUTS_PRELUDE)
        repo = deployment.create_clone(tmp_path / "user")
        # The budget fits only one reservation, so the killed worker's lease must expire.
        options = ("--max-tokens", 30_000, "--temporal", server.address)
        client = cli.start_process(repo.path, *MIGRATE_COMMAND, *options)
        wait_until(lambda: editor.blocked_requests)
        [second_worker] = deployment.start_workers(1, model.env, prelude=SHORT_TIMEOUTS_PRELUDE)
        wait_until(lambda: has_first_turn(cli, repo, "b.py"))
        stop_process(first_worker.process)
        editor.released.set()

        assert gate_blocked.wait(TIMEOUT_SECONDS)
        stop_process(server.process)
        gate_released.set()  # The step finishes while the server is down.
        wait_until(lambda: "done gate b.py" in second_worker.output)
        server.start_process()
        result = cli.wait_for_process(client)

        assert result.code == 0, result.err
        branch = result.json["branch"]
        assert "legacy" not in repo.run_git("show", f"{branch}:a.py", f"{branch}:b.py")
        assert deployment.list_remote_refs() == []
    repeated_requests = {key for key, count in count_requests(model).items() if count > 1}
    assert repeated_requests == {("b.py", 2)}  # This request was in flight in the killed worker.
    lines = (line for worker in deployment.workers for line in worker.output.splitlines())
    done_counts = Counter(line.partition(" (")[0] for line in lines if line.startswith("done "))
    assert done_counts["done baseline: 1 passing"] == done_counts["done check a.py"] == 1
    assert max(done_counts.values()) == 1


def test_connection_error_names_server_address(local_engine, cli):
    address = f"127.0.0.1:{find_free_port()}"
    for command in (("review",), ("worker", "--remote", local_engine.repo.path)):
        result = cli(local_engine.repo.path, *command, "--temporal", address)
        assert result.code == 2
        assert f"Cannot use the Temporal server at {address}: connection refused" in result.err


def test_namespace_is_read_from_environment(cluster, cli):
    env = {"TEMPORAL_NAMESPACE": "absent"}
    result = cli(cluster.repo.path, "review", *cluster.options, env=env)
    assert result.code == 2
    assert "absent is not found" in result.err


def test_run_is_refused_by_workers_of_another_repository_or_version(
    other_deployment, cluster, tmp_path, cli
):
    repo = other_deployment.create_clone(tmp_path / "other-user")
    repo.write_files({"a.py": make_source()})
    result = cli(repo.path, "review", *cluster.options)
    assert result.code == 2
    assert "serve another repository" in result.err

    prelude = "from reviewgraph.cluster import identifiers\nidentifiers.version = lambda _: '0.0.1'"
    other_deployment.start_workers(1, {}, prelude=prelude)
    result = cli(repo.path, "review", *cluster.options)
    assert result.code == 2
    assert "another version of reviewgraph (0.0.1+" in result.err
    assert other_deployment.list_remote_refs() == []


def test_run_cannot_override_worker_sandbox_grants_or_remote(cluster, tmp_path, cli):
    repo = cluster.repo
    repo.create_commit("Module", {"a.py": make_source()})
    outside = tmp_path / "outside"
    codemod = f"touch {outside} 2>/dev/null; sed -i.old 's/  # legacy//' {{paths}}; rm a.py.old"
    command = (*MIGRATE_COMMAND, "--model", "none", *cluster.options)
    result = cli(repo.path, *command, "--codemod", codemod, "--no-sandbox")
    assert result.code == 0, result.err
    assert not outside.exists()

    result = cli(repo.path, *command, "--agent", "true", "--agent-env", "HOME")
    assert result.code == 2
    assert "Start it with --agent-env HOME" in result.err

    other_remote = tmp_path / "other.git"
    repo.run_git("init", "-q", "--bare", other_remote)
    result = cli(repo.path, *command, "--codemod", "true", "--remote", other_remote)
    assert result.code == 2
    assert "the same --remote" in result.err
    assert repo.run_git("ls-remote", other_remote) == ""
