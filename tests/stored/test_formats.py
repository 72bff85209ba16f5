"""Runs that a released version stored still load with all their data.

Never edit or re-record the format-N/ directory of a released version.
"""

import json
from pathlib import Path

import pytest

from reviewgraph.engine.journal import MIGRATIONS
from tests.guards.scenarios import SCENARIOS
from tests.stored.restore import restore_run, select_fields

FIXTURES = Path(__file__).parent


def parametrize_recorded_runs(name="*"):
    """Parametrize `run_directory` over the recorded runs called `name`, in every format."""
    directories = sorted(FIXTURES.glob(f"format-*/{name}"))
    return pytest.mark.parametrize(
        "run_directory", directories, ids=lambda path: f"{path.parent.name}-{path.name}"
    )


def test_current_format_is_recorded():
    assert (FIXTURES / f"format-{len(MIGRATIONS)}").is_dir(), "run python -m tests.stored.record"


@parametrize_recorded_runs()
def test_show_reports_all_data_of_recorded_run(cli, tmp_path, run_directory):
    repo = restore_run(run_directory, tmp_path)
    expected = json.loads((run_directory / "report.json").read_text())
    assert select_fields(cli(repo.path, "show", "--format", "json").json, expected) == expected
    html_result = cli(repo.path, "show", "--format", "html")
    assert html_result.code == 0
    assert ("Transcript, " in html_result.out) == bool(expected["usage"]["calls"])


@parametrize_recorded_runs("waiting")
def test_recorded_plan_can_be_approved(cli, model, tmp_path, run_directory):
    repo = restore_run(run_directory, tmp_path)
    model.script = SCENARIOS["migrate"].script
    run_id = json.loads((run_directory / "report.json").read_text())["run_id"]
    result = cli(repo.path, "approve", run_id, "--format", "json", env=model.env)
    assert [module["status"] for module in result.json["modules"]] == ["migrated"] * 2
