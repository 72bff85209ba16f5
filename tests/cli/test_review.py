import json
import os

import pytest

from tests.model_server import make_error_response
from tests.review.sample_project import make_candidate, make_model_script

REQUIRED_FIELDS = {
    "schema_version",
    "run_id",
    "status",
    "usage",
    "findings",
    "unverified",
    "dropped",
    "files",
}
JSON = ("--format", "json")


def test_report_is_written_to_stdout_and_fail_on_sets_the_exit_code(cli, change, model, traced):
    model.script = make_model_script(traced)
    result = cli(change.path, "review", "--fail-on", "High", env=model.env)
    assert result.code == 0, result.err
    assert "1. MEDIUM Prices round down\n   shop.py:3 traced" in result.out
    assert "proved verify" in result.err
    assert "proved verify" not in result.out

    result = cli(change.path, "review", "--fail-on", "medium", *JSON, env=model.env)
    assert (result.code, result.json["status"]) == (1, "complete")
    assert result.json.keys() >= REQUIRED_FIELDS
    assert "notice" not in result.json


def test_flags_override_variables_which_override_the_config_file(cli, change, model):
    change.write_files(
        {".reviewgraph/config.toml": 'model = "from-file"\nlenses = ["correctness"]\n'}
    )

    def get_selected_model(*flags, **variables):
        result = cli(change.path, "review", "--dry-run", *JSON, *flags, env=model.env | variables)
        return result.json["model"]

    assert get_selected_model() == "from-file"
    assert get_selected_model(REVIEWGRAPH_MODEL="from-variable") == "from-variable"
    assert (
        get_selected_model("--model", "from-flag", REVIEWGRAPH_MODEL="from-variable") == "from-flag"
    )


def test_fail_on_without_a_key_is_a_usage_error(cli, change):
    for result in (
        cli(change.path, "review", "--fail-on", "low"),
        cli(change.path, "review", env={"REVIEWGRAPH_FAIL_ON": "low"}),
    ):
        assert (result.code, result.out) == (2, "")
        assert "--model none" in result.err
    assert cli(change.path, "review", "--fail-on", "low", "--model", "none").code == 0


def test_every_format_starts_with_the_no_model_notice(cli, change):
    assert cli(change.path, "review").out.startswith("No model took part.")
    assert cli(change.path, "show", "--format", "markdown").out.startswith("> **No model took")
    assert next(iter(cli(change.path, "show", *JSON).json.values())) == "No model took part."
    page = cli(change.path, "show", "--format", "html").out
    assert page.index("No model took part.") < page.index("<h1>")
    assert "No model took part." in cli(change.path, "show", "--format", "sarif").out


def test_empty_change_exits_0(cli, change, model):
    result = cli(change.path, "review", "HEAD", env=model.env)
    assert (result.code, model.requests) == (0, [])
    assert "Nothing to review" in result.out
    report = cli(change.path, "review", "HEAD", *JSON, env=model.env).json
    assert (report["status"], report["findings"], report["files"]) == ("complete", [], [])


def test_dry_run_shows_the_plan_and_stores_nothing(cli, change, model):
    result = cli(change.path, "review", "--dry-run", env=model.env)
    assert "Would review 1 file. Estimated cost: " in result.out
    assert "poetry.lock: lock file" in result.out
    plan = cli(change.path, "review", "--dry-run", "--exclude", "*.py", *JSON, env=model.env).json
    assert {file["status"] for file in plan["files"]} == {"skipped"}
    assert (model.requests, cli(change.path, "runs", *JSON).json) == ([], [])
    assert not change.list_pins()


def test_incomplete_review_is_reported_in_every_format(cli, change, model):
    model.script = lambda request: make_error_response(400, "Broken.", type="invalid_request_error")
    result = cli(change.path, "review", env=model.env)
    report = cli(change.path, "show", *JSON).json
    assert (result.code, report["status"]) == (3, "incomplete")
    assert f"reviewgraph resume {report['run_id']}" in result.err
    for text in (
        result.out,
        *(cli(change.path, "show", "--format", name).out for name in ("markdown", "html")),
    ):
        assert "This run is incomplete." in text
        assert "No findings" not in text


