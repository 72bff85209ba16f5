"""Python test runs: results, selection, coverage, the report cache and regressions."""

import asyncio
import sys

import pytest

from reviewgraph.engine.journal import Journal
from reviewgraph.workspace.testing.identity import NO_TEST, TestId
from reviewgraph.workspace.testing.regressions import find_suite_regressions
from reviewgraph.workspace.workspace import Workspace
from tests.repos import Repo, make_change
from tests.workspaces import make_venv, run_command, run_in_workspace, run_suite, stringify_keys

CODE = "def sign(n):\n    if n < 0:\n        return -1\n    return 1\n"
PYTEST = {
    "pytest.ini": "[pytest]\naddopts = -x\n",
    "src/calc.py": CODE,
    "tests/test_broken.py": "import calc.nothing\n",
    "tests/test_calc.py": """
import subprocess, sys, pytest
from calc import sign
def test_wrong(): assert sign(1) == 0
@pytest.mark.parametrize("n", ["a b::c", 2])
def test_positive(n): assert sign(1) == 1
def test_child(): subprocess.run([sys.executable, "-c", "import calc; calc.sign(-1)"], check=True)
def test_fixture(absent): pass
@pytest.mark.skip
def test_skipped(): pass
""",
}
UNITTEST = """
import unittest
from calc import sign
class Sign(unittest.TestCase):
    def test_negative(self): self.assertEqual(sign(-1), -1)
    def test_positive(self):
        for n in (1, 2):
            with self.subTest(n): self.assertEqual(sign(n), 1)
"""
NEGATIVE = TestId("tests/test_calc.py", "Sign::test_negative")
POSITIVE = TestId("tests/test_calc.py", "Sign::test_positive")


def create_project(path, files):
    repo = Repo(path)
    repo.create_commit("Start", files)
    return repo


def create_unittest_change(path, head, base=None):
    """Create a change to a unittest project whose environment lacks pytest."""
    files = {".gitignore": ".venv\n", "calc.py": CODE, "tests/test_calc.py": UNITTEST}
    repo = make_change(path, files | (base or {}), head)
    make_venv(path / ".venv")
    return repo


def compare_commits(repo, **settings):
    commits = repo.run_git("rev-parse", "main", "HEAD").split()
    return run_in_workspace(
        repo, lambda workspace: find_suite_regressions(workspace, *commits), **settings
    )


def test_pytest_report_has_status_and_coverage_per_test(tmp_path):
    report = run_suite(create_project(tmp_path, PYTEST), coverage=["src/calc.py"])
    assert {test.name or test.file: status for test, status in report.results.items()} == {
        "tests/test_broken.py": "error",
        "test_wrong": "failed",
        "test_positive[a b::c]": "passed",
        "test_positive[2]": "passed",
        "test_child": "passed",
        "test_fixture": "error",
        "test_skipped": "skipped",
    }
    assert report.problem is None
    assert "assert 1 == 0" in report.failures[TestId("tests/test_calc.py", "test_wrong")]
    assert list(report.covered) == ["src/calc.py"]
    assert report.covered["src/calc.py"][3] == (TestId("tests/test_calc.py", "test_child"),)
    assert len(report.covered["src/calc.py"][4]) == 3
    assert NO_TEST in report.covered["src/calc.py"][1]
    assert report.model_validate_json(report.model_dump_json()) == report
    assert str(report.model_dump(mode="json")["covered"]).count("test_child") == 1


def test_coverage_of_reused_thread_is_attributed_to_each_test(tmp_path):
    tests = """
from concurrent.futures import ThreadPoolExecutor
import calc
pool = ThreadPoolExecutor(1)
def test_first(): pool.submit(calc.sign, 1).result()
def test_second(): pool.submit(calc.sign, 2).result()
"""
    report = run_suite(
        create_project(tmp_path, {"test_a.py": tests, "calc.py": CODE}), coverage=["calc.py"]
    )
    assert set(map(str, report.covered["calc.py"][4])) == {
        "test_a.py::test_first",
        "test_a.py::test_second",
    }


