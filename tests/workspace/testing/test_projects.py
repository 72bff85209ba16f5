"""Suite detection in repositories with several projects or languages."""

import pytest

from reviewgraph.git.repository import Repository
from reviewgraph.workspace.testing.detection import find_runner
from reviewgraph.workspace.testing.identity import TestId
from reviewgraph.workspace.testing.projects import find_test_commands
from tests.repos import Repo, make_change
from tests.workspaces import make_venv, run_command

TEST_SOURCE = (
    "import unittest, calc, dep\nclass T(unittest.TestCase):\n    def test_it(self): calc.f()\n"
)
PACKAGE_JSON = '{"scripts": {"test": "jest"}}'
FILES = {
    "pyproject.toml": "[tool.ruff]\n",
    "api/pyproject.toml": "[project]\n",
    "api/src/calc.py": "def f(): return 1\n",
    "api/test_calc.py": TEST_SOURCE,
    "my web/package.json": PACKAGE_JSON,
    "rs/Cargo.toml": "",
    "rs/member/Cargo.toml": "",
    "go.mod": "",
    "nested/go.mod": "",
}


@pytest.fixture(scope="module")
def monorepo(tmp_path_factory):
    repo = Repo(tmp_path_factory.mktemp("monorepo"))
    commit = repo.create_commit("Start", FILES)
    return Repository.from_checkout(repo.path), commit


@pytest.mark.parametrize(
    ("paths", "commands"),
    [
        ("README.md", []),
        ("api/src/calc.py", ["cd api && python -m pytest"]),
        ("rs/member/src/lib.rs", ["cd rs && cargo test --workspace --no-fail-fast"]),
        ("nested/a.go", ["cd nested && go test ./..."]),
        ("a.go,my web/a.ts,my web/b.ts", ["cd 'my web' && npm test", "go test ./..."]),
        ("tools/a.py", [None]),
    ],
)
def test_suites_are_selected_by_changed_paths(monorepo, paths, commands):
    assert find_test_commands(*monorepo, paths.split(",")) == commands


def test_runner_in_subdirectory_accepts_root_relative_ids(monorepo):
    runner = find_runner(*monorepo, "cd 'my web/' && npm test", None)
    assert runner.build_suite_command().startswith("cd 'my web' && npm test -- --no-bail --json")
    assert (
        runner.list_commands(TestId("my web/a.test.js", "b"))[0]
        == "cd 'my web' && npm test -- a.test.js -t '^b$'"
    )


def test_review_tests_subproject_and_reports_other_suites(cli, tmp_path):
    head = {"api/src/calc.py": "def f(): return 1 / 0\n", "my web/a.js": ""}
    repo = make_change(tmp_path, FILES | {".gitignore": ".venv\n"}, head)
    site = make_venv(tmp_path / "api/.venv")
    (site / "dep.py").write_text("")
    report = cli(tmp_path, "review", "--format", "json", "--lens", "correctness").json
    (finding,) = report["findings"]
    assert (finding["path"], finding["start_line"]) == ("api/src/calc.py", 1)
    repro = finding["evidence"]["repro"]["command"]
    assert repro == "cd api && python -m unittest test_calc.T.test_it"
    (note,) = report["notes"]
    assert "`cd 'my web' && npm test`" in note
    assert report["tests"]["status"] == "partial"
    assert repo.run_git("status", "--porcelain") == ""


@pytest.mark.parametrize("directory", ["api", "link"])
def test_committed_venv_in_subdirectory_is_not_executed_on_host(tmp_path, directory):
    repo = Repo(tmp_path / "repo")
    repo.write_files({"api/.venv/bin/python": f"#!/bin/sh\ntouch {tmp_path}/ran\n"})
    (repo.path / "api/.venv/bin/python").chmod(0o755)
    (repo.path / "link").symlink_to("api")
    repo.create_commit("Start")
    repo.create_commit("Ignore it", {".gitignore": ".venv\n"})
    assert run_command(repo, "true", {"test": f"cd {directory} && pytest"}).ok
    assert not (tmp_path / "ran").exists()
