import pytest

from reviewgraph.review.analyzers.sarif import SarifResult, parse_results

TOOL = """\
import json, sys
results = [
    {"ruleId": "no-eval", "level": "error", "message": {"text": f"eval on line {number}"},
     "locations": [{"physicalLocation": {
         "artifactLocation": {"uri": path.replace(" ", "%20")}, "region": {"startLine": number}}}]}
    for path in sys.argv[1:]
    for number, line in enumerate(open(path), 1) if "eval(" in line
]
print("a banner", json.dumps({"runs": [{"results": results}]}), sep="\\n")
sys.exit(1)
"""


def make_lens_files(**commands):
    entries = "".join(f"  - name: {name}\n    command: {line}\n" for name, line in commands.items())
    return {".reviewgraph/lenses/custom.md": f"---\nanalyzers:\n{entries}---\n", "tool.py": TOOL}


def test_only_results_introduced_by_change_are_reported(run_review):
    filler = "".join(f"line {n}\n" for n in range(20))
    base = {
        **make_lens_files(evals="python tool.py {paths}"),
        "old.js": f"eval(a)\n{filler}",
        "my app.js": f"eval(b)\n{filler}eval(c)\n{filler}eval(moved)\n",
    }
    head = {
        "old.js": None,
        "renamed.js": f"// shifted\neval(a)\n{filler}",
        "my app.js": f"eval(b)\neval(b)\n{filler}eval(c, 1)\n{filler}",
        "$(new).js": "  eval(moved)\n",
    }
    report = run_review(base, head, "--lens", "custom")
    (finding,) = report["findings"]
    assert (finding["path"], finding["quote"]) == ("my app.js", "eval(b)")
    assert report["notes"] == []


def test_missing_tool_or_invalid_output_produces_note(run_review):
    base = make_lens_files(absent="no-such-tool {paths}", invalid="echo hello")
    report = run_review(base, {"a.js": "eval(a)\n"}, "--lens", "custom")
    assert report["findings"] == []
    absent, invalid = sorted(report["notes"])
    assert "absent checked nothing" in absent
    assert "not found" in absent
    assert "no usable SARIF" in invalid
    assert invalid.endswith("Output: hello")


def test_ruff_reports_only_new_errors_and_ignores_project_settings(run_review):
    base = {"a.py": "print(injected)\n"}
    head = {
        "a.py": "import os\nprint(injected)\nprint(injected, _('hi'))\nprint(typo)\nprint(typo)\n",
        "b.py": "def f(:\n    pass\nif\n",
        "new_syntax.py": "type A = int\ndef f(a=[]): raise ExceptionGroup\n",
        "ruff.toml": 'exclude = ["*.py"]\n',
    }
    report = run_review(base, head, "--lens", "correctness")
    locations = sorted((finding["path"], finding["start_line"]) for finding in report["findings"])
    assert locations == [("a.py", 4), ("b.py", 1)]


def test_parse_results_resolves_every_location_form():
    def make_result(artifact, **fields):
        location = {"physicalLocation": {"artifactLocation": artifact}}
        return {"ruleId": "r", "message": {"text": "m"}, "locations": [location], **fields}

    run = {
        "tool": {"driver": {"rules": [{"id": "r", "defaultConfiguration": {"level": "error"}}]}},
        "originalUriBaseIds": {"SRC": {"uri": "file:///root/src/"}},
        "artifacts": [{"location": {"uri": "./src/%C3%A9.py"}}],
        "results": [
            make_result({"uri": "file:///root/src/%C3%A9.py"}),
            make_result({"uri": "é.py", "uriBaseId": "SRC"}),
            make_result({"index": 0}),
            make_result({"uri": "a.py"}, suppressions=[{"kind": "inSource"}]),
            make_result({"uri": "a.py"}, kind="pass"),
        ],
    }
    assert (
        parse_results({"runs": [run]}, "/root")
        == [SarifResult("src/é.py", 1, 1, "r", "error", "m")] * 3
    )


@pytest.mark.parametrize(
    "log", [[], {"runs": 3}, {"runs": [{"invocations": [{"executionSuccessful": False}]}]}]
)
def test_parse_results_rejects_other_json_and_failed_run(log):
    with pytest.raises(ValueError):
        parse_results(log, "/root")
