import os
import signal
import threading

import pytest

from tests.migrate.scripts import (
    MIGRATE_ARGUMENTS,
    UNATTENDED_OPTIONS,
    build_script,
    create_project,
    get_attempt_number,
    get_inlined_file,
    get_module_name,
    get_modules,
    get_statuses,
    is_editor_request,
    is_gate_request,
    list_edited_modules,
    make_source,
    make_test_source,
    remove_legacy_comment,
    submit_votes,
    write_and_submit,
)
from tests.model_server import make_no_credit_response, make_submit_call, make_tool_call

NO_SUITE = ("--test", "true")


def test_approved_plan_creates_one_commit_per_module(tmp_path, cli, model):
    unsafe_name = "it's $(touch x).py"
    repo = create_project(
        tmp_path,
        {
            "a.py": "import z\n\n\n" + make_source("z.value()"),
            "z.py": make_source(),
            unsafe_name: make_source(),
            "clean.py": "",
            "setup.cfg": "[x]\nkeep = 1\n# legacy\n",
            "tests/test_a.py": make_test_source("a") + "\n\ndef test_bad():\n    assert 0\n",
        },
    )
    original_head = repo.run_git("rev-parse", "HEAD")
    model.script = build_script(
        lambda request: (
            write_and_submit("setup.cfg", "[x]\nkeep = 1\n")
            if "shared" in get_module_name(request)
            else remove_legacy_comment(request)
        )
    )
    paths = ("--paths", "/*.py", "--paths", "setup.cfg", "--final-check", "! grep -rw legacy *.*")

    waiting = cli(repo.path, *MIGRATE_ARGUMENTS, *paths, "--format", "json", env=model.env)
    assert (waiting.code, model.requests) == (4, [])
    plan = waiting.json["questions"][0]["text"]
    assert "a.py  (after z.py)" in plan
    assert "Estimate" in plan
    assert "already fail, and are excluded from the baseline: tests/test_a.py::test_bad" in plan

    result = cli(repo.path, "approve", waiting.json["run_id"], "--format", "json", env=model.env)
    assert result.code == 0, result.err
    branch = result.json["branch"]
    subjects = repo.run_git("log", "--reverse", "--format=%s", f"main..{branch}").splitlines()
    assert [subject.partition(": ")[2] for subject in subjects] == [
        "z.py",
        "a.py",
        unsafe_name,
        "shared files",
    ]
    assert repo.run_git("show", f"{branch}:z.py") == "def value():\n    return 1"
    assert get_modules(result)["clean.py"]["status"] == "unchanged"
    assert "clean.py" not in list_edited_modules(model)
    assert get_modules(result)[unsafe_name]["labels"] == ["not exercised"]
    assert get_modules(result)["z.py"]["labels"] == []
    assert model.list_requests("finder")
    assert result.json["review"]["status"] == "complete"
    assert (repo.run_git("rev-parse", "HEAD"), repo.run_git("status", "--porcelain")) == (
        original_head,
        "",
    )
    assert len(repo.run_git("worktree", "list").splitlines()) == 1


def test_rename_across_modules_and_tests_is_joined_into_one_module(tmp_path, cli, model):
    files = {"core.py": "def legacy():\n    return 1\n"}
    for index in range(9):
        files[f"m{index}.py"] = "from core import legacy\n\n\ndef value():\n    return legacy()\n"
    files["tests/test_all.py"] = "".join(make_test_source(f"m{index}") for index in range(9))
    files["tests/test_core.py"] = "import core\n\n\ndef test_legacy():\n    assert core.legacy()\n"
    files["tests/test_patch.py"] = (
        "from unittest import mock\n\n\ndef test_patch():\n"
        '    with mock.patch("m3.legacy", return_value=5):\n'
        '        assert __import__("m3").value() == 5\n'
    )
    repo = create_project(tmp_path, files)

    def rename_symbol(request):
        path = get_module_name(request)
        return write_and_submit(
            path, get_inlined_file(request, path).replace("legacy", "fresh"), needs_callers=True
        )

    model.script = build_script(rename_symbol)
    result = cli(
        repo.path, *MIGRATE_ARGUMENTS, "--paths", "*.py", *UNATTENDED_OPTIONS, env=model.env
    )

    assert result.code == 0, result.out
    (joined,) = [module for module in result.json["modules"] if module["status"] == "migrated"]
    assert len(joined["paths"]) == len(list_edited_modules(model)) == 12
    assert sum(map(is_gate_request, model.requests)) == 1
    repo.run_git("checkout", "-q", result.json["branch"])
    assert 'mock.patch("m3.fresh"' in (repo.path / "tests/test_patch.py").read_text()
    assert repo.run_git("rev-list", "--count", "main..") == "1"


