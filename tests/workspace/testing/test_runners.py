"""Runner detection and result parsing, with the real Node, Go and Rust toolchains."""

import json
import shutil

import pytest

from reviewgraph.workspace.testing.identity import TestId
from reviewgraph.workspace.testing.parsers import parse_jest, parse_output
from reviewgraph.workspace.testing.regressions import find_suite_regressions
from reviewgraph.workspace.testing.results import ResultCollector, TestReport
from reviewgraph.workspace.workspace import Workspace
from tests.repos import Repo, make_change
from tests.workspaces import run_in_workspace, run_suite, stringify_keys

NODE = {
    "package.json": json.dumps({"scripts": {"test": "node --test"}}),
    "add.js": "exports.add = (a, b) => a + b;\n",
    "test/add.test.js": """
const { describe, it } = require("node:test");
const assert = require("node:assert");
const { add } = require("../add.js");
describe("add", () => {
  it("sums (two)", () => assert.strictEqual(add(1, 2), 3));
  it("keeps zero", () => assert.strictEqual(add(0, 0), 0));
  it.skip("later", () => {});
});
""",
}
GO = {
    "go.mod": "module example.com/add\n\ngo 1.20\n",
    "add.go": "package add\n\nfunc Add(a, b int) int { return a + b }\n",
    "add_test.go": """package add
import "testing"
func TestSums(t *testing.T) { if got := Add(1, 2); got != 3 { t.Errorf("got %d", got) } }
func TestZero(t *testing.T) { t.Run("both sides", func(t *testing.T) { Add(0, 0) }) }
func TestLater(t *testing.T) { t.Skip() }
""",
}
RUST = {
    "Cargo.toml": '[package]\nname = "add"\nversion = "0.1.0"\n[lib]\ndoctest = false\n',
    "src/lib.rs": """pub fn add(a: i32, b: i32) -> i32 { a + b }
#[test] fn sums() { assert_eq!(add(1, 2), 3); }
#[test] fn zero() { assert_eq!(add(0, 0), 0); }
#[test] #[ignore] fn later() {}
""",
}


@pytest.mark.parametrize(
    ("program", "files", "source", "failing_test"),
    [
        ("npm", NODE, "add.js", TestId("test/add.test.js", "add > sums (two)")),
        ("go", GO, "add.go", TestId("example.com/add", "TestSums")),
        ("cargo", RUST, "src/lib.rs", TestId("src/lib.rs", "sums")),
    ],
    ids=["node", "go", "rust"],
)
def test_regression_is_reproduced_with_real_toolchain(
    tmp_path, program, files, source, failing_test
):
    if not shutil.which(program):
        pytest.skip(f"{program} is not on PATH")
    repo = make_change(tmp_path, files, {source: files[source].replace("a + b", "a - b")})
    base, head = repo.run_git("rev-parse", "main", "HEAD").split()

    async def check_regression(workspace: Workspace):
        regressions = await find_suite_regressions(workspace, base, head)
        assert list(regressions.tests) == [failing_test], regressions
        assert "-1" in regressions.tests[failing_test]
        assert not regressions.missing
        assert set((await workspace.run_tests(base)).results.values()) == {"passed", "skipped"}
        isolated = await workspace.run_command(
            base, (await workspace.get_runner(base)).list_commands(failing_test)[0]
        )
        assert [test for test, status in isolated.tests.items() if status == "passed"] == [
            failing_test
        ]

    run_in_workspace(repo, check_regression)


def test_junit_report_is_parsed_for_any_command(tmp_path):
    repo = Repo(tmp_path)
    junit_xml = """\ufeff<testsuites><testsuite name="s"><testsuite name="inner">
        <testcase classname="A" name="good"/><testcase name="off"><skipped/></testcase>
        <testcase classname="A" name="bad"><failure message="1 != 2"/></testcase>
    </testsuite></testsuite></testsuites>"""
    repo.create_commit("Start", {"report.xml": junit_xml})
    for command in ("cp report.xml {junit}", "mkdir {junit} && cp report.xml $REVIEWGRAPH_JUNIT"):
        report = run_suite(repo, {"test": command})
        assert report.passed == {TestId("A", "good")}
        assert sorted(report.results.values()) == ["failed", "passed", "skipped"]
        assert report.failures == {TestId("A", "bad"): "1 != 2"}


