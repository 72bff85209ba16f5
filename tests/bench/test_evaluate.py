import asyncio
import json
import venv
from pathlib import Path

import pytest
from click.testing import CliRunner

from bench import evaluate
from bench.cache import ensure_directory
from bench.cases import Case, load_cases
from bench.scores import REVIEWER_TITLES, format_summary
from tests.model_server import make_error_response, make_submit_call, make_tool_call

SIZE_SOURCE = "def size(n):\n    return int(n)\n"
UNIT_SOURCE = "def unit(n):\n    return 'B'\n"
RELEASES = {
    "good": SIZE_SOURCE + UNIT_SOURCE,
    "bad": SIZE_SOURCE.replace("int(n)", "n") + UNIT_SOURCE.replace("'B'", "'b'"),
    "fixed": SIZE_SOURCE + UNIT_SOURCE.replace("'B'", "'b'"),
}
SIZE_FIX = [{"path": "sizes.py", "old": "return n", "new": "return int(n)"}]
UNIT_FIX = [{"path": "sizes.py", "old": "'b'", "new": "'B'"}]


class OfflineCase(Case):
    """A case that takes its releases from `RELEASES` and downloads nothing."""

    def fetch_source(self, release):
        return {"sizes.py": RELEASES[release].encode()}

    def ensure_virtualenv(self):
        return ensure_directory(
            Path.home() / "environment", lambda directory: venv.create(directory, symlinks=True)
        )


CASE = OfflineCase(
    **dict.fromkeys(("id", "package", "good", "bad", "description"), "sizes"),
    group="regressions",
    category="correctness",
    sha256={},
    files=["sizes.py"],
    file="sizes.py",
    lines=(2, 2),
    probe="import sizes\nassert sizes.size(1.5) == 1\n",
)


def create_finding(title, quote, **extra_fields):
    fields = {"path": "sizes.py", "quote": quote, "title": title, "claim": title}
    return fields | {"severity": "high"} | extra_fields


def report_both_bugs(request):
    """Report the known bug and an unrelated bug near it, as the baseline or as reviewgraph."""
    if not request.tools:
        findings = [
            create_finding("Fraction", "return n", fix=SIZE_FIX),
            create_finding("Unit", "'b'", fix=UNIT_FIX),
        ]
        return f"```json\n{json.dumps({'findings': findings})}\n```"
    if request.role == "finder":
        findings = [create_finding("Fraction", "return n"), create_finding("Unit", "return 'b'")]
        return make_submit_call(findings=findings if "lens: correctness" in request.task else [])
    if request.role != "verifier":
        return make_submit_call(groups=[])
    if request.turn == 1:
        return make_tool_call(
            "run", command=f"cat {Path(evaluate.__file__).parent}/corpus/controls.json"
        )
    assertion = "size(2.5) == 2" if "Fraction" in request.task else "unit(1) == 'B'"
    files = [{"path": "try.py", "content": f"import sizes\nassert sizes.{assertion}\n"}]
    repro = {"files": files, "command": "python try.py", "expect": "AssertionError"}
    return make_submit_call(reason="Run it.", repro=repro, verdict="confirmed")


def fail_verifier_requests(request):
    return make_error_response(400) if request.role == "verifier" else report_both_bugs(request)


@pytest.fixture
def evaluator(tmp_path, model, monkeypatch):
    for name, value in model.env.items():
        monkeypatch.setenv(name, value)
    return evaluate.Evaluator(tmp_path, model="scripted")


def test_different_bug_at_same_location_is_not_scored_as_known(evaluator, model):
    model.script = fail_verifier_requests
    assert not evaluator.ensure_report(CASE, "review")
    model.script = report_both_bugs
    for _ in range(2):
        assert all(evaluator.ensure_report(CASE, reviewer) for reviewer in REVIEWER_TITLES)
    assert len(model.list_requests("finder")) == 4
    assert sum(not request.tools for request in model.requests) == 1
    corpus_reads = [request.last_result for request in model.requests if request.results]
    assert corpus_reads
    assert all("No such file" in output for output in corpus_reads)

    scores = asyncio.run(evaluator.score_case(CASE))
    assert [
        {finding.title: kind for finding, kind in score.matches.items()} for score in scores
    ] == [{"Fraction": "known", "Unit": "same location"}] * 2
    assert "| Known bugs found: regressions | 1 of 1 | 1 of 1 |" in format_summary(scores)
    assert "| All findings: reproduced | 2 of 2 | 0 of 2 |" in format_summary(scores)


def test_baseline_reply_without_json_is_not_saved(evaluator, model):
    model.script = lambda _: "Looks fine."
    assert not evaluator.ensure_report(CASE, "baseline")
    assert evaluator.load_report(CASE, "baseline") is None


def test_every_known_bug_has_a_location_and_a_fixed_release():
    bug_cases = [case for case in load_cases() if not case.is_control]
    assert len(bug_cases) == 17
    assert all(case.file in case.files and "fixed" in case.sha256 for case in bug_cases)


@pytest.mark.parametrize(
    ("arguments", "message"), [(["mako"], "No case 'mako'"), ([], "Set OPENAI_API_KEY")]
)
def test_usage_error_names_the_cause(arguments, message):
    result = CliRunner().invoke(evaluate.main, arguments)
    assert result.exit_code == 2
    assert message in result.output
