"""The steps of action.yml, and linter checks of it and of the workflows."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from reviewgraph.action import inputs as inputs_module
from reviewgraph.action.default_setup import write_default_setup
from reviewgraph.action.outputs import SanitizingLog
from reviewgraph.api.scaffold import WORKFLOW_FILE, render_workflow
from reviewgraph.errors import UsageError
from reviewgraph.settings import load_settings
from tests.action.runner import ACTION, ROOT, ActionRunner
from tests.hosting.local_github import TOKEN, run_git
from tests.hosting.sample_project import (
    FAILING_TEST,
    REPRO,
    make_reproduced_finding,
    report_sample_bug,
)
from tests.model_server import KEY, make_submit_call

HOME = os.environ["HOME"]
INJECTION_PAYLOAD = "$(touch pwned) `touch pwned`\n::error::forged\r::error::forged ##[error]forged"
PINNED_ACTION = "acme/reviewgraph@" + "0123456789" * 4


def build_event(pull_request, owner="acme/shop", number=1):
    branches = {
        "head": {"sha": pull_request.head, "repo": {"full_name": owner}},
        "base": {"ref": "main", "repo": {"full_name": "acme/shop"}},
    }
    return {"pull_request": {"number": number, "title": INJECTION_PAYLOAD, **branches}}


def create_checkout(pull_request):
    """Return a clone like that of actions/checkout: one commit, with a detached HEAD."""
    clone = pull_request.create_clone(depth=1)
    run_git(clone, "fetch", "--depth=1", "origin", "refs/pull/1/head")
    run_git(clone, "checkout", "--detach", "FETCH_HEAD")
    return clone


def write_script(directory, name, text):
    directory.mkdir(parents=True, exist_ok=True)
    (directory / name).write_text(f"#!/bin/sh\n{text}\n")
    (directory / name).chmod(0o755)


@pytest.fixture
def review_step(pull_request, tmp_path):
    """A function that runs the review step with this interpreter, and skips the installation."""
    runner = ActionRunner(tmp_path)
    python = f'exec {shlex.quote(sys.executable)} "$@"'
    write_script(runner.temp / "reviewgraph/venv/bin", "python", python)

    def run_step(trigger, payload, inputs, env=None):
        return runner.run_action(
            create_checkout(pull_request),
            pull_request.github,
            trigger,
            payload,
            inputs,
            env,
            ["review"],
        )

    run_step.cache = runner.cache
    return run_step


@pytest.mark.skipif(not shutil.which("bwrap"), reason="the step would install bubblewrap")
def test_action_installs_reviews_posts_and_caches_replies(pull_request, model, tmp_path):
    pull_request.push_files(
        dict.fromkeys(("reviewgraph.py", "pip.py"), "raise SystemExit('hijacked')\n")
    )
    pull_request.push_files({"uv.toml": "not toml", ".python-version": "2.1\n"})
    pull_request.github.pulls[1]["title"] = INJECTION_PAYLOAD
    secret_check = "import os\nassert not {'GITHUB_TOKEN', 'OPENAI_API_KEY'} & set(os.environ)\n"
    repro = REPRO | {"files": [{"path": "test_total.py", "content": secret_check + FAILING_TEST}]}

    def reply_with_injection(request):
        if request.role == "verifier":
            return make_submit_call(reason=INJECTION_PAYLOAD, repro=repro, verdict="confirmed")
        reply = report_sample_bug(request)
        for finding in reply.arguments["findings"]:
            finding |= {"title": INJECTION_PAYLOAD, "claim": INJECTION_PAYLOAD}
        return reply

    model.script, runner, workspace = (
        reply_with_injection,
        ActionRunner(tmp_path),
        create_checkout(pull_request),
    )
    inputs = {"openai-api-key": KEY, "openai-base-url": model.env["OPENAI_BASE_URL"]}
    env = {"REVIEWGRAPH_LENSES": "correctness"}
    arguments = (pull_request.github, "pull_request", build_event(pull_request))
    # The real home directory has pip's and uv's settings and caches.
    installed = runner.run_action(workspace, *arguments, {}, {"HOME": HOME}, ["install", "sandbox"])
    assert (installed.code, installed.commands) == (0, []), installed.log
    tools = runner.temp / "reviewgraph"
    subprocess.run([tools / "uv/bin/uv", "pip", "check", "-qp", tools / "venv"], check=True)

    job = runner.run_action(workspace, *arguments, inputs, env, ["review"])
    assert (job.code, job.commands) == (0, []), job.log
    assert (job.outputs["status"], job.outputs["findings"]) == ("complete", "1")
    assert json.loads(Path(job.outputs["sarif"]).read_text())["runs"][0]["results"]
    assert pull_request.inline_lines == [2] and "reproduced" in job.summary
    assert not run_git(workspace, "status", "--porcelain")

    request_count = len(model.requests)
    gated = runner.run_action(
        create_checkout(pull_request), *arguments, inputs | {"fail-on": "high"}, env, ["review"]
    )
    assert gated.code == 1 and gated.commands == ["::error::A finding is high or worse (fail-on)."]
    assert len(model.requests) == request_count and pull_request.inline_lines == [2]
    cached_bytes = b"".join(data for entry in runner.cache.values() for data in entry.values())
    assert TOKEN.encode() not in cached_bytes and KEY.encode() not in cached_bytes
    assert all(key.startswith("reviewgraph-1-") for key in runner.cache)


def test_fork_gets_analyzer_annotations_and_no_cache(pull_request, review_step):
    pull_request.source.run_git("checkout", "-q", "main")
    pull_request.source.create_commit("Test", {"test_prices.py": FAILING_TEST})
    run_git(pull_request.github.bare, "fetch", pull_request.source.path, "main:main")
    pull_request.source.run_git("rebase", "-q", "main", "change")
    pull_request.push_files({})
    pull_request.github.pulls[1]["from"], pull_request.github.permissions = "fork/shop", set()
    env = {"REVIEWGRAPH_LENSES": "correctness"}
    job = review_step(
        "pull_request", build_event(pull_request, "fork/shop"), {"model": "strong"}, env
    )
    assert job.code == 0, job.log
    notice, annotation = job.commands
    assert notice.startswith("::notice::Analyzers only") and "Analyzers only" in job.summary
    assert re.match(r"::\w+ file=prices.py,line=2,.*analyzers only\)::", annotation)
    assert not pull_request.github.writes and not review_step.cache


def test_cancelled_job_reports_an_incomplete_review(pull_request, model, review_step, tmp_path):
    pid_file, has_exited = tmp_path / "pid", threading.Event()
    python = f'echo $$ > {pid_file}; exec {shlex.quote(sys.executable)} "$@"'
    write_script(tmp_path / "temp/reviewgraph/venv/bin", "python", python)

    def cancel_job(_request):
        os.kill(int(pid_file.read_text()), signal.SIGTERM)
        has_exited.wait(120)
        return make_submit_call(findings=[])

    model.script = cancel_job
    inputs = {"openai-api-key": KEY, "openai-base-url": model.env["OPENAI_BASE_URL"]}
    job = review_step(
        "pull_request", build_event(pull_request), inputs, {"REVIEWGRAPH_LENSES": "performance"}
    )
    has_exited.set()
    assert (job.code, job.outputs["status"], pull_request.github.writes) == (130, "incomplete", [])
    assert job.commands == ["::error::The review was interrupted. Run the job again to continue."]


def test_maintainer_can_dispatch_a_review_of_a_fork(pull_request, review_step):
    pull_request.github.pulls[1]["from"] = "fork/shop"
    inputs = {"pull-request": "1", "commit": pull_request.head, "model": "none"}
    job = review_step("workflow_dispatch", {}, inputs, {"REVIEWGRAPH_LENSES": "performance"})
    assert job.code == 0, job.log
    assert "No model took part" in pull_request.summary and not review_step.cache


@pytest.mark.parametrize(
    ("trigger", "inputs", "cause"),
    [
        ("pull_request", {}, "no model key"),
        ("pull_request", {"model": "none", "fail-on": INJECTION_PAYLOAD}, "`fail-on` must be"),
        ("pull_request", {"model": "none", "max-cost": "a lot"}, "`max-cost` must be"),
        ("pull_request_target", {"pull-request": "2"}, "never run on pull_request_target"),
        ("workflow_dispatch", {"pull-request": "2"}, "needs `commit`"),
        ("workflow_dispatch", {"pull-request": "2", "model": "none", "commit": "0" * 40}, "not at"),
    ],
)
def test_invalid_or_unsafe_input_fails_with_an_annotation(
    pull_request, review_step, trigger, inputs, cause
):
    pull_request.github.push_pull_request(pull_request.source.path, "change", 2, fork=True)
    job = review_step(trigger, build_event(pull_request), inputs)
    (command,) = job.commands
    assert job.code == 2 and command.startswith("::error::") and cause in command
    assert "##[" not in command and job.outputs["status"] == "failed"
    assert not list(pull_request.directory.glob("clone*/pwned"))
    assert bool(review_step.cache) == (trigger == "pull_request")


def test_inputs_match_the_head_and_base_of_the_event(pull_request, tmp_path, monkeypatch):
    def read_inputs(payload, on_sleep=lambda _: None):
        (tmp_path / "event.json").write_text(json.dumps(payload))
        monkeypatch.setattr(inputs_module, "time", SimpleNamespace(sleep=on_sleep))
        return inputs_module.read_inputs()

    variables = {
        "GITHUB_EVENT_NAME": "pull_request",
        "GITHUB_EVENT_PATH": str(tmp_path / "event.json"),
        "GITHUB_REPOSITORY": "acme/shop",
        "INPUT_MODEL": "none",
        "INPUT_RUN_TESTS": "False",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    pull_request.head = pull_request.source.create_commit("Not yet visible in the API")
    with pytest.raises(UsageError, match=f"This event is for {pull_request.head}"):
        read_inputs(build_event(pull_request))
    arguments = read_inputs(
        build_event(pull_request),
        lambda delay: (
            delay and pull_request.github.push_pull_request(pull_request.source.path, "change")
        ),
    )
    options = dict.fromkeys(("fail_on", "max_cost", "setup", "test"))
    assert arguments == (
        1,
        True,
        pull_request.head,
        None,
        options | {"model": "none", "run_tests": False},
        "",
    )
    monkeypatch.setenv("INPUT_PULL_REQUEST", "1")
    assert read_inputs(build_event(pull_request)) == arguments
    assert read_inputs({"ref": "refs/heads/change", "after": pull_request.head}) == arguments
    pull_request.github.pulls[1]["base"] = "parent"
    with pytest.raises(UsageError, match="replaced the base parent"):
        read_inputs(build_event(pull_request) | {"changes": {"base": {"ref": {"from": "parent"}}}})
    monkeypatch.setenv("INPUT_COMMIT", "0" * 40)
    with pytest.raises(UsageError, match="but the event is for"):
        read_inputs(build_event(pull_request))


def test_merge_group_applies_the_dismissals_of_its_pull_request(pull_request, review_step):
    pull_request.post_findings(make_reproduced_finding())
    pull_request.source.run_git("checkout", "-q", "-b", "queue", "main")
    base = pull_request.source.create_commit("The previous entry", {"previous.py": "x = 1\n"})
    pull_request.source.run_git("cherry-pick", "change")
    head_ref = f"refs/heads/gh-readonly-queue/main/pr-1-{base}"
    run_git(pull_request.github.bare, "fetch", pull_request.source.path, f"queue:{head_ref}")
    head = pull_request.source.run_git("rev-parse", "HEAD")
    payload = {"merge_group": {"base_sha": base, "head_sha": head, "head_ref": head_ref}}
    inputs = {"model": "none", "fail-on": "high", "run-tests": "false"}
    env = {"REVIEWGRAPH_LENSES": "correctness"}
    write_count = len(pull_request.github.writes)
    job = review_step("merge_group", payload, inputs, env)
    assert job.code == 1 and "file=prices.py,line=2" in job.commands[0], job.log
    change = json.loads(Path(job.outputs["json"]).read_text())["change"]
    assert (change["base"], change["head"]) == (base, head)
    pull_request.github.resolved[pull_request.github.inline[0]["id"]] = "maintainer"
    assert review_step("merge_group", payload, inputs, env).code == 0
    assert len(pull_request.github.writes) == write_count


def test_sandbox_step_installs_bubblewrap_and_an_apparmor_profile(pull_request, tmp_path):
    tools = tmp_path / "bin"
    write_script(tmp_path, "bwrap", f"test -s {tmp_path}/profile")
    write_script(tools, "id", "echo 1001")
    write_script(tools, "sudo", 'shift; exec "$@"')
    write_script(tools, "apt-get", f"/bin/cp {tmp_path}/bwrap {tools}")
    write_script(tools, "apparmor_parser", f"/bin/cat > {tmp_path}/profile")
    (tools / "bash").symlink_to(shutil.which("bash"))
    env = {"PATH": str(tools)}
    job = ActionRunner(tmp_path).run_action(
        tmp_path, pull_request.github, "push", {}, {}, env, ["sandbox"]
    )
    assert (job.code, job.log) == (0, "")
    assert "userns," in (tmp_path / "profile").read_text()


def test_repository_setup_or_existing_environment_overrides_default_setup(tmp_path, monkeypatch):
    monkeypatch.delenv("VIRTUAL_ENV")
    monkeypatch.setenv("PATH", "")
    root = tmp_path / "project"
    root.mkdir()
    assert not write_default_setup(root, tmp_path)
    (root / "pyproject.toml").touch()
    (root / ".venv").mkdir()
    assert not write_default_setup(root, tmp_path)
    (root / ".venv").rmdir()
    (root / "package-lock.json").touch()
    for name, value in write_default_setup(root, tmp_path).items():
        monkeypatch.setenv(name, value)
    assert re.search("(?s)pip pytest.*npm ci", load_settings({}, None).setup)
    assert load_settings({}, b'setup = "make"').setup == "make"


def test_scripts_contain_no_workflow_expression():
    assert not [step for step in ACTION["runs"]["steps"] if "${{" in step.get("run", "")]


@pytest.mark.parametrize("command", ["actionlint", "zizmor --offline --strict-collection ."])
def test_workflow_linters_pass(command, tmp_path):
    name, *options = command.split()
    directories = [*map(str, ROOT.glob(".tools/**/bin")), os.environ["PATH"]]
    if not (linter := shutil.which(name, path=os.pathsep.join(directories))):
        pytest.skip(f"{name} is not installed")
    copy = tmp_path / "copy"
    shutil.copytree(ROOT / ".github", copy / ".github")
    shutil.copy(ROOT / "action.yml", copy)
    (copy / WORKFLOW_FILE).write_text(render_workflow(PINNED_ACTION))
    examples = re.findall(r"(?s)```yaml\n(name:.*?)```", (ROOT / "docs/action.md").read_text())
    assert render_workflow(None) in examples
    for number, text in enumerate(examples):
        text = text.replace("OWNER/reviewgraph@COMMIT", PINNED_ACTION)
        (copy / f".github/workflows/example{number}.yml").write_text(text)
    run_git(copy, "init")
    process = subprocess.run([linter, *options], cwd=copy, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr


def test_stderr_cannot_emit_a_workflow_command(capsys):
    with closing(SanitizingLog()) as log:
        for chunk in (":", ":error::forged\n##", "[error]forged"):
            log.write(chunk)
    assert capsys.readouterr().out == "\\::error::forged\n##\\[error]forged\n"
