"""A review reports its test results, and `--fail-on` never passes if the tests did not run."""

import json
import shutil
import subprocess

import pytest

from tests.repos import make_change

CORRECT_MEAN = "def mean(values):\n    return sum(values) / len(values)\n"
BUGGY_MEAN = CORRECT_MEAN.replace("/", "//")
TEST = "from stats import mean\ndef test_fraction():\n    assert mean([1, 2]) == 1.5\n"
OTHER_TEST = "def test_other(): pass\n"
LENS = ("--lens", "correctness")
GATE = ("review", "--model", "none", *LENS, "--fail-on", "high")
JSON = ("--format", "json")
needs_node = pytest.mark.skipif(not shutil.which("node"), reason="needs Node")


def test_gate_is_incomplete_until_tests_can_run(cli, tmp_path, monkeypatch):
    base = {
        "stats.py": CORRECT_MEAN,
        "test_a.py": OTHER_TEST,
        "test_stats.py": f"import extra\n{TEST}",
    }
    repo = make_change(tmp_path / "repo", base, {"stats.py": BUGGY_MEAN})
    result = cli(repo.path, *GATE)
    assert result.code == 3
    assert "Tests: 1 ran, 1 passed, 0 failed, 1 could not run." in " ".join(result.out.split())
    assert "No module named 'extra'" in " ".join(result.out.split())
    assert "ERROR collecting test_stats.py" in cli(repo.path, "show").out

    (tmp_path / "library").mkdir()
    (tmp_path / "library/extra.py").touch()
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "library"))
    resumed = cli(repo.path, "resume", *JSON)
    assert (resumed.code, resumed.json["tests"]["status"]) == (1, "complete")

    skipped = cli(repo.path, *GATE, *JSON, "--no-tests")
    assert (skipped.code, skipped.json["tests"]["status"]) == (0, "disabled")


@pytest.mark.parametrize(
    ("files", "options", "code", "status"),
    [
        ({}, (), 0, "none"),
        ({"tests.c": "void test_mean(void) {}\n"}, (), 3, "not-run"),
        ({"test_a.py": OTHER_TEST}, (), 3, "partial"),
        ({"test_stats.py": TEST}, ("--setup", "false"), 3, "not-run"),
    ],
    ids=["no tests", "unknown runner", "source not compiled", "setup fails"],
)
def test_gate_passes_without_results_only_if_project_has_no_tests(
    cli, tmp_path, files, options, code, status
):
    repo = make_change(tmp_path, {"stats.c": "1"} | files, {"stats.c": "2"})
    result = cli(repo.path, *GATE, *JSON, *options)
    assert (result.code, result.json["tests"]["status"]) == (code, status)


def test_killed_run_is_not_cached(cli, tmp_path):
    marker = tmp_path / "kill"
    marker.touch()
    killing_test = "import os\ndef test_b():\n"
    killing_test += f"    if os.path.exists({str(marker)!r}): os.kill(os.getpid(), 9)\n"
    base = {"stats.py": CORRECT_MEAN, "test_a.py": OTHER_TEST + killing_test, "test_z.py": TEST}
    repo = make_change(tmp_path / "repo", base, {"stats.py": BUGGY_MEAN})
    killed = cli(repo.path, *GATE, *JSON, "--no-sandbox")
    assert killed.code == 3
    assert "ended early during test_a.py::test_b: it received SIGKILL" in killed.json["notes"][0]
    marker.unlink()
    assert cli(repo.path, *GATE, *JSON, "--no-sandbox").code == 1


def test_documentation_and_skipped_files_are_blamed_when_tests_read_them(run_review):
    tests = (
        "def test_text(): assert open('README.md').read() == 'a'\n"
        "def test_data(): assert open('vendor/data.bin', 'rb').read() == b'\\0a'\n"
    )
    base = {"README.md": "a", "vendor/data.bin": b"\0a", "test_files.py": tests}
    report = run_review(base, {"README.md": "b", "vendor/data.bin": b"\0b"}, *LENS)
    assert sorted(finding["path"] for finding in report["findings"]) == [
        "README.md",
        "vendor/data.bin",
    ]


def test_failure_in_later_step_of_test_command_is_reported(run_review):
    base = {"a.txt": "1\n", "test_a.py": OTHER_TEST}
    command = "python -m pytest -q && { grep -q 1 a.txt || { echo 'a.txt: not 1'; exit 2; }; }"
    (finding,) = run_review(base, {"a.txt": "2\n"}, "--test", command, *LENS)["findings"]
    assert finding["claim"].endswith("a.txt: not 1")
    assert finding["evidence"]["repro"]["command"] == command


