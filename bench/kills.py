"""Kill a review, a migration and a flow at seeded random points, and resume them. Linux only."""

import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from bisect import bisect
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

import click

from bench.tables import format_table
from reviewgraph.engine.journal import Journal
from tests.guards.scenarios import SCENARIOS, summarize_outcome
from tests.model_server import ModelServer

RESUME_TIMEOUT_SECONDS = 300
EXIT_TIMEOUT_SECONDS = 10


@dataclass
class ReferenceRun:
    """The result of an uninterrupted run."""

    result: dict
    call_count: int
    progress_times: list[float]
    """The time of every progress line, in seconds since the start."""


@dataclass
class TrialResult:
    """The result of killing and resuming one run."""

    was_killed: bool
    """False if the run exited before the signal."""
    unsaved_reply_count: int = 0
    """The number of replies that the server had sent but the run had not saved."""
    errors: list[str] = field(default_factory=list)
    """A message for every failed check."""


class Trial:
    """One run of the scenario `name`, in a new repository under `directory`."""

    def __init__(self, name: str, directory: Path, model: ModelServer, command: list[str]) -> None:
        self._scenario = SCENARIOS[name]
        self._directory = directory
        self._model = model
        self._command = command
        self._repo = self._scenario.project(directory / "repo")
        (directory / "tmp").mkdir()
        model.script = self._scenario.script
        model.requests.clear()

    def run_uninterrupted(self) -> ReferenceRun:
        start_time = time.monotonic()
        with self._start_process(*self._scenario.args) as process:
            progress_times = [time.monotonic() - start_time for _ in process.stderr]
            report = json.load(process.stdout)
        if process.returncode:
            raise click.ClickException(f"The uninterrupted run failed: {report}")
        return ReferenceRun(
            summarize_outcome(self._repo, report), len(self._model.requests), progress_times
        )

    def run_interrupted(
        self, reference: ReferenceRun, fraction: float, kill_group: bool
    ) -> TrialResult:
        """Kill the run after `fraction` of its duration, resume it, and compare with `reference`.

        The kill point is relative to the preceding progress line, which reduces the effect of
        system load. If `kill_group` is set, the signal goes to the process group.
        """
        kill_offset = fraction * reference.progress_times[-1]
        line_count = bisect(reference.progress_times, kill_offset)
        with self._start_process(*self._scenario.args) as process:
            for _ in range(line_count):
                process.stderr.readline()
            last_line_time = reference.progress_times[line_count - 1] if line_count else 0
            time.sleep(kill_offset - last_line_time)
            send_signal = os.killpg if kill_group else os.kill
            with suppress(ProcessLookupError):
                send_signal(process.pid, signal.SIGKILL)
            kill_time = time.monotonic()
        errors = [f"running after the kill: {command}" for command in self._find_leaked_processes()]
        saved_count = self._count_saved_calls()
        answered_count = sum(
            bool(request.ended and request.ended < kill_time) for request in self._model.requests
        )
        errors += self._resume_run(reference, saved_count)
        return TrialResult(
            process.returncode < 0, max(answered_count - (saved_count or 0), 0), errors
        )

    def _resume_run(self, reference: ReferenceRun, saved_count: int | None) -> list[str]:
        """Resume the run, or restart it if `saved_count` is None. Return the failed checks."""
        errors = []
        resume_time = time.monotonic()
        arguments = self._scenario.args if saved_count is None else ("resume",)
        with self._start_process(*arguments) as process:
            stdout, stderr = process.communicate(timeout=RESUME_TIMEOUT_SECONDS)
        if process.returncode:
            errors.append(f"exit code {process.returncode}: {stderr}")
        elif (result := summarize_outcome(self._repo, json.loads(stdout))) != reference.result:
            errors.append(f"different result: {result}")
        new_call_count = sum(request.started > resume_time for request in self._model.requests)
        repeated_count = (saved_count or 0) + new_call_count - reference.call_count
        if repeated_count > 0:
            errors.append(f"{repeated_count} saved calls were repeated")
        errors += [f"running after resume: {command}" for command in self._find_leaked_processes()]
        errors += [f"stale ref lock: {path}" for path in self._find_ref_locks()]
        return errors

    def _start_process(self, *arguments: str) -> subprocess.Popen[str]:
        inherited_env = {
            name: value for name, value in os.environ.items() if not name.startswith("REVIEWGRAPH_")
        }
        trial_env = {
            "TMPDIR": str(self._directory / "tmp"),
            "XDG_CONFIG_HOME": str(self._directory),
            "VIRTUAL_ENV": sys.prefix,
        }
        return subprocess.Popen(
            [*self._command, *arguments, "--format", "json"],
            cwd=self._repo.path,
            env=inherited_env | self._model.env | trial_env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            process_group=0,
        )

    def _count_saved_calls(self) -> int | None:
        """Return the number of model calls in the journal, or None if it has no run.

        This opens a copy of the journal, so that `resume` performs SQLite's crash recovery.
        """
        copy_directory = self._directory / "journal"
        copy_directory.mkdir()
        for file in (self._repo.path / ".git/reviewgraph").glob("journal.sqlite*"):
            (copy_directory / file.name).write_bytes(file.read_bytes())
        with closing(Journal(copy_directory)) as journal:
            return journal.sum_usage(runs[0].id).calls if (runs := journal.list_runs()) else None

    def _find_ref_locks(self) -> list[Path]:
        """Return the ref lock files in the user's repository and in the run store."""
        git_directory = self._repo.path / ".git"
        return [
            *git_directory.glob("refs/**/*.lock"),
            *git_directory.glob("reviewgraph/runs-*.git/refs/**/*.lock"),
        ]

    def _find_leaked_processes(self) -> list[str]:
        """Return the command lines of the trial's processes that outlive `EXIT_TIMEOUT_SECONDS`."""
        deadline = time.monotonic() + EXIT_TIMEOUT_SECONDS
        while (commands := find_processes(self._directory)) and time.monotonic() < deadline:
            time.sleep(0.05)
        return commands


