"""Helpers that run subprocesses for the benchmarks."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import click

MAX_ERROR_CHARACTERS = 2000


def create_exit_error(name: str, exit_code: int, output: str) -> click.ClickException:
    """Return the error for the failed command `name`, with the end of its `output`."""
    tail = output.strip()[-MAX_ERROR_CHARACTERS:]
    return click.ClickException(f"{name} exited with code {exit_code}:\n{tail}")


def time_python_command(
    arguments: Sequence[object], directory: Path, env: Mapping[str, str]
) -> tuple[float, subprocess.CompletedProcess[str]]:
    """Run this interpreter with `arguments`, and return the wall time and the process."""
    start_time = time.monotonic()
    result = subprocess.run(
        [sys.executable, "-P", *map(str, arguments)],
        cwd=directory,
        env=os.environ | env,
        capture_output=True,
        text=True,
    )
    if result.returncode:
        raise create_exit_error("reviewgraph", result.returncode, result.stderr)
    return time.monotonic() - start_time, result


def run_command(*command: object, env: Mapping[str, str] | None = None) -> str:
    """Run `command` and return its stdout. Raise `ClickException` if it fails."""
    arguments = [str(argument) for argument in command]
    try:
        result = subprocess.run(arguments, env=env, capture_output=True, text=True, check=False)
    except FileNotFoundError:
        raise click.ClickException(f"{arguments[0]} is not installed.") from None
    if result.returncode:
        raise create_exit_error(f"`{' '.join(arguments)}`", result.returncode, result.stderr)
    return result.stdout


def find_reviewgraph_executable() -> str:
    """Return the path of `reviewgraph`, preferring the one in this interpreter's directory."""
    search_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    executable = shutil.which("reviewgraph", path=search_path)
    if not executable:
        raise click.ClickException("reviewgraph is not installed. Run `pip install '.[dev]'`.")
    return executable
