"""Runs that 0.1.0 left unfinished resume without repeating a step or a model call.

Release 0.1.0 wrote interrupted-1/ and was killed while it waited for the first request in
REMAINING_REQUESTS; review-finished ran to completion. Never edit those fixtures or re-record them.

tool-schemas/ is a snapshot of the current code. Tool schemas are part of the reply cache's key, so
edit it only for a change that is meant to reach the model.
"""

import json
from pathlib import Path

import pytest

from tests.stored.interrupted_jobs import answer_request, format_request_id
from tests.stored.restore import execute_sql, restore_run

FIXTURES = Path(__file__).parent
# 0.1.0 sends the same requests when it resumes these runs.
REMAINING_REQUESTS = {
    "review": ["verifier tax.py 2"],
    "migrate": ["maker b.py 2", "gate b.py 1", "finder security 1", "finder security 2"],
    "migrate-final-review": ["finder security 2"],
    "flow": ["agent c.py 2"],
}
# For the review: `rank`, and "the project's tests", whose key has changed since 0.1.0. That step
# runs again, without a model call.
NEW_STEP_COUNTS = {"review": 2, "migrate": 10, "migrate-final-review": 2, "flow": 1}


def read_steps(repo):
    """Return (status, start time, end time) by step key."""
    columns = "key, record ->> 'status', record ->> 'started', record ->> 'ended'"
    rows = execute_sql(repo, f"SELECT {columns} FROM steps")
    return {key: tuple(values) for key, *values in rows}


def resume_run(cli, model, repo):
    ((run_id,),) = execute_sql(repo, "SELECT id FROM runs")
    model.script = answer_request
    result = cli(repo.path, "resume", run_id, "--format", "json", env=model.env)
    assert result.code == 0, result.err
    assert result.json["status"] == "complete"
    return result.json


@pytest.mark.parametrize("name", REMAINING_REQUESTS)
def test_resume_sends_only_the_remaining_requests(cli, model, tmp_path, name):
    repo = restore_run(FIXTURES / "interrupted-1" / name, tmp_path)
    stored_steps = read_steps(repo)

    report = resume_run(cli, model, repo)

    assert [format_request_id(request) for request in model.requests] == REMAINING_REQUESTS[name]
    # The reply cache can hide a changed step key from the server, but not from the journal.
    steps = read_steps(repo)
    finished_steps = {key: step for key, step in stored_steps.items() if step[0] == "done"}
    assert {key: steps[key] for key in finished_steps} == finished_steps
    assert {status for status, _, _ in steps.values()} == {"done"}
    assert len(steps) - len(stored_steps) == NEW_STEP_COUNTS[name]
    assert report["usage"]["reused_calls"] == 0
    assert_expected_result(repo, report, name)
    for request in model.requests:
        role = format_request_id(request).split(" ")[0]
        snapshot = json.loads((FIXTURES / "tool-schemas" / f"{role}.json").read_text())
        # Compared as text, because a model writes the properties in the schema's order.
        assert json.dumps(request.body["tools"], indent=1) == json.dumps(snapshot, indent=1), role


def assert_expected_result(repo, report, name):
    if name == "review":
        findings = {finding["path"]: finding for finding in report["findings"]}
        levels = {path: finding["evidence"]["level"] for path, finding in findings.items()}
        assert levels == {"shop.py": "reproduced", "tax.py": "reproduced"}
        assert findings["shop.py"]["fix"]["tested"]
        return
    for path in ("a.py", "b.py", "c.py") if name == "flow" else ("a.py", "b.py"):
        assert repo.run_git("show", f"{report['branch']}:{path}") == "def value():\n    return 1"


@pytest.mark.parametrize(
    ("fixture", "new_step_count"),
    [("interrupted-1/review-finished", 1), ("format-1/migrate", 0), ("format-1/flow", 0)],
)
def test_resume_after_the_last_step_reuses_the_step_keys(
    cli, model, tmp_path, fixture, new_step_count
):
    """Covers `rank` and `branch`. See NEW_STEP_COUNTS for the new step of the review."""
    repo = restore_run(FIXTURES / fixture, tmp_path)
    unfinished_record = "json_set(record, '$.status', 'running', '$.result', NULL)"
    execute_sql(repo, f"UPDATE runs SET record = {unfinished_record}")
    stored_steps = read_steps(repo)

    resume_run(cli, model, repo)

    assert model.requests == []
    steps = read_steps(repo)
    assert {key: steps[key] for key in stored_steps} == stored_steps
    assert len(steps) - len(stored_steps) == new_step_count