def test_rejected_key_exits_2_with_the_required_fields(cli, change, model):
    result = cli(change.path, "review", *JSON, env=model.env | {"OPENAI_API_KEY": "wrong"})
    assert (result.code, result.json["status"]) == (2, "incomplete")
    assert result.json.keys() >= REQUIRED_FIELDS
    assert "OPENAI_API_KEY" in result.err


@pytest.mark.parametrize(
    ("args", "files", "cause"),
    [
        (["review", "nowhere"], {}, "'nowhere'"),
        (["review", "--lens", "correctness,nope"], {}, "no lens called 'nope'"),
        (["review", "--max-cost", "nan"], {}, "max_cost"),
        (["review", "--output", "missing/report.md"], {}, "Cannot write --output"),
        (["review", "--output", "."], {}, "Cannot write --output"),
        (["review"], {".reviewgraph/config.toml": "model = "}, "config.toml is not valid TOML"),
        (["review"], {".reviewgraph/lenses/x.md": "---\ntols: []\n---\nx"}, "x.md:2"),
        (["reviw"], {}, "Did you mean 'review'?"),
        (["show"], {}, "no runs yet"),
        (["resume", "abc"], {}, "No run starts with 'abc'"),
    ],
)
def test_invalid_input_is_reported_before_any_model_call(cli, change, model, args, files, cause):
    change.write_files(files)
    result = cli(change.path, *args, env=model.env)
    assert (result.code, result.out, model.requests) == (2, "", [])
    assert cause in result.err
    assert "Traceback" not in result.err


def test_review_outside_a_repository_exits_2(cli, tmp_path):
    result = cli(tmp_path, "review")
    assert (result.code, result.err.count("\n")) == (2, 1)
    assert "not in a git repository" in result.err


def test_output_suffix_sets_the_format(cli, change, tmp_path):
    result = cli(change.path, "review", "--output", tmp_path / "report.JSON")
    assert (result.code, result.out) == (0, "")
    assert json.loads((tmp_path / "report.JSON").read_text())["status"] == "complete"


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")  # noqa: PTH110
def test_ascii_closed_and_full_streams_cause_no_crash(cli, change, model, traced):
    model.script = make_model_script(traced, make_candidate(title="Prix arrondi ↓"))
    assert cli(change.path, "review", "--fail-on", "low", env=model.env).code == 1

    ascii_only = cli.start_process(change.path, "show", env={"PYTHONIOENCODING": "ascii"})
    reader, writer = os.pipe()
    os.close(reader)
    closed_pipe = cli.start_process(
        change.path, "resume", env=model.env, stdout=writer, stderr=writer
    )
    os.close(writer)
    assert "Prix arrondi \\u2193" in cli.wait_for_process(ascii_only).out
    assert cli.wait_for_process(closed_pipe).code == 1
    assert "No space left" in cli(change.path, "show", "--output", "/dev/full").err


@pytest.mark.skipif(os.uname().sysname != "Linux", reason="the patch needs the forked command")
def test_internal_error_produces_a_message_and_a_report(cli, change, monkeypatch):
    monkeypatch.setattr("reviewgraph.review.pipeline.build_review", None)
    result = cli(change.path, "review", *JSON)
    assert (result.code, result.json["status"]) == (3, "incomplete")
    assert "A bug in reviewgraph (TypeError" in result.err
    assert "Traceback" not in result.err


@pytest.mark.skipif(os.uname().sysname != "Linux", reason="the patch needs the forked command")
def test_interrupt_during_startup_exits_130(cli, tmp_path, monkeypatch):
    def raise_interrupt():
        raise KeyboardInterrupt

    monkeypatch.setattr("reviewgraph.cli.main.open_masking_scope", raise_interrupt)
    result = cli(tmp_path, "review")
    assert (result.code, result.err) == (130, "Interrupted.\n")