def find_processes(directory: Path) -> list[str]:
    """Return the command lines of the processes that use `directory`.

    A git process has `directory` in its command line, and a sandboxed process mounts it.
    """
    commands = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            command = (process / "cmdline").read_bytes()
            if os.fsencode(f"{directory}/") in command + (process / "mountinfo").read_bytes():
                commands.append(command.replace(b"\0", b" ").decode(errors="replace")[:200])
    return commands


def run_kill_trials(name: str, kill_count: int, seed: int, command: list[str]) -> list[TrialResult]:
    """Kill and resume the scenario `name` `kill_count` times.

    Every second trial also kills the run's git processes. A run that exits before the signal is
    checked, but does not count towards `kill_count`.
    """
    generator = random.Random(f"{name} {seed}")
    results: list[TrialResult] = []
    with ModelServer() as model:
        with tempfile.TemporaryDirectory() as directory:
            reference = Trial(name, Path(directory), model, command).run_uninterrupted()
        while sum(result.was_killed for result in results) < kill_count:
            fraction = generator.random()
            with tempfile.TemporaryDirectory() as directory:
                trial = Trial(name, Path(directory), model, command)
                result = trial.run_interrupted(
                    reference, fraction, kill_group=len(results) % 2 == 1
                )
            results.append(result)
            for error in result.errors:
                click.echo(f"{name} at {fraction:.3f}: {error}", err=True)
    return results


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(SCENARIOS)))
@click.option("--points", "kill_count", default=34, help="Number of kills per scenario.")
@click.option("--seed", default=0)
@click.option("--command", default="reviewgraph", help="The reviewgraph executable.")
def main(names: tuple[str, ...], kill_count: int, seed: int, command: str) -> None:
    """Exit 1 unless every run resumes to the uninterrupted result and repeats no saved call."""
    rows = []
    for name in names or SCENARIOS:
        results = run_kill_trials(name, kill_count, seed, [command])
        failure_count = sum(bool(result.errors) for result in results)
        unsaved_count = sum(result.unsaved_reply_count for result in results)
        rows.append((name, kill_count, failure_count, unsaved_count))
    click.echo(format_table(("Scenario", "Kills", "Failed trials", "Unsaved replies"), rows))
    sys.exit(any(failure_count for _, _, failure_count, _ in rows))


if __name__ == "__main__":
    main()