@pytest.mark.parametrize("command", ["cd tests && pytest -q .", "pytest -n 1 tests"])
def test_selection_works_with_configured_command(tmp_path, monkeypatch, command):
    monkeypatch.setenv("VIRTUAL_ENV", sys.prefix)  # which has xdist
    expected = TestId("tests/test_calc.py", "test_positive[a b::c]")
    tests = [expected, TestId("tests/test_calc.py", "test_gone"), TestId("tests/test_gone.py")]
    report = run_suite(
        create_project(tmp_path, PYTEST), {"test": command}, selected_tests=tests, coverage=True
    )
    assert report.results == {expected: "passed"}
    assert report.covered["src/calc.py"][4] == (expected,)


def test_crash_fails_its_test_and_nested_runner_adds_no_results(tmp_path):
    tests = """
import os, subprocess
def test_outer(): subprocess.run("python -m unittest inner", shell=True)
def test_crash(): os._exit(0)
"""
    repo = create_project(tmp_path, {"test_a.py": tests, "calc.py": CODE, "inner.py": UNITTEST})
    execution = run_command(repo, "PYTHONPATH=. pytest")
    assert stringify_keys(execution.tests) == {
        "test_a.py::test_outer": "passed",
        "test_a.py::test_crash": "failed",
    }
    assert execution.executed_files is None


def test_unittest_is_used_when_pytest_is_missing(tmp_path):
    repo = create_unittest_change(tmp_path, {"calc.py": CODE.replace("return 1", "return n")})
    head = repo.run_git("rev-parse", "HEAD")

    async def run_tests(workspace: Workspace):
        report = await workspace.run_tests(head, coverage=True)
        assert report.results == {NEGATIVE: "passed", POSITIVE: "failed"}
        assert report.covered["calc.py"][3] == (NEGATIVE,)
        assert (await workspace.run_tests(head, selected_tests=[NEGATIVE])).results == {
            NEGATIVE: "passed"
        }
        isolated = await workspace.run_command(
            head, (await workspace.get_runner(head)).list_commands(POSITIVE)[0]
        )
        assert isolated.tests == {POSITIVE: "failed"}

    run_in_workspace(repo, run_tests)


def test_standalone_test_file_is_detected(tmp_path):
    repo = Repo(tmp_path)
    head = repo.create_commit("Start", {"tests.py": "def test_it():\n    assert 1\n"})

    async def run_tests(workspace: Workspace):
        assert (await workspace.run_tests(head)).results == {
            TestId("tests.py", "test_it"): "passed"
        }

    run_in_workspace(repo, run_tests)


@pytest.mark.parametrize(
    ("test", "settings", "message"),
    [
        (None, {}, "No tests were found"),
        ("import unittest", {}, "No tests were found"),
        ("def test_a(): pass", {}, "need pytest, which is missing. Install it"),
        ("import absent_library", {}, "need absent_library, which is missing"),
        ("raise OSError('no database')", {}, "could run no test (OSError: no database)"),
        ("import time; time.sleep(30)", {"test_timeout": 0.2}, "Raise `test_timeout`"),
        (None, {"test": "absent-runner --all"}, "need `absent-runner`"),
    ],
)
def test_suite_without_results_reports_one_line_problem(tmp_path, test, settings, message):
    report = run_suite(create_unittest_change(tmp_path, {"tests/test_calc.py": test}), settings)
    assert message in report.problem
    assert "\n" not in report.problem
    assert report.no_tests == ("No tests" in message)
    assert not report.passed


def test_full_suite_is_cached_per_tree_and_environment(tmp_path):
    noisy = UNITTEST + "import os; print(os.urandom(8).hex())"
    repo = create_unittest_change(tmp_path / "repo", {}, {"tests/test_calc.py": noisy})
    journal, commits = (
        Journal(tmp_path / "state"),
        repo.run_git("rev-parse", "main", "HEAD").split(),
    )

    def collect_outputs(**options):
        async def run_tests(workspace: Workspace):
            return await asyncio.gather(
                *(workspace.run_tests(commit, **options) for commit in commits)
            )

        return {report.output for report in run_in_workspace(repo, run_tests, journal)}

    first = collect_outputs()
    assert len(first) == 1
    assert collect_outputs() == first
    assert len(collect_outputs(rerun=True) | first) == 3
    (next(repo.path.glob(".venv/lib/*/site-packages")) / "new_package").mkdir()
    assert collect_outputs() != first
    journal.close()