@pytest.mark.parametrize(
    ("command", "status"), [("true", "passed"), ("echo '<' >{junit}; false", "failed")]
)
def test_command_without_results_counts_as_one_test(tmp_path, command, status):
    repo = Repo(tmp_path)
    repo.create_commit("Start")
    assert run_suite(repo, {"test": command}).results == {TestId("", command): status}


@pytest.mark.parametrize(
    ("script", "name", "suffix"),
    [
        ("jest --ci", "jest", ' -- --no-bail --json --outputFile="$REVIEWGRAPH_OUT/jest.json"'),
        ("tsc && vitest run", "vitest", '.json="$REVIEWGRAPH_OUT/jest.json"'),
        ("mocha spec", "mocha", 'output="$REVIEWGRAPH_JUNIT"'),
        ("jest && eslint .", "jest", "npm test"),
        ("./check.sh", "command", "npm test"),
    ],
)
def test_runner_is_detected_from_npm_test_script(tmp_path, script, name, suffix):
    repo = Repo(tmp_path)
    package = "\ufeff" + json.dumps({"scripts": {"test": script}})
    head = repo.create_commit("Start", {"package.json": package})

    async def get_runner(workspace: Workspace):
        return await workspace.get_runner(head)

    runner = run_in_workspace(repo, get_runner)
    assert (runner.name, runner.command) == (name, "npm test")
    assert runner.build_suite_command().endswith(suffix)


def test_jest_load_failure_is_file_error():
    case = {"ancestorTitles": ["add"], "title": "sums", "status": "passed", "failureMessages": []}
    files = [
        {"name": "/r/a.test.js", "status": "passed", "assertionResults": [case]},
        {"name": "/r/b.test.js", "status": "failed", "assertionResults": [], "message": "Oops"},
    ]
    collector = ResultCollector()
    parse_jest(json.dumps({"testResults": files}).encode(), "/r", collector)
    assert stringify_keys(collector.results) == {
        "a.test.js::add sums": "passed",
        "b.test.js": "error",
    }


def test_node_spec_output_is_parsed(tmp_path):
    if not shutil.which("node"):
        pytest.skip("node is not on PATH")
    repo = Repo(tmp_path)
    repo.create_commit("Start", NODE | {"add.js": "exports.add = () => 0;"})
    report = run_suite(repo, {"test": f"{shutil.which('node')} --test --test-reporter=spec"})
    assert stringify_keys(report.results) == {
        "add > sums (two)": "failed",
        "add > keeps zero": "passed",
        "add > later": "skipped",
    }
    assert "0 !== 3" in report.failures[TestId("", "add > sums (two)")]


def test_go_build_failure_is_package_error():
    collector = ResultCollector()
    parse_output("# m/a\na.go:3:9: undefined: x\nFAIL\tm/a [build failed]\nFAIL\n", collector)
    assert collector.results == {TestId("m/a"): "error"}
    assert "undefined: x" in collector.failures[TestId("m/a")]


def test_duplicate_test_names_get_separate_results():
    collector = ResultCollector()
    parse_output("\n  1) works\n  ✔ works\n\n  1 passing (2ms)\n", collector)
    assert stringify_keys(collector.results) == {"works": "failed", "works (duplicate 2)": "passed"}


@pytest.mark.parametrize("test", [TestId("a.py", "A::b[x::y]"), TestId("", "a::b"), TestId("a.js")])
def test_id_round_trips_through_json(test):
    report = TestReport(results={test: "passed"}, command=test)
    assert TestReport.model_validate_json(report.model_dump_json()) == report
