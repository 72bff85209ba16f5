"""Build a `TestReport` from an execution of the suite, and diagnose missing or partial results."""

import re
import shutil
import signal
import sys
from collections.abc import Sequence
from pathlib import PurePosixPath

from reviewgraph.text.masking import mask_secrets, replace_invalid_utf8
from reviewgraph.workspace.testing.results import MAX_FAILURE_LENGTH, Execution, TestReport
from reviewgraph.workspace.testing.runners import TestRunner
from reviewgraph.workspace.testing.tracebacks import summarize_output

NO_TESTS = TestReport(
    problem="No tests were found. If there are some, name their command with `--test CMD`.",
    no_tests=True,
)
UNDETECTED = TestReport(
    problem="The project has test files, but no command that runs them was found. "
    "Name one with `--test CMD`."
)
DISABLED = TestReport(problem="The tests were not run, because of `--no-tests`.")
MISSING_MODULE = re.compile(
    r"No module named '?(\w+)'?(?![\w.])"
    r"|Cannot find (?:module|package) '([@\w][^']{0,200})'"
    r"|(?:no required module provides|module providing) package ([\w./-]+)"
    r"|(?m:^(?:go: )?(?:\S+ )?(\S+)@\S+: module lookup disabled)"
    r"|(?:no matching package named|failed to download) `([^`]{1,200})`"
)
COMMAND_NOT_FOUND = re.compile(r"(?m)([\w.-]{1,100}): (?:command )?not found$")
# How shells, make, npm, Go, cargo, Jest, node:test and pytest-xdist report a killed child.
CHILD_KILLED = re.compile(
    r"(?m)^(?:make\S*: \*\*\* .*)?Killed$|^(?:npm error signal )?SIGKILL$|^signal: killed$"
    r"|\(signal: 9, SIGKILL|signal=SIGKILL|^\W*worker '\w+' crashed"
)
FATAL_SIGNALS = frozenset(
    signal.Signals[f"SIG{name}"]
    for name in ("HUP", "INT", "ILL", "ABRT", "BUS", "FPE", "KILL", "SEGV", "TERM")
)
INSTALL_HINT = "Install it in the project's environment, or set `setup` in .reviewgraph/config.toml"


def build_report(
    runner: TestRunner, execution: Execution, files: Sequence[str], has_selection: bool
) -> TestReport:
    """Return the report of `execution`, with a `problem` if its results are missing or partial.

    `files` are the repository's paths, which distinguish the project's modules from missing
    dependencies. `has_selection` is whether only some tests were requested.
    """
    results, failures = dict(execution.tests), dict(execution.failures)
    error_text = "\n".join(failures.values()) or ("" if execution.ok else execution.output)
    missing_modules = _find_missing_modules(error_text, files)
    interruption = _describe_interruption(execution)
    problem, no_tests = None, False
    during = f" during {execution.unfinished[0]}" if execution.unfinished else ""
    if execution.stop_reason:
        hint = "Raise `test_timeout`" if execution.timed_out else "Fix the test"
        problem = (
            f"`{runner.command}` was stopped{during}: {execution.stop_reason}. "
            f"{hint}, or name a smaller suite with `--test CMD`."
        )
    elif interruption:
        problem = f"`{runner.command}` ended early{during}: {interruption}."
    elif "passed" in results.values():
        # Another part of the command failed, such as a linter or a type check.
        if not (execution.ok or failures or (has_selection and runner.selection_method)):
            results[runner.command_id] = "failed"
            failures[runner.command_id] = execution.output[-MAX_FAILURE_LENGTH:]
    elif missing_modules:
        names = ", ".join(missing_modules[:5])
        problem = f"The tests need {names}, which is missing. {INSTALL_HINT}."
    elif execution.exit_code == 127 and (match := COMMAND_NOT_FOUND.search(execution.output)):
        hint = INSTALL_HINT
        if shutil.which(match[1]):
            hint = "It is taken from your PATH only if `--test CMD` starts with it"
        problem = f"The tests need `{match[1]}`, which the sandbox lacks. {hint}."
    elif results:
        if not has_selection and "failed" not in results.values():
            problem = _describe_empty_run(runner, next(iter(failures.values()), ""))
    elif _has_found_no_tests(runner, execution):
        if not has_selection:
            problem, no_tests = NO_TESTS.problem, True
    elif (runner.name == "command" and not execution.runner_name) or execution.ok:
        results[runner.command_id] = "passed" if execution.ok else "failed"
        if not execution.ok:
            failures[runner.command_id] = execution.output[-MAX_FAILURE_LENGTH:]
    else:
        error_text = execution.output or f"exit status {execution.exit_code}"
        problem = _describe_empty_run(runner, error_text)
    return TestReport(
        results=results,
        failures={test: mask_secrets(text) for test, text in failures.items()},
        failed_subtests={
            test: list(map(mask_secrets, subtests))
            for test, subtests in execution.failed_subtests.items()
        },
        import_skips=execution.import_skips,
        problem=problem and mask_secrets(problem),
        no_tests=no_tests,
        missing_modules=missing_modules,
        command=runner.command_id,
        exit_code=execution.exit_code,
        output=mask_secrets(replace_invalid_utf8(execution.output)),
        seconds=execution.seconds,
        timed_out=execution.timed_out,
        stopped=bool(execution.stop_reason),
        interrupted=bool(interruption),
        unfinished=execution.unfinished,
        covered=execution.covered,
    )


def _describe_interruption(execution: Execution) -> str:
    """Return why the runner exited early, or "" if it finished or exceeded a resource limit."""
    if execution.stop_reason:
        return ""
    signal_number = execution.exit_code - 128
    # Mocha exits with the number of failures.
    if signal_number in FATAL_SIGNALS and execution.exit_code != len(execution.failures):
        return f"it received {signal.Signals(signal_number).name}"
    texts = (execution.output[-MAX_FAILURE_LENGTH:], *execution.failures.values())
    if not execution.ok and any(map(CHILD_KILLED.search, texts)):
        return "one of its processes was killed"
    if execution.unfinished or execution.runner_exited_early:
        return f"it exited with code {execution.exit_code} before all tests had run"
    return ""


def _has_found_no_tests(runner: TestRunner, execution: Execution) -> bool:
    """Return whether an `execution` without results shows that there are no tests."""
    if execution.runner_name and execution.exit_code in (0, 5):  # Pytest exits 5 on no tests.
        return True
    is_quiet = re.search(r"\s(-q|--quiet|-json)", runner.command)
    return execution.ok and runner.prints_results and not is_quiet


def _describe_empty_run(runner: TestRunner, error_text: str) -> str:
    """Return the message for a run in which no test passed or failed."""
    if not error_text:
        return f"Every test was skipped by `{runner.command}`. Name another with `--test CMD`."
    cause = summarize_output(error_text).strip(" .")[:200]
    return (
        f"`{runner.command}` could run no test ({cause}). "
        "Fix that, or name another command with `--test CMD`."
    )


def _find_missing_modules(error_text: str, files: Sequence[str]) -> tuple[str, ...]:
    """Return the third-party modules that `error_text` reports as missing."""
    matches = MISSING_MODULE.finditer(error_text)
    names = {name for match in matches for name in match.groups() if name}
    if not names:
        return ()
    local_names = {part.removesuffix(".py") for path in files for part in PurePosixPath(path).parts}
    return tuple(sorted(names - local_names - sys.stdlib_module_names))
