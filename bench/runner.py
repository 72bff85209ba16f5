"""Time a tool on a change against a scripted endpoint, and check that it completed the review."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from typing import Any, Literal, NamedTuple

import click

from bench import cache, changes, peers
from bench.endpoint import Delay, serve_model
from bench.process import MAX_ERROR_CHARACTERS, create_exit_error
from bench.synthetic_model import TITLE_PATTERN, SyntheticModel
from tests.model_server import ModelServer, Request

TIME_COMMAND_SCRIPT = Path(__file__).with_name("time_command.py")
type ToolName = Literal["reviewgraph", "PR-Agent", "PR-Agent, chunked", "open-code-review"]


class ReviewConfig(NamedTuple):
    """The parameters of one timed review."""

    tool: ToolName
    change: str
    delay: Delay = 0
    with_findings: bool = False
    with_suite: bool = False
    """Whether the project's virtualenv has pytest, so that reviewgraph can run its tests."""
    options: tuple[str, ...] = ()


@dataclass(frozen=True)
class Measurement:
    """The resource usage and the output of one command."""

    seconds: float
    cpu_seconds: float
    peak_memory_mb: float
    """The peak memory of the largest single process."""
    stdout: str
    requests: Sequence[Request] = ()
    script: Any = None

    @property
    def reproduced_titles(self) -> set[str]:
        """The titles of the synthetic findings that reviewgraph reports as reproduced."""
        return {
            finding["title"]
            for finding in json.loads(self.stdout)["findings"]
            if finding["evidence"]["level"] == "reproduced"
            and TITLE_PATTERN.fullmatch(finding["title"])
        }


class BenchmarkRunner:
    """Runs and times commands. `executable` is the reviewgraph installation to measure."""

    def __init__(self, temp_directory: Path, executable: str, repeat_count: int) -> None:
        self.temp_directory = temp_directory
        self.executable = executable
        self._repeat_count = repeat_count
        self._measurements: dict[ReviewConfig, Measurement] = {}

    def create_directory(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.temp_directory))

    def create_env(self, with_suite: bool = False) -> dict[str, str]:
        """Return an environment without the user's API keys, settings or home directory."""
        virtualenv = cache.ensure_virtualenv(changes.SUITE_REQUIREMENTS if with_suite else ())
        env = {"HOME": str(self.create_directory()), "LANG": "C.UTF-8"}
        return env | cache.get_activation_env(virtualenv)

    def time_command(
        self, command: Sequence[str], cwd: Path, env: Mapping[str, str]
    ) -> Measurement:
        """Run `command` once. Raise `ClickException` if it fails."""
        metrics_file = self.create_directory() / "metrics"
        result = subprocess.run(
            [sys.executable, "-IS", TIME_COMMAND_SCRIPT, metrics_file, *command],
            cwd=cwd,
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        if result.returncode:
            raise create_exit_error(f"`{' '.join(command)}`", result.returncode, result.stderr)
        seconds, cpu_seconds, peak_memory_mb = map(float, metrics_file.read_text().split())
        return Measurement(seconds, cpu_seconds, peak_memory_mb, result.stdout)

    def measure_median(self, measure_once: Callable[[], Measurement]) -> Measurement:
        """Call `measure_once` `repeat_count` times, and return the median of every metric."""
        samples = [measure_once() for _ in range(self._repeat_count)]
        return replace(
            samples[0],
            seconds=median(sample.seconds for sample in samples),
            cpu_seconds=median(sample.cpu_seconds for sample in samples),
            peak_memory_mb=median(sample.peak_memory_mb for sample in samples),
        )

    def measure_review(self, config: ReviewConfig) -> Measurement:
        """Return the measurement for `config`, which is cached so that table rows can share it.

        A review with a delay, findings or a test suite is slow, so it is not repeated.
        """
        if config not in self._measurements:
            is_slow = config.delay or config.with_findings or config.with_suite
            if is_slow or config.change not in changes.SIZES:
                result = self._time_new_clone(config)
            else:
                result = self.measure_median(lambda: self._time_new_clone(config))
            self._measurements[config] = result
            click.echo(
                f"{' '.join(map(str, config))}: {result.seconds:.2f} s, "
                f"{result.cpu_seconds:.2f} CPU s, {len(result.requests)} calls",
                err=True,
            )
        return self._measurements[config]

    def time_reviewgraph(
        self, config: ReviewConfig, script: SyntheticModel, model: ModelServer
    ) -> Measurement:
        """Run reviewgraph once in `script.repo`, reusing any state from previous runs there."""
        first_request_index = len(model.requests)
        command = [self.executable, "review", "main", "--format=json", *config.options]
        env = self.create_env(config.with_suite) | model.env
        result = self.time_command(command, script.repo, env)
        expected_titles = set(script.reported_lines)
        if result.reproduced_titles != expected_titles:
            raise click.ClickException(
                f"{config}: reproduced {result.reproduced_titles}, expected {expected_titles}."
            )
        return replace(result, requests=model.requests[first_request_index:], script=script)

    def _time_new_clone(self, config: ReviewConfig) -> Measurement:
        repo = changes.clone_repository(config.change, self.create_directory())
        if config.tool == "reviewgraph":
            script = SyntheticModel(repo, config.with_findings)
            with serve_model(script, config.delay) as model:
                return self.time_reviewgraph(config, script, model)
        if config.tool == "open-code-review":
            return self._time_ocr(config, repo)
        return self._time_pr_agent(config, repo)

    def _time_pr_agent(self, config: ReviewConfig, repo: Path) -> Measurement:
        command = [peers.get_pr_agent_executable(), "--pr_url", "main"]
        if config.tool == "PR-Agent, chunked":
            config_file = self.create_directory() / "chunking.toml"
            config_file.write_text(peers.PR_AGENT_CHUNKING_CONFIG)
            command += ["--extra_config_url", str(config_file)]
        with serve_model(lambda _: peers.PR_AGENT_EMPTY_REVIEW, config.delay) as model:
            env = self.create_env() | peers.get_pr_agent_env(model.url)
            result = self.time_command([*command, "review"], repo, env)
        # PR-Agent exits with code 0 even if it fails.
        if not (model.requests and (repo / "review.md").exists()):
            output = result.stdout[-MAX_ERROR_CHARACTERS:]
            raise click.ClickException(f"{config}: PR-Agent wrote no review.\n{output}")
        return replace(result, requests=model.requests)

    def _time_ocr(self, config: ReviewConfig, repo: Path) -> Measurement:
        arguments = ["review", "--from=main", "--to=change", *config.options]
        script = peers.OcrScript(config.with_findings)
        with serve_model(script, config.delay) as model:
            env = self.create_env() | peers.get_ocr_env(model.url)
            result = self.time_command([peers.get_ocr_executable(), *arguments], repo, env)
        comment_count = result.stdout.count(peers.OCR_COMMENT)
        if not model.requests or comment_count != len(script.commented_paths):
            output = result.stdout[-MAX_ERROR_CHARACTERS:]
            raise click.ClickException(f"{config}: comments are missing.\n{output}")
        return replace(result, requests=model.requests, script=script)