def test_invalid_edits_are_blocked_with_a_reason_and_valid_ones_are_integrated(
    tmp_path, cli, model
):
    body = "def test_it():\n    assert len('ab') == 2  # legacy\n"
    weakened_tests = {
        "tests/test_deleted.py": ("", "removes a test"),
        "tests/test_emptied.py": ("def test_it():\n    pass\n", "empties a test"),
        "tests/test_skipped.py": (
            "import pytest\n\n\n@pytest.mark.skip\ndef test_it():\n    assert len('ab') == 2\n",
            "skips a test",
        ),
        "tests/test_hidden.py": (
            "__test__ = False\n\n\ndef test_it():\n    assert len('ab') == 2\n",
            "loses tests",
        ),
    }
    names = ("good", "runner_setting", "out_of_scope", "stuck")
    files = dict.fromkeys(weakened_tests, body) | {f"{name}.py": make_source() for name in names}
    files |= {f"tests/test_{name}.py": make_test_source(name) for name in ("good", "stuck")}
    files["user.py"] = "import stuck\n\n\n" + make_source("stuck.value()")
    files["tests/test_user.py"] = make_test_source("user")
    repo = create_project(tmp_path, files)

    def respond_as_editor(request):
        path = get_module_name(request)
        if path in weakened_tests:
            return write_and_submit(path, weakened_tests[path][0])
        if path == "runner_setting.py":
            return write_and_submit("conftest.py", "collect_ignore_glob = ['*']\n")
        if path == "out_of_scope.py":
            return write_and_submit("good.py", "")
        return (
            write_and_submit(path, "def value():\n    return 2\n")
            if path == "stuck.py"
            else remove_legacy_comment(request)
        )

    model.script = build_script(respond_as_editor)
    result = cli(
        repo.path,
        *MIGRATE_ARGUMENTS,
        "--paths",
        "*.py",
        "--rounds",
        "5",
        *UNATTENDED_OPTIONS,
        env=model.env,
    )

    assert result.code == 1, result.err
    results = get_modules(result)
    for path, (_, reason) in weakened_tests.items():
        assert results[path]["reason"].startswith(reason)
    assert "test runner's" in results["runner_setting.py"]["reason"]
    assert "changes another module" in results["out_of_scope.py"]["reason"]
    stuck = results["stuck.py"]
    assert (stuck["reason"], stuck["rounds"]) == ("breaks tests (the same failure twice)", 2)
    assert "test_stuck" in stuck["failure"]["command"]
    assert "return 2" in cli(repo.path, "diff", stuck["base"], stuck["head"]).out
    changed = repo.run_git("diff", "--name-only", "main", result.json["branch"])
    assert changed.split() == ["good.py", "user.py"]
    assert list_edited_modules(model).count("user.py") == 1


