"""Interrupted runs, and the `resume`, `approve`, `reject`, `show` and `clean` commands."""

import signal
import threading

import pytest

from tests.migrate.scripts import MIGRATE_ARGUMENTS, build_script, create_project, make_source
from tests.repos import Repo
from tests.review.sample_project import make_model_script

JSON = ("--format", "json")
MIGRATE = (*MIGRATE_ARGUMENTS, "--paths", "*.py", "--test", "true", "--no-review")


def list_statuses(cli, repo, env=None):
    return [run["status"] for run in cli(repo.path, "runs", *JSON, env=env).json]


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_signalled_run_resumes_without_repeating_steps(cli, change, model, traced, signal_number):
    verifier_called, release_event = threading.Event(), threading.Event()

    def verify_after_release(request):
        verifier_called.set()
        release_event.wait(120)
        return traced

    model.script = make_model_script(verify_after_release)
    process = cli.start_process(change.path, "review", *JSON, env=model.env)
    assert verifier_called.wait(120)
    assert "Kept these active runs" in cli(change.path, "clean", "--all").out
    assert "another process" in cli(change.path, "resume", env=model.env).err
    assert list_statuses(cli, change) == ["running"]
    process.send_signal(signal_number)
    stopped = cli.wait_for_process(process)
    release_event.set()
    if signal_number != signal.SIGKILL:
        assert (stopped.code, stopped.json["status"]) == (130, "incomplete")
        assert stopped.json["next_command"] in stopped.err
        assert "Traceback" not in stopped.err

    assert "Kept these unfinished runs" in cli(change.path, "clean").out
    assert list_statuses(cli, change) == ["interrupted"]
    resumed = cli(change.path, "resume", *JSON, env=model.env)
    assert (resumed.code, len(resumed.json["findings"])) == (0, 1)
    assert len(model.list_requests("finder")) == 1


def test_printed_command_resumes_with_a_higher_budget(cli, change, model, traced):
    model.script = make_model_script(traced)
    over_budget = cli(change.path, "review", "--max-tokens", "10", *JSON, env=model.env)
    assert (over_budget.code, model.requests) == (3, [])
    _, *command = over_budget.json["next_command"].split()
    assert "OPENAI_API_KEY" in cli(change.path, *command).err
    assert cli(change.path, *command, env=model.env).code == 0


def test_another_repository_cannot_resume_or_clean_a_run(cli, change, model, tmp_path):
    env = model.env | {"REVIEWGRAPH_STATE_DIR": tmp_path / "state"}
    run = cli(change.path, "review", "--max-tokens", "0", *JSON, env=env).json["run_id"]
    other = Repo(tmp_path / "other")
    other.create_commit("Other", {"a": "a"})
    for command in ("resume", "clean"):
        result = cli(other.path, command, run, env=env)
        assert (result.code, "another repository" in result.err) == (2, True)
    assert cli(other.path, "clean", "--unfinished", env=env).code == 0
    assert (list_statuses(cli, other, env), list_statuses(cli, change, env)) == ([], ["incomplete"])


def test_show_prints_the_report_steps_and_transcripts(cli, change, model, traced):
    model.script = make_model_script(traced)
    report = cli(change.path, "review", *JSON, env=model.env).json
    assert cli(change.path, "show", report["run_id"][:4], *JSON).json == report
    steps = cli(change.path, "show", "--steps", *JSON).json
    assert [step["stage"] for step in steps] == ["plan", "find", "verify", "rank"]
    assert "Find wrong prices." in cli(change.path, "show", "--step", "2").out
    verifier = cli(change.path, "show", "--step", "VERIFY", *JSON).json
    assert "Checked." in str(verifier["transcript"])
    assert "--steps" in cli(change.path, "show", "--step", "9").err
    audit_trail = cli(change.path, "show", "--format", "markdown").out
    assert "### Audit trail" in audit_trail
    assert change.run_git("rev-parse", "HEAD") in audit_trail
    assert "Find wrong prices." in cli(change.path, "show", "--format", "html").out


def test_clean_retains_cached_replies_by_default(cli, change, model, traced):
    model.script = make_model_script(traced)
    cli(change.path, "review", env=model.env)
    assert change.list_pins()
    assert change.run_git("for-each-ref", "refs/reviewgraph") == ""
    assert cli(change.path, "clean", "").code == 2
    assert "Removed 1 run" in cli(change.path, "clean").out
    assert (list_statuses(cli, change), change.list_pins()) == ([], [])
    cli(change.path, "review", env=model.env)
    assert len(model.list_requests("finder")) == 1
    change.write_files({".git/reviewgraph/environments/old/ready": ""})
    assert cli(change.path, "clean", "--all").code == 0
    assert not list((change.state_dir / "environments").glob("*"))
    cli(change.path, "review", env=model.env)
    assert len(model.list_requests("finder")) == 2


def test_rejection_and_its_reason_are_recorded(cli, model, tmp_path):
    repo = create_project(tmp_path, {"a.py": make_source()})
    model.script = build_script()
    waiting = cli(repo.path, *MIGRATE, *JSON, env=model.env)
    run = waiting.json["run_id"]
    assert (waiting.code, waiting.json["status"], waiting.json["branch"]) == (4, "waiting", None)
    assert f"reviewgraph approve {run}" in waiting.err
    assert run in cli(repo.path, "clean").out
    assert "Done when: ! grep" in cli(repo.path, "resume", env=model.env).out

    assert cli(repo.path, "reject", run, "--reason", "Too early", env=model.env).code == 0
    assert "**rejected** (Too early)" in cli(repo.path, "show", "--format", "markdown").out
    late_approval = cli(repo.path, "approve", run, env=model.env)
    assert (late_approval.code, "not waiting" in late_approval.err, model.requests) == (2, True, [])
