"""The result branch excludes crashed, partial, stale and known-buggy patches."""

import asyncio
import dataclasses

from reviewgraph.git.repository import Repository
from reviewgraph.migrate.request import MigrationRequest
from reviewgraph.migrate.scripts import attach_tool_digest
from reviewgraph.migrate.spec import Spec
from reviewgraph.migrate.syntax import check_syntax
from reviewgraph.settings import Settings
from reviewgraph.workspace.workspace import Workspace
from tests.migrate.scripts import (
    UNATTENDED_OPTIONS,
    create_project,
    get_module_name,
    get_modules,
    is_editor_request,
    is_gate_request,
    submit_votes,
    write_and_submit,
)
from tests.model_server import make_submit_call

NO_SUITE = ("--test", "true")
CODEMOD = """case "$1" in
  */crash.py) : > "$1"; python -c 'raise KeyError' | cat ;;
  */emptied.py) : > "$1" ;;
  */Renamed.py) mv "$1" src/new_name.py ;;
  */imported.py) mv "$1" src/elsewhere.py ;;
  */moved.py) cat "$1" >> user.py; rm "$1" ;;
  */stray.py) echo 'y = 2' | tee -a "$1" > unrelated.txt ;;
  */a.coffee) echo 'f(1);' > src/a.js; rm "$1" ;;
  */stub.py) touch src/stub.js ;;
  */dos.py) printf 'x = 2\\n' > "$1" ;;
  */ci.yml) echo 'a: [' > "$1" ;;
esac
"""


def test_selected_file_is_fully_migrated_or_reported_with_a_reason(tmp_path, cli):
    names = ("crash", "emptied", "Renamed", "imported", "moved", "stray", "stub", "excluded")
    files = {f"src/{name}.py": f"{name} = 1\n" for name in names}
    files |= {"src/a.coffee": "f 1\n", "src/dos.py": b"x = 1\r\n", "src/ci.yml": "a: 1\n"}
    files |= {"src/wide.ps1": "dir\n".encode("utf-16"), "src/logo.png": b"\0"}
    files |= {"codemod.sh": CODEMOD, ".gitignore": "*.js\n", "user.py": "import src.imported\n"}
    files["loader.py"] = "open('src.Renamed.json')\n"
    repo = create_project(tmp_path, files)
    (repo.path / "src/link.py").symlink_to("dos.py")
    repo.create_commit("Add a link")

    options = ("--paths", "src/", "--exclude", "excluded.py", "--codemod", "sh codemod.sh {paths}")
    result = cli(repo.path, "migrate", "Modernize", *options, *NO_SUITE, *UNATTENDED_OPTIONS)

    assert result.code == 1, result.err
    assert {cause["cause"]: cause["modules"] for cause in result.json["causes"]} == {
        "a codemod crashed": ["src/crash.py"],
        "corrupts a file": ["src/emptied.py"],
        "removes a file that is still imported": ["src/imported.py"],
        "needs a file outside its module": ["src/moved.py", "src/stray.py"],
        "adds a file that git ignores": ["src/stub.py"],
        "does not parse": ["src/ci.yml"],
        "UTF-16 or UTF-32 text, which must be converted to UTF-8 first": ["src/wide.ps1"],
    }
    skipped = {file["path"]: file["reason"].split()[0] for file in result.json["skipped"]}
    assert skipped == {
        "src/excluded.py": "excluded",
        "src/link.py": "symbolic",
        "src/logo.png": "binary",
        "src/wide.ps1": "UTF-16",
    }
    branch = result.json["branch"]
    assert repo.run_git("diff", "--name-status", "--no-renames", "main", branch).split() == [
        *("D", "src/Renamed.py", "D", "src/a.coffee", "A", "src/a.js"),
        *("M", "src/dos.py", "A", "src/new_name.py"),
    ]
    assert repo.run_git("show", f"{branch}:src/dos.py") == "x = 2\r"


def test_cached_codemod_patch_is_reused_only_if_the_output_is_equal(tmp_path, cli):
    repo = create_project(
        tmp_path, {"a.txt": "old\n", "b.txt": "old\n", "a.txt.in": "1", "b.txt.in": "1"}
    )
    command = ("migrate", "Fill in", "--paths", "*.txt", "--codemod", "cp {paths}.in {paths}")
    cli(repo.path, *command, *NO_SUITE, *UNATTENDED_OPTIONS)
    repo.create_commit("Correct an input that the command does not name", {"b.txt.in": "2"})

    result = cli(repo.path, *command, *NO_SUITE, *UNATTENDED_OPTIONS)

    assert [("carried over" in module["labels"]) for module in get_modules(result).values()] == [
        True,
        False,
    ]
    assert repo.run_git("show", f"{result.json['branch']}:b.txt") == "2"