def test_only_one_of_two_incompatible_modules_is_reworked(tmp_path, cli, model):
    test = "import a\nimport b\n\n\ndef test_both():\n    assert a.value() + b.value() < 4\n"
    repo = create_project(
        tmp_path, {"a.py": make_source(), "b.py": make_source(), "tests/test_both.py": test}
    )

    def respond_as_editor(request):
        value = 1 if "assert (2 + 2) < 4" in request.task else 2
        return write_and_submit(get_module_name(request), f"def value():\n    return {value}\n")

    model.script = build_script(respond_as_editor)
    result = cli(
        repo.path, *MIGRATE_ARGUMENTS, "--paths", "/*.py", *UNATTENDED_OPTIONS, env=model.env
    )

    assert result.code == 0, result.out
    assert list_edited_modules(model) == ["a.py", "b.py", "b.py"]
    assert [module["rounds"] for module in result.json["modules"]] == [1, 2]
    assert repo.run_git("rev-list", "--count", f"main..{result.json['branch']}") == "2"
    assert repo.run_git("show", f"{result.json['branch']}:b.py").endswith("return 1")


def test_rerun_calls_the_model_only_for_remaining_modules(tmp_path, cli, model):
    files = {f"{name}.py": make_source() for name in "abcd"}
    repo = create_project(tmp_path, files | {"e.py": "import d\n\n\n" + make_source()})
    model.script = build_script(
        lambda request: (
            remove_legacy_comment(request)
            if get_module_name(request)[0] in "abe" or "Go ahead" in request.task
            else make_submit_call(blocked="Unsure.")
        )
    )
    command = (*MIGRATE_ARGUMENTS, "--paths", "*.py", *NO_SUITE, *UNATTENDED_OPTIONS)

    pilot = cli(repo.path, *command, "--pilot", "1", env=model.env)
    assert (pilot.code, list_edited_modules(model)) == (0, ["a.py"])

    first = cli(repo.path, *command, "--notes", "New rules.", env=model.env)
    assert first.code == 1
    assert first.json["causes"] == [
        {"cause": "the maker answered `blocked`", "modules": ["c.py", "d.py"]},
        {"cause": "needs d.py, which is blocked", "modules": ["e.py"]},
    ]
    assert list_edited_modules(model).count("a.py") == 1

    model.requests.clear()
    repo.create_commit("Go on working", {"b.py": make_source(7)})
    second = cli(repo.path, *command, "--hint", "*.py", "Go ahead.", env=model.env)
    assert second.code == 0, second.out
    assert list_edited_modules(model) == ["b.py", "c.py", "d.py", "e.py"]
    assert sum(map(is_gate_request, model.requests)) == 4
    assert "carried over" in get_modules(second)["a.py"]["labels"]
    assert len({run.json["branch"] for run in (pilot, first, second)}) == 3


def test_reviewer_disagreement_blocks_the_module_and_retains_the_best_round(tmp_path, cli, model):
    repo = create_project(tmp_path, {"a.py": make_source()})
    spec_text = (
        "task: Drop it\npaths: a.py\nreviewers: 2\nchecklist: [Names are kept.]\nrounds: 2\n"
    )
    (repo.path / "migration.yml").write_bytes(
        b"\xef\xbb\xbf" + spec_text.replace("\n", "\r\n").encode()
    )

    def respond_as_editor(request):
        if get_attempt_number(request) == 1:
            return write_and_submit("a.py", "first = 1\n", summary="My private reasoning.")
        assert "evidence 4" in request.task
        assert "My private reasoning." in request.task
        return write_and_submit("a.py", "def (\n")

    def respond_as_reviewer(request):
        assert "private reasoning" not in request.text
        if request.turn == 1:
            return make_submit_call(items=[])
        is_second_reviewer = "Begin with the diff" in request.text
        return submit_votes(request, failing=[4] if is_second_reviewer else [])

    model.script = build_script(respond_as_editor, respond_as_reviewer)
    result = cli(
        repo.path, "migrate", "migration.yml", *NO_SUITE, *UNATTENDED_OPTIONS, env=model.env
    )

    (module,) = result.json["modules"]
    assert (result.code, result.json["branch"], module["rounds"]) == (1, None, 2)
    assert module["reason"].startswith("unclear rule, the reviewers disagree: Names are kept.")
    store = f"--git-dir={repo.state_dir}/runs-sha1.git"
    assert repo.run_git(store, "show", f"{module['head']}:a.py") == "first = 1"


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGINT])
def test_resume_after_a_signal_repeats_no_finished_round(tmp_path, cli, model, signal_number):
    repo = create_project(
        tmp_path, {"a.py": make_source(), "b.py": "import a\n\n\n" + make_source()}
    )
    gate_reached, process_stopped = threading.Event(), threading.Event()

    def respond_as_reviewer(request):
        if get_module_name(request) == "b.py":
            gate_reached.set()
            process_stopped.wait(120)
        return submit_votes(request)

    model.script = build_script(gate=respond_as_reviewer)
    process = cli.start_process(
        repo.path,
        *MIGRATE_ARGUMENTS,
        "--paths",
        "*.py",
        *NO_SUITE,
        *UNATTENDED_OPTIONS,
        env=model.env,
    )
    assert gate_reached.wait(120)
    os.kill(process.pid, signal_number)
    cli.wait_for_process(process)
    process_stopped.set()
    model.requests.clear()

    result = cli(repo.path, "resume", "--format", "json", env=model.env)
    assert get_statuses(result) == {"a.py": "migrated", "b.py": "migrated"}
    assert [is_gate_request(request) for request in model.requests] == [True]


