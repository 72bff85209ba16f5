"""Scenarios that must behave identically on the local engine and on a cluster with two workers."""

import os
import threading

from tests.cli.terminal import Terminal
from tests.cluster.local_cluster import TIMEOUT_SECONDS, wait_until
from tests.flow.helpers import get_step_name
from tests.migrate.scripts import (
    MIGRATE_ARGUMENTS,
    UNATTENDED_OPTIONS,
    build_script,
    get_statuses,
    list_edited_modules,
    make_source,
    make_test_source,
    remove_legacy_comment,
)
from tests.model_server import KEY, Reply, make_error_response, make_submit_call
from tests.review.sample_project import (
    BUGGY_LINE,
    CORRECT_LINE,
    FUNCTION_HEADER,
    make_edits,
    make_model_script,
    make_repro,
    make_verdict_reply,
)

JSON_FORMAT = ("--format", "json")
MIGRATE_COMMAND = (*MIGRATE_ARGUMENTS, "--paths", "/*.py")
BRANCH = "reviewgraph/drop-the-legacy-marker"
FLOW = """
steps:
  slow: {agent: analyst, instructions: Think.}
  ask: {approval: Go on}
  after: {needs: ask, agent: analyst, instructions: Think again.}
"""


def build_module_files(*names):
    return {f"{name}.py": make_source() for name in names} | {
        "tests/test_a.py": make_test_source("a")
    }


def summarize_review(result):
    """Return the parts of a JSON review report that do not depend on the engine."""
    [finding] = result.json["findings"]
    return {
        "evidence_level": finding["evidence"]["level"],
        "finding": [finding[field] for field in ("fix", "fingerprint", "start_line", "title")],
        "files": result.json["files"],
        "call_count": result.json["usage"]["calls"],
    }


def list_workflow_types(server, run_id):
    return [workflow["type"]["name"] for workflow in server.list_workflows(run_id)]


def test_review_has_equal_findings_and_no_content_in_histories(local_engine, cluster, cli):
    results = []
    for engine in (local_engine, cluster):
        engine.repo.create_commit("Shop", {"shop.py": FUNCTION_HEADER + CORRECT_LINE})
        engine.repo.write_files({"shop.py": FUNCTION_HEADER + BUGGY_LINE})
        verdict = make_verdict_reply(repro=make_repro(), fix=make_edits())
        engine.model.script = make_model_script(verdict)
        options = (*engine.options, *JSON_FORMAT)
        results.append(cli(engine.repo.path, "review", "HEAD", *options, env=engine.env))
        assert results[-1].code == 0, results[-1].err

    local_result, cluster_result = results
    assert summarize_review(cluster_result) == summarize_review(local_result)
    assert summarize_review(cluster_result)["evidence_level"] == "reproduced"
    stderr = cluster_result.err
    assert stderr.index("your uncommitted work") < stderr.index("done plan")
    assert "5% off 5 cents" in cli(cluster.repo.path, "show", "--step", "verify").out

    run_id, server = cluster_result.json["run_id"], cluster.deployment.server
    assert cluster.deployment.list_remote_refs(run_id) == []
    wait_until(lambda: "branch" in list_workflow_types(server, run_id))
    histories = [server.fetch_history(workflow) for workflow in server.list_workflows(run_id)]
    assert sum(len(payloads) for _, payloads in histories) > 20
    history_text = repr(histories)
    assert not [text for text in (KEY, "cents", "shop.py", "round down") if text in history_text]


def test_migration_waits_for_approval_and_creates_equal_trees(local_engine, cluster, cli):
    branch_logs = []
    for engine in (local_engine, cluster):
        repo = engine.repo
        files = build_module_files("a", "b", "c") | {"b.py": f"import a\n{make_source()}"}
        repo.create_commit("Modules", files)
        engine.model.script = build_script()
        options = ("--no-review", *engine.options, *JSON_FORMAT)
        waiting = cli(repo.path, *MIGRATE_COMMAND, *options, env=engine.env)
        assert waiting.code == 4, waiting.err
        assert len(waiting.json["modules"]) == 3
        assert not engine.model.requests

        repo.run_git("branch", BRANCH)  # The default name is no longer available.
        approved = cli(repo.path, "approve", waiting.json["run_id"], *JSON_FORMAT, env=engine.env)
        assert approved.code == 0, approved.err
        assert set(get_statuses(approved).values()) == {"migrated"}
        assert approved.json["branch"] == f"{BRANCH}-2"
        branch_logs.append(repo.run_git("log", "--format=%T %s", f"HEAD..{BRANCH}-2").splitlines())

    assert branch_logs[0] == branch_logs[1]
    assert len(branch_logs[1]) == 3
    run_id, deployment = approved.json["run_id"], cluster.deployment
    assert deployment.list_remote_refs(run_id) == []
    for worker in deployment.workers:
        assert not worker.clone.run_git("branch", "--list", "reviewgraph/*")
    # The workflow continues as new for the approval, and at least once for a full history.
    wait_until(lambda: list_workflow_types(deployment.server, run_id).count("run") > 2)


