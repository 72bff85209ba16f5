"""Migrations that use codemods or an external agent, and no model."""

import os
import shutil
import sys
from pathlib import Path

from tests.hosting.local_github import LocalGitHub
from tests.migrate.scripts import (
    MIGRATE_ARGUMENTS,
    UNATTENDED_OPTIONS,
    create_project,
    get_modules,
    get_statuses,
    make_source,
)

EXAMPLES = Path(__file__).parents[2] / "examples/migrations"
AGENT_SCRIPT = """#!/bin/sh
task=$(cat)
case "$1" in
  retry.py) case "$task" in *"Attempt 1 was turned down"*) ;; *) exit 0 ;; esac ;;
  runner_setting.py) echo "pass" > conftest.py; exit 0 ;;
  leak.py) echo "key = '$AGENT_PASS'" > "$1"; exit 0 ;;
  blocked.py) echo "No idea." > "$REVIEWGRAPH_OUT/blocked"; exit 0 ;;
esac
echo "seen = '${AGENT_PASS:+granted}${WITHHELD:+withheld}'" > "$1"
"""


def install_program(path, text):
    """Write the executable `path`, and return an environment with its directory on `PATH`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return {"PATH": f"{os.environ['PATH']}{os.pathsep}{path.parent}"}


def test_codemods_without_an_editor_migrate_or_block_each_module(tmp_path, cli):
    files = {"-a b.py": make_source().replace("\n", "\r\n"), "hard.py": "legacy = 1  # legacy\n"}
    repo = create_project(tmp_path / "repo", files)
    script = "import pathlib, sys\nfor p in map(pathlib.Path, sys.argv[1:]):\n"
    script += "    old = p.read_bytes()\n    p.write_bytes(old.replace(b'  # legacy', b''))\n"
    script += "sys.exit(old != p.read_bytes())\n"
    env = install_program(tmp_path / "tools/bin/unmark", f"#!{sys.executable}\n{script}")

    command = (
        *MIGRATE_ARGUMENTS,
        "--paths",
        "*.py",
        "--codemod",
        "unmark {paths}",
        "--test",
        "true",
    )
    result = cli(repo.path, *command, *UNATTENDED_OPTIONS, env=env)

    assert (result.code, get_statuses(result)) == (1, {"-a b.py": "migrated", "hard.py": "blocked"})
    assert "there is no gate" in result.json["notes"][0]
    assert get_modules(result)["hard.py"]["failure"]["command"] == "! grep -w legacy hard.py"
    assert (
        repo.run_git("show", f"{result.json['branch']}:-a b.py") == "def value():\r\n    return 1\r"
    )


def test_pytest_example_matches_renamed_tests_to_the_baseline(tmp_path, cli):
    mixin = "class Mixin:\n    def test_shared(self):\n        self.assertEqual(len('a'), 1)\n"
    case = (
        "import unittest\n\nfrom . import Mixin\n\n\nclass ItTest(unittest.TestCase, Mixin):\n"
        "    def test_own(self):\n        with self.assertRaises(KeyError):\n            {}[1]\n"
    )
    repo = create_project(tmp_path, {"tests/__init__.py": mixin, "tests/test_it.py": case})
    shutil.copytree(EXAMPLES, repo.path / "tools")
    repo.create_commit("Add the codemod")

    result = cli(repo.path, "migrate", "tools/unittest-to-pytest.yml", *UNATTENDED_OPTIONS)

    assert result.code == 0, result.out
    assert get_modules(result)["tests/test_it.py"]["needs"] == ["tests/__init__.py"]
    assert "class TestIt(Mixin):" in repo.run_git(
        "show", f"{result.json['branch']}:tests/test_it.py"
    )


def test_external_agent_changes_are_checked(tmp_path, cli):
    names = ("retry.py", "runner_setting.py", "leak.py", "blocked.py")
    repo = create_project(tmp_path / "repo", dict.fromkeys(names, make_source()))
    env = install_program(tmp_path / "tools/agent", AGENT_SCRIPT) | {
        "AGENT_PASS": "plain-words",
        "WITHHELD": "1",
    }

    command = (*MIGRATE_ARGUMENTS, "--paths", "*.py", "--test", "true", "--agent", "agent {paths}")
    result = cli(repo.path, *command, "--agent-env", "AGENT_PASS", *UNATTENDED_OPTIONS, env=env)

    results = get_modules(result)
    assert (results["retry.py"]["status"], results["retry.py"]["rounds"]) == ("migrated", 2)
    assert repo.run_git("show", f"{result.json['branch']}:retry.py") == "seen = 'granted'"
    assert "test runner's" in results["runner_setting.py"]["reason"]
    assert "wrote the value of AGENT_PASS" in results["leak.py"]["reason"]
    assert results["blocked.py"]["failure"]["detail"] == "No idea."
    assert "plain-words" not in result.out + result.err


def test_failed_final_check_exits_1_and_approval_opens_the_pull_request(tmp_path, cli):
    source_repo = create_project(
        tmp_path / "source", {"lib/a.py": make_source(), "lib/b.py": make_source()}
    )
    with LocalGitHub(tmp_path / "github", source_repo.path) as github:
        github.permissions.add("contents")
        clone = tmp_path / "clone"
        github.create_clone(clone)
        command = (
            *MIGRATE_ARGUMENTS,
            "--paths",
            "lib/",
            "--by",
            "directory",
            "--test",
            "true",
            "--no-review",
        )
        command += ("--codemod", "perl -pi -e 's/  # legacy//' {paths}", "--final-check", "false")
        waiting = cli(clone, *command, "--pr", "--format", "json", env=github.env)
        assert (waiting.code, len(github.pulls)) == (4, 0)

        result = cli(clone, "approve", waiting.json["run_id"], "--format", "json", env=github.env)

        assert (result.code, get_statuses(result)) == (1, {"lib/": "migrated"}), result.err
        assert result.json["failure"]["cause"] == "the final check fails"
        assert len(github.pulls) == 1
        assert "Opened http" in result.err