def test_regressions_exclude_previously_failing_and_missing_tests(tmp_path):
    tests = UNITTEST + "    def test_always(self): self.fail()\n"
    head = {
        "calc.py": CODE.replace("-1", "0"),
        "tests/test_calc.py": tests.replace("def test_pos", "@unittest.skip('')\n    def test_pos"),
    }
    regressions = compare_commits(
        create_unittest_change(tmp_path, head, {"tests/test_calc.py": tests})
    )
    assert list(regressions.tests) == [NEGATIVE]
    assert "0 != -1" in regressions.tests[NEGATIVE]
    assert regressions.missing == (POSITIVE,)


def test_random_parameter_id_is_not_reported_missing(tmp_path):
    tests = (
        "import os, pytest, calc\n"
        "@pytest.mark.parametrize('value', [os.urandom(8).hex(), *calc.CASES])\n"
        "def test_it(value): assert value\n"
    )
    base = {"test_calc.py": tests, "calc.py": "CASES = ['retained', 'removed']"}
    regressions = compare_commits(make_change(tmp_path, base, {"calc.py": "CASES = ['retained']"}))
    assert len(regressions.missing) == 1


def test_flaky_failure_is_not_regression(tmp_path):
    marker = tmp_path / "failed once"
    flaky = (
        f"import os\nif not os.path.exists({str(marker)!r}):\n"
        f"    os.mkdir({str(marker)!r})\n    1/0\n"
    )
    regressions = compare_commits(
        create_unittest_change(tmp_path / "repo", {"calc.py": CODE + flaky}), sandbox=False
    )
    assert marker.exists()
    assert (regressions.tests, regressions.missing, regressions.problem) == ({}, (), None)


@pytest.mark.parametrize(
    "stable_runs", [{"1": 4, "2": 99}, {"1": 99, "2": 4}], ids=["before", "after"]
)
def test_failure_that_disappears_in_fifth_run_is_not_regression(tmp_path, stable_runs):
    # Each commit counts its runs, and inverts its result after `stable_runs` of them.
    script = (
        f"side=$(cat side); echo >> {tmp_path}/$side; runs=$(wc -l < {tmp_path}/$side)\n"
        f"if [ $side = 1 ]; then [ $runs -le {stable_runs['1']} ]; "
        f"else [ $runs -gt {stable_runs['2']} ]; fi\n"
    )
    repo = make_change(tmp_path / "repo", {"t.sh": script, "side": "1"}, {"side": "2"})
    assert compare_commits(repo, sandbox=False, test="sh t.sh").tests == {}
    assert len((tmp_path / "2").read_text()) == 5


@pytest.mark.parametrize(("factor", "expected_tests"), [(1, ["sh t.sh"]), (1000, [])])
def test_timeout_is_regression_only_if_suite_was_fast(
    tmp_path, monkeypatch, factor, expected_tests
):
    monkeypatch.setattr("reviewgraph.workspace.testing.regressions.HANG_FACTOR", factor)
    repo = make_change(tmp_path, {"t.sh": ":"}, {"t.sh": "sleep 600"})
    regressions = compare_commits(repo, sandbox=False, test="sh t.sh", test_timeout=2)
    assert list(map(str, regressions.tests)) == expected_tests
    assert bool(regressions.problem) != bool(expected_tests)


@pytest.mark.parametrize("declared", [True, False])
def test_missing_import_is_regression_unless_dependency_is_declared(tmp_path, declared):
    head = {"calc.py": f"import new_library\n{CODE}"}
    regressions = compare_commits(
        create_unittest_change(
            tmp_path, head | {"requirements.txt": "new-library"} if declared else head
        )
    )
    if declared:
        assert not regressions.tests
        assert "needs new_library" in regressions.problem
    else:
        assert list(regressions.tests) == [NEGATIVE, POSITIVE]