@pytest.mark.parametrize(
    ("edits", "title", "severity"),
    [
        ({"conftest.py": "collect_ignore = ['test_stats.py']"}, "removes", "high"),
        (
            {"test_stats.py": "import pytest\npytestmark = pytest.mark.xfail\n" + TEST},
            "skips",
            "high",
        ),
        (
            {"test_stats.py": TEST.replace("    assert", "    return\n    assert")},
            "removes",
            "high",
        ),
        ({"test_stats.py": "def test_unrelated(): pass\n"}, "removes", "high"),
        (
            {"test_stats.py": TEST.replace("fraction", "floor").replace("1.5", "1")},
            "replaces",
            "medium",
        ),
        ({"test_stats.py": None, "stats.py": "", "test_a.py": None}, "removes", "low"),
    ],
    ids=[
        "ignored by a setting",
        "expected to fail",
        "early return",
        "deleted",
        "renamed",
        "removed with its feature",
    ],
)
def test_disabled_test_is_reported_if_it_fails_when_restored(run_review, edits, title, severity):
    base = {"stats.py": CORRECT_MEAN, "test_stats.py": TEST, "test_a.py": OTHER_TEST}
    (finding,) = run_review(base, {"stats.py": BUGGY_MEAN} | edits, *LENS)["findings"]
    assert finding["title"] == f"The change {title} a test that would fail: test_fraction"
    assert (finding["path"], finding["severity"]) == ("stats.py", severity)


def test_deleted_test_is_detected_without_per_test_results(run_review):
    base = {"a.txt": "1\n", "tests/a.sh": "grep 1 a.txt\n", "tests/b.sh": ":\n"}
    command = 'for script in tests/*; do sh "$script" || exit 1; done'
    report = run_review(base, {"a.txt": "2\n", "tests/a.sh": None}, "--test", command, *LENS)
    assert [(finding["path"], finding["severity"]) for finding in report["findings"]] == [
        ("a.txt", "high")
    ]


def test_status_is_partial_when_base_failures_may_mask_regression(run_review):
    subtests = "def test_each(subtests):\n    for n in (1, 2):\n        with subtests.test(n=n):\n"
    subtests += "            assert n == int(open('a.txt').read())\n"
    optional = "import pytest\npytest.importorskip('absent')\nimport stats\n"
    base = {"a.txt": "1", "test_a.py": OTHER_TEST + subtests, "test_b.py": optional, "stats.py": ""}
    report = run_review(base, {"a.txt": "2", "stats.py": "#"}, "--test", "pytest && true", *LENS)
    assert report["tests"]["status"] == "partial"
    notes = " ".join(report["notes"])
    assert "skip themselves: test_b.py (no module absent)" in notes
    assert "its later steps may not have run" in notes
    assert "other subtests of theirs fail on head: test_a.py::test_each" in notes


@needs_node
def test_node_tests_are_distinguished_by_file_and_have_failing_repros(run_review, tmp_path):
    start = "const test = require('node:test'), assert = require('node:assert');\n"
    subtest = "test('basic', (t) => t.test('half', () => assert.equal(require('./half'), {})));\n"
    base = {
        "package.json": json.dumps({"scripts": {"test": "node --test"}}),
        "half.js": "module.exports = 0.5;\n",
        "save.js": "module.exports = () => {};\n",
        "a.test.js": start + subtest.format("'never'"),
        "b.test.js": start + subtest.format(0.5),
        "c.test.js": start + "test('saves', () => { require('./save')(); });\n",
    }
    head = {
        "half.js": "module.exports = 0;\n",
        "save.js": "module.exports = () => setTimeout(() => Promise.reject(Error('late')), 20);\n",
    }
    report = run_review(base, head, *LENS)
    assert {finding["path"]: finding["evidence"]["tests"] for finding in report["findings"]} == {
        "half.js": ["b.test.js::basic > half"],
        "save.js": ["c.test.js"],
    }
    for finding in report["findings"]:
        command = finding["evidence"]["repro"]["command"]
        assert command.endswith(".test.js")
        assert subprocess.run(command, shell=True, cwd=tmp_path / "project").returncode == 1
    (unchecked,) = report["tests"]["unchecked"]
    assert (unchecked["test"], unchecked["cause"]) == ("a.test.js::basic > half", "failed-on-base")


def test_ruff_targets_python_version_of_each_project(run_review):
    base = {
        "old/pyproject.toml": '[project]\nrequires-python = "<4,>=3.9"\n',
        "new/.python-version": "3.15\r\n",
    }
    code = "lazy import json\nprint(jsn)\n"
    report = run_review(base, {"old/a.py": "match 1:\n    case _: pass\n", "new/b.py": code})
    assert {finding["path"]: finding["title"][:23] for finding in report["findings"]} == {
        "old/a.py": "SyntaxError: Cannot use",
        "new/b.py": "NameError: Undefined na",
    }
