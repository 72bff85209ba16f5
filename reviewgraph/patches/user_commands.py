"""Run a user's command (a codemod, an agent or a check), and decide whether it passed."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from reviewgraph.engine.steps import gather_branches
from reviewgraph.patches.command_output import find_crash
from reviewgraph.records import Commit
from reviewgraph.sandbox.user_tools import expand_paths, mount_user_tools
from reviewgraph.workspace.testing.results import Execution
from reviewgraph.workspace.workspace import Workspace

MAX_BATCH_CHARACTERS = 60_000
MAX_BATCH_COMMANDS = 50
STARTUP_ERROR = re.compile(
    r"^(?:\S*/)?(?:ba|da|z)?sh: .*(?:not found|Permission denied|cannot open|[Ss]yntax error).*"
    r"|^\S*python[\d.]*: (?:No module named|can't open file).*|^\S*env: .*No such file.*",
    re.MULTILINE,
)
# `!` turns these errors of a tool into exit code 0.
NEGATED_ERROR = re.compile(
    r"^(?:[Uu]sage|fatal|e?grep|rg): (?!.*binary file|warning).*", re.MULTILINE
)


async def run_user_command(
    workspace: Workspace, commit: Commit, command: str, paths: Sequence[str] = (), **options: Any
) -> Execution:
    """Run `command` on `commit`, with `{paths}` expanded and the user's tools mounted.

    `options` are passed to the workspace. The timeout defaults to the test timeout.
    """
    mounted = mount_user_tools(command, workspace.repository.root)
    options.setdefault("timeout", workspace.settings.test_timeout)
    script = expand_paths(mounted.command, paths)
    return await workspace.run_command(commit, script, readable=mounted.readable, **options)


def has_command_passed(command: str, execution: Execution) -> bool:
    """Return whether `command` exited with 0, and not merely because `!` negated an error."""
    if execution.ok and _is_negated(command):
        return not (find_startup_error(command, execution) or find_crash(execution))
    return execution.ok


def find_startup_error(command: str, execution: Execution) -> str | None:
    """Return the output that shows that `command` failed before it read any file, or None."""
    if match := STARTUP_ERROR.search(execution.output):
        return match[0]
    if execution.exit_code in (126, 127):
        return execution.output.strip() or f"exit code {execution.exit_code}"
    if execution.ok and _is_negated(command) and (match := NEGATED_ERROR.search(execution.output)):
        return match[0]
    return None


async def find_passing_groups(
    workspace: Workspace, commit: Commit, command: str, path_groups: Mapping[str, Sequence[str]]
) -> set[str]:
    """Return the names of the `path_groups` on which `command` passes.

    The invocations are batched, so that many share one sandbox.
    """
    mounted = mount_user_tools(command, workspace.repository.root)
    batches: list[list[str]] = [[]]
    for index, paths in enumerate(path_groups.values()):
        script = f"(\n{expand_paths(mounted.command, paths)}\n)"
        if _is_negated(command):
            # `!` turns a crash into exit code 0, so any output on stderr counts as a failure.
            script = f'errors=$( {script} 2>&1 >/dev/null) && test -z "$errors"'
        line = f"{script} >/dev/null 2>&1 && echo {index}\n"
        size = sum(map(len, batches[-1])) + len(line)
        if size > MAX_BATCH_CHARACTERS or len(batches[-1]) == MAX_BATCH_COMMANDS:
            batches.append([])
        batches[-1].append(line)
    timeout = workspace.settings.test_timeout
    executions = await gather_branches(
        workspace.run_command(commit, "".join(lines), readable=mounted.readable, timeout=timeout)
        for lines in batches
    )
    names = list(path_groups)
    indexes = (word for execution in executions for word in execution.output.split())
    return {names[int(index)] for index in indexes if index.isdecimal()}


def _is_negated(command: str) -> bool:
    return bool(re.search(r"(?:^|[;&|(]\s*)! ", command, re.MULTILINE))
