"""Invalid requests are rejected before any model call."""

from pathlib import Path

import pytest

from reviewgraph.migrate.spec import read_spec
from tests.migrate.scripts import create_project, make_source, make_test_source

MIGRATE = ("migrate", "Drop it", "--paths", "a.py", "--yes")
MIGRATE_WITHOUT_TESTS = (*MIGRATE, "--test", "true")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("migrate", "Drop it"), "--paths"),
        (("migrate", " ", "--paths", "a.py"), "task"),
        (("migrate", "missing.yml"), "Cannot read missing.yml"),
        (("migrate", "typo.yml"), "typo.yml:3: codemod: unknown key. Did you mean `codemods`?"),
        (("migrate", "permissions.yml"), "agent_network: unknown key"),
        ((*MIGRATE, "--contains", "("), "not a regular expression"),
        ((*MIGRATE, "--done", "true"), "--final-check"),
        ((*MIGRATE, "--branch", "main"), "Branch 'main' exists"),
        ((*MIGRATE, "--model", "none"), "Nothing can make the change"),
        ((*MIGRATE, "--agent", "sh", "--agent-env", "UNSET_NAME"), "not set"),
        ((*MIGRATE_WITHOUT_TESTS, "--paths", "lib/*.py"), "No committed file matches 'lib/*.py'"),
        ((*MIGRATE_WITHOUT_TESTS, "--contains", "nowhere"), "leave no text file"),
        ((*MIGRATE_WITHOUT_TESTS, "--check", "no-such-tool {paths}"), "no-such-tool: not found"),
        ((*MIGRATE_WITHOUT_TESTS, "--done", "! grpe x {paths}"), "cannot start"),
        ((*MIGRATE_WITHOUT_TESTS, "--done", "! grep --no-such-flag x {paths}"), "cannot start"),
        (
            (*MIGRATE_WITHOUT_TESTS, "--codemod", "python -m no_such_codemod {paths}"),
            "No module named",
        ),
        ((*MIGRATE_WITHOUT_TESTS, "--agent", "no-such-agent --print"), "cannot start"),
        (MIGRATE, "tests/test_b.py cannot be collected"),
        (("fix",), "There is no review"),
        (("fix", "--goal", "Fix it"), "needs --check"),
    ],
)
def test_invalid_request_exits_2_without_a_model_call(tmp_path, cli, model, arguments, message):
    files = {
        "a.py": make_source(),
        "tests/test_a.py": make_test_source("a"),
        "tests/test_b.py": "def test_b(:\n",
        "typo.yml": "task: Drop it\npaths: a.py\ncodemod: sed\n",
        "permissions.yml": "task: Drop it\npaths: a.py\nagent: sh\nagent_network: true\n",
    }
    result = cli(create_project(tmp_path, files).path, *arguments, env=model.env)
    assert (result.code, model.requests) == (2, [])
    assert message in result.err


def test_uncommitted_work_is_rejected(tmp_path, cli, model):
    repo = create_project(tmp_path, {"a.py": make_source(), "b.py": ""})
    repo.write_files({"b.py": "changed = 1\n"})
    result = cli(repo.path, *MIGRATE, env=model.env)
    assert (result.code, model.requests) == (2, [])
    assert "uncommitted work, which a migration would exclude: b.py" in result.err


def test_command_cannot_read_a_file_outside_the_repository(tmp_path, cli):
    repo = create_project(tmp_path / "repo", {"a.py": make_source()})
    (tmp_path / "private.txt").write_text("private")
    result = cli(
        repo.path, *MIGRATE_WITHOUT_TESTS, "--codemod", f"cat {tmp_path}/private.txt > {{paths}}"
    )
    assert result.code == 2
    assert "the sandbox cannot read" in result.err


def test_dry_run_stores_nothing_and_rejected_plan_calls_no_model(tmp_path, cli, model):
    repo = create_project(tmp_path, {"a.py": make_source()})
    plan = cli(repo.path, *MIGRATE_WITHOUT_TESTS, "--dry-run", "--format", "json", env=model.env)
    assert (plan.code, plan.json["status"]) == (0, "planned")
    assert plan.json["estimate"]["calls"] > 0
    assert cli(repo.path, "show").code == 2

    command = [argument for argument in MIGRATE_WITHOUT_TESTS if argument != "--yes"]
    run_id = cli(repo.path, *command, "--format", "json", env=model.env).json["run_id"]
    rejected = cli(repo.path, "reject", run_id, "--format", "json", env=model.env)
    assert rejected.json["notes"][0].startswith("The plan was rejected.")
    assert (rejected.json["branch"], model.requests) == (None, [])


def test_example_specs_are_valid():
    files = sorted((Path(__file__).parents[2] / "examples/migrations").glob("*.yml"))
    assert files
    assert all("{paths}" in read_spec("", file, {}).done for file in files)
