"""Run a repro on one commit, and interpret its output."""

import asyncio
import re
from itertools import pairwise
from pathlib import PurePosixPath

from reviewgraph.git.edits import add_files
from reviewgraph.paths import is_testable_source
from reviewgraph.records import Commit
from reviewgraph.review.records import Repro, Trial
from reviewgraph.source.file import remove_whitespace
from reviewgraph.text.masking import make_excerpt
from reviewgraph.workspace.testing.results import Execution
from reviewgraph.workspace.testing.tracebacks import match_repository_path
from reviewgraph.workspace.workspace import Workspace

REPRO_TIMEOUT_SECONDS = 90
MAX_OUTPUT_CHARS = 3000

ASSERTION_FAILURE = re.compile(
    r"AssertionError|^E +(assert|Failed:)|assertion .*failed", re.MULTILINE
)
UNDEFINED_NAME_ERROR = re.compile(
    r"ImportError|ModuleNotFoundError|AttributeError|NameError|unexpected keyword argument"
    r"|positional arguments? but|Cannot find module|does not provide an export|is not a function"
    r"|is not a constructor|undefined: |undefined \(type|unresolved import"
    r"|cannot find |no method named"
)
"""Matches the errors of runtimes and compilers for an undefined name, module or argument."""

# The indentation, marker and line number that precede a source line in a traceback.
_SOURCE_LINE_PREFIX = re.compile(r"^\s*(?:>\s*)?(?:\d+\s*\|)?")
_FILE_NAME = re.compile(r"(?<![\w./-])[\w./-]{1,300}\.\w{1,4}\b")
# A frame in Python's or pytest's format. The looser pattern of `parse_frames` also matches a
# location in an assertion's message or a warning, which would then count as a crash there.
_PYTHON_FRAME = re.compile(r'File "([^"\n]+)", line \d|^([\w./-]+\.py):\d+: ', re.MULTILINE)
_READ_CALLS = (
    "grep|cat|sed|awk|open|read_(?:text|bytes|to_string)|readFileSync|ReadFile|include_str"
)


async def run_repro(
    workspace: Workspace,
    commit: Commit,
    repro: Repro,
    *,
    commit_changes: bool = False,
    timeout: float | None = None,
    covered_path: str | None = None,
) -> Execution:
    """Add the files of `repro` to `commit`, and run its command.

    With `commit_changes`, the result's `commit` includes the files that the command modified. With
    `covered_path`, the result has that file's line coverage. Raises EditError if the files cannot
    be added.
    """
    repro_commit = await asyncio.to_thread(add_files, workspace.repository, commit, repro.files)
    runner = None if repro.files else await workspace.get_runner(commit)
    is_test_suite = runner is not None and runner.command == repro.command
    default_timeout = workspace.settings.test_timeout if is_test_suite else REPRO_TIMEOUT_SECONDS
    return await workspace.run_command(
        repro_commit,
        repro.command,
        timeout=timeout or default_timeout,
        trace=True,
        keep_changes=commit_changes,
        variables={"REVIEWGRAPH_COVER": covered_path} if covered_path else {},
    )


def build_trial(commit_label: str, execution: Execution) -> Trial:
    return Trial(on=commit_label, passed=is_passing_run(execution), output=format_output(execution))


def format_output(execution: Execution) -> str:
    """Return the output of `execution` for a report or a model: truncated, with secrets masked."""
    return make_excerpt(_get_full_output(execution), MAX_OUTPUT_CHARS).strip()


def is_passing_run(execution: Execution) -> bool:
    """Return whether the command succeeded and, if it ran tests, at least one passed.

    The exit code is not enough, because a runner that skips every test also exits with 0.
    """
    statuses = set(execution.tests.values())
    return (
        execution.ok
        and (not statuses or "passed" in statuses)
        and statuses <= {"passed", "skipped"}
    )


def is_expected_failure(workspace: Workspace, execution: Execution, repro: Repro) -> bool:
    """Return whether `execution` failed with `repro.expect` in its output.

    Source lines that a traceback echoes are ignored, because they can contain the expected text
    whatever the error is.
    """
    if execution.ok:
        return False
    source_lines = _collect_source_lines(workspace, execution, repro)

    def is_echoed_source(previous_line: str, line: str) -> bool:
        # An echo is indented or follows `file:line`. Equality with a source line is not enough,
        # because a doctest can contain the real error line.
        code = _SOURCE_LINE_PREFIX.sub("", line).strip()
        if code == line.rstrip() and not re.search(r":\d+$", previous_line):
            return False
        return code in source_lines or (line.startswith("    ") and code in repro.command)

    lines = ["", *_get_full_output(execution).split("\n")]
    messages = [line for previous, line in pairwise(lines) if not is_echoed_source(previous, line)]
    return remove_whitespace(repro.expect) in remove_whitespace("\n".join(messages))


def find_raising_file(workspace: Workspace, execution: Execution) -> str | None:
    """Return the innermost file of a Python traceback that is in the executed commit, or None."""
    files = set(workspace.repository.list_files(execution.commit))
    for python_path, pytest_path in reversed(_PYTHON_FRAME.findall(execution.output)):
        if path := match_repository_path(python_path or pytest_path, files):
            return path
    return None


def reads_source_text(repro: Repro, path: str) -> bool:
    """Return whether `repro` appears to read the source file `path` as text."""
    name = rf"(?:{re.escape(PurePosixPath(path).name)}|\w+\.__file__)"
    pattern = re.compile(
        rf"\bgetsource|\b(?:{_READ_CALLS})\b[^\n;&|]*\b{name}|\b{name}\W+(?:{_READ_CALLS})\b"
    )
    return is_testable_source(path) and any(map(pattern.search, get_repro_texts(repro)))


def get_repro_texts(repro: Repro) -> tuple[str, ...]:
    """Return the command of `repro`, and the content of each of its files."""
    return repro.command, *(file.content for file in repro.files)


def _collect_source_lines(workspace: Workspace, execution: Execution, repro: Repro) -> set[str]:
    """Return the stripped lines of the repro's files, and of the files that the output names."""
    repository = workspace.repository
    files = set(repository.list_files(execution.commit))
    paths = (
        match_repository_path(name, files)
        for name in dict.fromkeys(_FILE_NAME.findall(execution.output))
    )
    texts = [repository.read_text(execution.commit, path) or "" for path in paths if path]
    texts += [file.content for file in repro.files]
    return {line.strip() for text in texts for line in text.split("\n")}


def _get_full_output(execution: Execution) -> str:
    return f"{execution.output}\n[timed out]" if execution.timed_out else execution.output
