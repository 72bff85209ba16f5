"""Runs that are killed or exceed a file size limit. bench/kills.py tests more kill points."""

import resource
import sys

import pytest

from bench.kills import run_kill_trials
from tests.guards.scenarios import SCENARIOS
from tests.migrate.scripts import is_gate_request
from tests.model_server import make_error_response, make_submit_call

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and bubblewrap")
JSON = ("--format", "json")


def test_killed_run_resumes_to_the_same_result():
    points = run_kill_trials("flow", 2, 0, [sys.executable, "-P", "-m", "reviewgraph"])
    assert not [error for point in points for error in point.errors]


def test_stale_ref_locks_block_neither_resume_nor_clean(tmp_path, cli, model):
    scenario = SCENARIOS["migrate"]
    repo = scenario.project(tmp_path)

    def lock_pins():
        pins = repo.list_pins()
        assert pins
        for pin in pins:
            pin.with_suffix(".lock").touch()
        return set(pins)

    model.script = lambda request: (
        make_error_response(400) if is_gate_request(request) else scenario.script(request)
    )
    assert cli(repo.path, *scenario.args, env=model.env).code == 3
    locked_pins = lock_pins()
    model.script = scenario.script
    assert cli(repo.path, "resume", env=model.env).code == 0
    assert locked_pins <= set(repo.list_pins())
    lock_pins()
    assert cli(repo.path, "clean", "--all").code == 0
    assert not repo.list_pins()


def test_yes_flag_persists_across_resume(tmp_path, cli, model):
    steps = "steps:\n  each: {agent: writer}\n  ask: {needs: each, approval: 'Go on?'}\n"
    repo = SCENARIOS["flow"].project(tmp_path)
    repo.write_files({"flow.yml": steps})
    model.script = lambda _: "Prose."
    assert cli(repo.path, "run", "flow.yml", "--yes", env=model.env).code == 3
    model.script = lambda _: make_submit_call(summary="Done.")
    assert cli(repo.path, "resume", env=model.env).code == 0


def test_journal_write_error_produces_a_report_and_a_resume_command(tmp_path, cli, model):
    repo, model.script = SCENARIOS["flow"].project(tmp_path), SCENARIOS["flow"].script

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    result = cli.wait_for_process(
        cli.start_process(
            repo.path, "run", "flow.yml", *JSON, env=model.env, preexec_fn=limit_file_size
        )
    )
    assert (result.code, result.json["status"]) == (3, "incomplete")
    assert "journal.sqlite" in result.json["error"]
    assert result.json["next_command"] in result.err
    assert cli(repo.path, "resume", env=model.env).code == 0