def test_terminal_approval_takes_effect_while_another_branch_runs(engine, cli):
    engine.repo.create_commit(
        "Flow", {"flow.yml": FLOW, "agents/analyst.md": "---\ntools: [read]\n---\n"}
    )
    approved_step_started = threading.Event()

    def handle_request(request):
        if get_step_name(request) == "after":
            approved_step_started.set()
        assert approved_step_started.wait(TIMEOUT_SECONDS)
        return make_submit_call(summary="Thought.")

    engine.model.script = handle_request
    terminal = Terminal(cli, engine.repo.path, "run", "flow.yml", *engine.options, env=engine.env)
    terminal.wait_for_text("Approve?")
    os.write(terminal.fd, b"y\n")
    assert terminal.wait_for_exit() == 0, terminal.output.decode()
    assert len(engine.model.requests) == 2


def test_rejected_plan_creates_no_branch_and_calls_no_model(engine, cli):
    path = engine.repo.path
    engine.repo.create_commit("Modules", build_module_files("a"))
    options = ("--test", "true", *engine.options, *JSON_FORMAT)
    run_id = cli(path, *MIGRATE_COMMAND, *options, env=engine.env).json["run_id"]
    rejected = cli(path, "reject", run_id, "--reason", "Not now.", *JSON_FORMAT, env=engine.env)
    assert "The plan was rejected. Not now." in rejected.json["notes"]
    assert (rejected.json["branch"], engine.model.requests) == (None, [])


def test_budget_is_enforced_and_resume_repeats_no_finished_step(engine, cli):
    path, names = engine.repo.path, "abcdef"
    engine.repo.create_commit("Modules", build_module_files(*names))
    output_limits = []
    lock = threading.Lock()

    def reply_with_maximum_usage(request):
        # With worst-case usage in every reply, only reservations can enforce the budget.
        with lock:
            output_limits.append(request.body["max_completion_tokens"])
        return Reply(
            remove_legacy_comment(request), usage={"output": request.body["max_completion_tokens"]}
        )

    engine.model.script = build_script(reply_with_maximum_usage)
    options = (
        "--test",
        "true",
        "--fresh",
        "--max-tokens",
        45_000,
        *engine.options,
        *UNATTENDED_OPTIONS,
    )
    exhausted = cli(path, *MIGRATE_COMMAND, *options, env=engine.env)
    assert exhausted.code == 3, exhausted.err
    assert "--max-tokens" in exhausted.err
    usage = exhausted.json["usage"]
    assert sum(output_limits) < usage["input_tokens"] + usage["output_tokens"] <= 45_000
    if engine.deployment:
        assert engine.deployment.list_remote_refs(exhausted.json["run_id"]) == []

    resumed = cli(path, "resume", "--max-tokens", 10**6, *JSON_FORMAT, env=engine.env)
    assert resumed.code == 0, resumed.err
    assert list_edited_modules(engine.model) == [f"{name}.py" for name in names]
    assert resumed.json["usage"]["calls"] == len(engine.model.requests) == 2 * len(names)


def test_step_failure_is_isolated_but_usage_error_ends_run(engine, cli):
    engine.repo.create_commit("Shop", {"shop.py": FUNCTION_HEADER + CORRECT_LINE})
    engine.repo.create_commit("Change", {"shop.py": FUNCTION_HEADER + BUGGY_LINE})
    options = ("--fresh", "--lens", "security,performance", *engine.options, *JSON_FORMAT)

    def fail_security_lens(request):
        return (
            make_error_response(400)
            if "lens: security" in request.text
            else make_submit_call(findings=[])
        )

    engine.model.script = fail_security_lens
    incomplete = cli(engine.repo.path, "review", "HEAD~", *options, env=engine.env)
    assert (incomplete.code, incomplete.json["usage"]["calls"]) == (3, 1)
    assert "Scripted fault" in incomplete.out

    engine.model.script = lambda _: make_error_response(
        401, "Incorrect API key.", code="invalid_api_key"
    )
    unauthorized = cli(engine.repo.path, "resume", env=engine.env)
    assert unauthorized.code == 2, unauthorized.err
    assert "OPENAI_API_KEY" in unauthorized.err
