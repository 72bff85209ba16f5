"""Benchmarks of `pr`, the Action, `migrate` and `resume`, against reference times, not peers."""

import json
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import click

from bench import changes
from bench.endpoint import serve_model
from bench.process import create_exit_error
from bench.repositories import GIT_ENV, commit_files, run_git
from bench.review_speed import DELAY_SECONDS, ResultRow
from bench.runner import BenchmarkRunner, ReviewConfig
from bench.synthetic_model import SyntheticModel
from tests.action.runner import ActionRunner
from tests.hosting.local_github import LocalGitHub
from tests.migrate import scripts
from tests.model_server import KEY, Request

MODULE_COUNT = 20
REPLIES_BEFORE_KILL = 20
KILL_DELAY_SECONDS = 2
"""The delay before SIGKILL, in which reviewgraph saves the replies that the server has sent."""


@contextmanager
def _serve_pull_request(directory: Path, change: str) -> Iterator[tuple[LocalGitHub, Path]]:
    """Yield a local GitHub server with `change` as pull request 1, and a shallow clone of it."""
    source = changes.ensure_repository(change)
    with LocalGitHub(directory / "github", source) as github:
        github.push_pull_request(source, "change")
        yield github, github.create_clone(directory / "clone", depth=1)


def _time_action_step(
    action_runner: ActionRunner, github: LocalGitHub, clone: Path, step: str, inputs: dict
) -> float:
    """Run `step` of the Action, and return its wall time in seconds."""
    branches = {side: {"repo": {"full_name": github.project}} for side in ("head", "base")}
    event = {"pull_request": {"number": 1, **branches}}
    start_time = time.monotonic()
    job = action_runner.run_action(clone, github, "pull_request", event, inputs, only=[step])
    if job.code:
        raise create_exit_error(f"The Action's {step} step", job.code, job.log)
    return time.monotonic() - start_time


def install_action(directory: Path) -> None:
    """Run the Action's install step in `directory`, and save its wall time there.

    The step needs the package index, so it runs before the benchmark enters its network namespace.
    """
    directory.mkdir()
    with (
        _serve_pull_request(directory, "small") as (github, clone),
        patch.dict("os.environ", UV_CACHE_DIR=str(directory / "empty-cache")),
    ):
        seconds = _time_action_step(ActionRunner(directory), github, clone, "install", {})
    (directory / "seconds").write_text(str(seconds))


def _require_inline_comment(github: LocalGitHub) -> None:
    if not github.inline:
        raise click.ClickException("No finding was posted on the pull request.")


def measure_pull_request_review(runner: BenchmarkRunner) -> Iterator[ResultRow]:
    """Compare `pr --post` with a local review of the same change."""
    for size in ("small", "large"):
        script = SyntheticModel(changes.ensure_repository(size), reports_findings=True)
        with (
            _serve_pull_request(runner.create_directory(), size) as (github, clone),
            serve_model(script) as model,
        ):
            env = runner.create_env() | model.env | github.env
            result = runner.time_command([runner.executable, "pr", "1", "--post"], clone, env)
            _require_inline_comment(github)
        local_review = runner.measure_review(ReviewConfig("reviewgraph", size, with_findings=True))
        api_call_count = sum(request.operation != "git" for request in github.requests)
        yield ResultRow(
            f"`pr --post` from a shallow clone, no delay, a finding a shard: {size}",
            f"{result.seconds:.2f} s ({api_call_count} GitHub calls)",
            f"`review`: {local_review.seconds:.2f} s",
        )


def measure_action(runner: BenchmarkRunner) -> Iterator[ResultRow]:
    """Report the time that `install_action` saved, and time the Action's review step."""
    install_directory = runner.temp_directory / "action"
    seconds = float((install_directory / "seconds").read_text())
    yield ResultRow("The Action's install step, with an empty cache", f"{seconds:.2f} s")
    directory = runner.create_directory()
    action_runner = ActionRunner(directory)
    (action_runner.temp / "reviewgraph").symlink_to(install_directory / "temp/reviewgraph")
    script = SyntheticModel(changes.ensure_repository("small"), reports_findings=True)
    with (
        _serve_pull_request(directory, "small") as (github, clone),
        serve_model(script) as model,
        patch.dict("os.environ", runner.create_env(), clear=True),
    ):
        inputs = {"openai-api-key": KEY, "openai-base-url": model.url}
        seconds = _time_action_step(action_runner, github, clone, "review", inputs)
        _require_inline_comment(github)
    yield ResultRow("The Action's review step, no delay, one finding: small", f"{seconds:.2f} s")


def measure_migration(runner: BenchmarkRunner) -> Iterator[ResultRow]:
    """Compare a migration of `MODULE_COUNT` modules with the latency of its sequential calls."""
    names = [f"part{index}" for index in range(MODULE_COUNT)]
    files = {f"{name}.py": scripts.make_source() for name in names}
    files |= {f"tests/test_{name}.py": scripts.make_test_source(name) for name in names}
    files["pytest.ini"] = scripts.PYTEST_INI
    repo = runner.create_directory()
    run_git(repo, "init", "--initial-branch=main")
    commit_files(repo, "Start", {path: text.encode() for path, text in files.items()})
    command = [
        runner.executable,
        *scripts.MIGRATE_ARGUMENTS,
        "--paths=/*.py",
        "--yes",
        "--format=json",
    ]
    with serve_model(scripts.build_script(), DELAY_SECONDS) as model:
        env = {**runner.create_env(with_suite=True), **model.env, **GIT_ENV}
        result = runner.time_command(command, repo, env)
    modules = json.loads(result.stdout)["modules"]
    migrated_count = sum(module["status"] == "migrated" for module in modules)
    yield ResultRow(
        f"`migrate`, {DELAY_SECONDS} s a call: {MODULE_COUNT} generated modules, each with a test",
        f"{result.seconds:.2f} s ({migrated_count} migrated, {len(model.requests)} calls)",
        f"An editor, a gate and the final review in series: {3 * DELAY_SECONDS} s",
    )


def measure_resume(runner: BenchmarkRunner) -> Iterator[ResultRow]:
    """Kill a review after `REPLIES_BEFORE_KILL` replies, and compare `resume` with a full run."""
    repo = changes.clone_repository("large", runner.create_directory())
    script = SyntheticModel(repo, reports_findings=False)
    remaining_replies = threading.Semaphore(REPLIES_BEFORE_KILL)
    blocked, killed = threading.Event(), threading.Event()
    answered_bodies = []

    def answer_or_block(request: Request) -> object:
        if not killed.is_set() and remaining_replies.acquire(blocking=False):
            answered_bodies.append(request.body)
        else:
            blocked.set()
            killed.wait()
        return script(request)

    with serve_model(answer_or_block) as model:
        env = runner.create_env() | model.env
        with subprocess.Popen(
            [runner.executable, "review", "main"],
            cwd=repo,
            env=env,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        ) as process:
            blocked.wait(60)
            time.sleep(KILL_DELAY_SECONDS)
            process.kill()
        killed.set()
        first_request_index = len(model.requests)
        result = runner.time_command([runner.executable, "resume"], repo, env)
    resumed_requests = model.requests[first_request_index:]
    repeated_count = sum(request.body in answered_bodies for request in resumed_requests)
    full_run = runner.measure_review(ReviewConfig("reviewgraph", "large"))
    yield ResultRow(
        f"`resume` after kill -9 with {len(answered_bodies)} calls answered, no delay: large",
        f"{result.seconds:.2f} s ({len(resumed_requests)} calls, {repeated_count} repeated)",
        f"A full run: {full_run.seconds:.2f} s",
    )