def test_tool_digest_depends_on_commands_scripts_and_their_imports(tmp_path):
    files = {"tools/agent.py": "import rules\n", "tools/rules.py": "", "a.py": ""}
    repo = create_project(tmp_path / "repo", files)
    repository, outside = Repository.from_checkout(repo.path), tmp_path / "prepare.sh"
    outside.write_text("true\n")

    def get_digest(agent=f"sh {outside}; python -m tools.agent"):
        request = MigrationRequest(
            spec=Spec(task="t", agent=agent), base=repository.resolve_commit("HEAD"), model=None
        )
        return attach_tool_digest(request, repository).tool_digest

    digests = [get_digest(), get_digest("python tools/agent.py")]
    repo.create_commit("Change an unrelated file", {"a.py": "x = 1\n"})
    assert get_digest() == digests[0]
    repo.create_commit("Change an imported file", {"tools/rules.py": "x = 1\n"})
    digests.append(get_digest())
    outside.write_text("false\n")
    assert len({*digests, get_digest()}) == 4


def test_approval_fails_after_an_external_script_changes(tmp_path, cli):
    repo, script = create_project(tmp_path / "repo", {"a.txt": "old\n"}), tmp_path / "codemod.sh"
    script.write_text("echo one > a.txt\n")
    command = ("migrate", "Fill in", "--paths", "a.txt", "--codemod", f"sh {script}", *NO_SUITE)
    run_id = cli(repo.path, *command, "--format", "json").json["run_id"]
    script.write_text("echo two > a.txt\n")

    result = cli(repo.path, "approve", run_id)

    assert result.code == 2
    assert "has changed since this run started" in result.err


def test_syntax_check_uses_the_sandbox_only_for_another_python_version(tmp_path):
    repo = create_project(tmp_path, {})
    start, head = (
        repo.run_git("rev-parse", "HEAD"),
        repo.create_commit("Break", {"a.py": "return 1\n"}),
    )

    async def check_with_both_versions():
        async with Workspace(Repository.from_checkout(tmp_path), Settings()) as workspace:
            in_process = await check_syntax(workspace, start, head, ["a.py"])
            environment = await workspace.get_environment()
            python = dataclasses.replace(environment.python, version="3.8.0")
            older = dataclasses.replace(environment, python=python)
            workspace.get_environment = lambda: asyncio.sleep(0, older)
            return in_process, await check_syntax(workspace, start, head, ["a.py"])

    in_process, sandboxed = asyncio.run(check_with_both_versions())
    assert (in_process.command, sandboxed.command) == ("", "python -m py_compile ./a.py")
    assert "outside function" in in_process.detail
    assert "outside function" in sandboxed.detail


def test_bug_reproduced_by_the_final_review_is_repaired_or_excluded(tmp_path, cli, model):
    names = ("repairable", "unrepairable")
    repo = create_project(
        tmp_path, {f"{name}.py": "def value():\n    return 1\n" for name in names}
    )

    def respond_by_role(request):
        if is_gate_request(request):
            return submit_votes(request)
        if is_editor_request(request):
            name = get_module_name(request).removesuffix(".py")
            is_repair = name == "repairable" and "NameError" in request.task
            return write_and_submit(
                f"{name}.py", f"def value():\n    return {2 if is_repair else f'{name}_x'}\n"
            )
        buggy_names = [name for name in names if f"return {name}_x" in request.task]
        if "findings" in request.fields:
            return make_submit_call(findings=list(map(make_candidate, buggy_names)))
        (name,) = buggy_names
        repro = {"path": "repro.py", "content": f"import {name}\n{name}.value()\n"}
        return make_submit_call(
            reason="It raises.",
            quotes=[{"path": f"{name}.py", "quote": f"return {name}_x"}],
            repro={"files": [repro], "command": "python repro.py", "expect": "NameError"},
            fix=None,
            verdict="confirmed",
            severity="medium",
        )

    model.script = respond_by_role
    options = ("--paths", "*.py", "--lens", "correctness", "--yes", "--format", "json")
    result = cli(repo.path, "migrate", "Modernize", *options, *NO_SUITE, env=model.env)

    assert result.code == 1, result.err
    assert result.json["causes"] == [
        {"cause": "the final review found a bug", "modules": ["unrepairable.py"]}
    ]
    branch = result.json["branch"]
    assert repo.run_git("diff", "--name-only", "main", branch) == "repairable.py"
    assert repo.run_git("show", f"{branch}:repairable.py").endswith("return 2")
    assert result.json["review"]["findings"] == []


def make_candidate(name):
    claim = f"{name}_x is undefined"
    quote = f"return {name}_x"
    return {"path": f"{name}.py", "quote": quote, "title": claim, "claim": claim, "severity": "low"}


def test_edit_is_blocked_if_a_later_part_of_the_test_command_fails(tmp_path, cli):
    files = {"a.txt": "old\n", "b.txt": "old\n", "test_a.py": "def test_a(): pass\n"}
    options = ("--paths", "*.txt", "--codemod", "sed -i s/old/new/ {paths}", *UNATTENDED_OPTIONS)
    test = ("--test", "python -m pytest -q && grep old b.txt")
    result = cli(create_project(tmp_path, files).path, "migrate", "Rename", *options, *test)
    statuses = {module["name"]: module["status"] for module in result.json["modules"]}
    assert (result.code, statuses) == (1, {"a.txt": "migrated", "b.txt": "blocked"})