def test_quota_error_is_incomplete_but_a_looping_editor_is_blocked(tmp_path, cli, model):
    repo = create_project(tmp_path, {"a.py": make_source(), "b.py": make_source()})
    model.script = lambda request: make_no_credit_response()
    result = cli(
        repo.path,
        *MIGRATE_ARGUMENTS,
        "--paths",
        "*.py",
        *NO_SUITE,
        *UNATTENDED_OPTIONS,
        env=model.env,
    )
    assert (result.code, result.json["status"], result.json["branch"]) == (3, "incomplete", None)

    model.script = build_script(
        lambda request: (
            remove_legacy_comment(request)
            if get_module_name(request) == "a.py"
            else make_tool_call("read", path="b.py")
        )
    )
    result = cli(repo.path, "resume", "--format", "json", env=model.env)
    assert (result.code, get_statuses(result)) == (1, {"a.py": "migrated", "b.py": "blocked"})
    assert "kept repeating" in get_modules(result)["b.py"]["failure"]["detail"]
    assert result.json["branch"]
    assert sum(map(is_editor_request, model.requests)) < 20


def test_editor_receives_the_failure_after_incorrectly_setting_needs_callers(tmp_path, cli, model):
    repo = create_project(tmp_path, {"a.py": make_source()})
    model.script = build_script(
        lambda request: write_and_submit(
            "a.py", "ok = 1\n" if "turned down" in request.task else "", needs_callers=True
        )
    )
    check = ("--check", "grep -q ok {paths}")
    result = cli(
        repo.path,
        *MIGRATE_ARGUMENTS,
        "--paths",
        "a.py",
        *check,
        *NO_SUITE,
        *UNATTENDED_OPTIONS,
        env=model.env,
    )
    assert (get_statuses(result), list_edited_modules(model)) == (
        {"a.py": "migrated"},
        ["a.py", "a.py"],
    )


def test_rename_is_blocked_entirely_if_one_caller_is_not_migrated(tmp_path, cli):
    caller = "from core import legacy\n\n\ndef value():\n    return 1\n"
    files = {"core.py": "def legacy(): ...\n", "a.py": caller, "stays.py": caller}
    repo = create_project(
        tmp_path, files | {"tests/test_both.py": make_test_source("a") + make_test_source("stays")}
    )
    codemod = ("--codemod", "perl -pi -e 's/legacy/fresh/ if $ARGV ne q(stays.py)' {paths}")

    result = cli(repo.path, *MIGRATE_ARGUMENTS, "--paths", "/*.py", *codemod, *UNATTENDED_OPTIONS)

    assert (result.code, result.json["branch"]) == (1, None)
    assert set(get_statuses(result).values()) == {"blocked"}
    assert "cannot import name 'legacy'" in get_modules(result)["core.py"]["failure"]["detail"]
