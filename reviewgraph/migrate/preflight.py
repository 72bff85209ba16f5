"""Verify that the user's commands can start in the sandbox, before any module runs."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from reviewgraph.engine.steps import gather_branches
from reviewgraph.errors import UsageError
from reviewgraph.migrate.request import MigrationRequest
from reviewgraph.patches.command_output import sanitize_output
from reviewgraph.patches.user_commands import find_startup_error, run_user_command
from reviewgraph.sandbox.user_tools import mount_user_tools
from reviewgraph.workspace.workspace import Workspace

IMPORT_ERROR = re.compile(r"^(?:ModuleNotFoundError: |Error: Cannot find module).*", re.MULTILINE)


async def verify_commands_start(
    workspace: Workspace, request: MigrationRequest, paths: Sequence[str]
) -> None:
    """Run each command of `request` once on `paths`, and raise `UsageError` if one cannot start.

    Running the agent may incur API costs, so its executable is only resolved on `PATH`.
    """
    spec = request.spec

    async def verify_command(command: str) -> None:
        _require_readable_files(workspace, command)
        script = _build_lookup_command(command) if command == spec.agent else command
        execution = await run_user_command(workspace, request.base, script, paths)
        error = find_startup_error(command, execution)
        if command in spec.codemods and (match := IMPORT_ERROR.search(execution.output)):
            error = match[0]
        if error:
            raise UsageError(
                f"`{command}` cannot start: {sanitize_output(error)}\nCommands run in a sandbox, "
                "from the root of the committed files. Install the tool, commit the script or fix "
                "the command."
            )

    commands = (*spec.codemods, spec.agent, spec.done, *spec.checks, spec.final_check)
    await gather_branches(map(verify_command, dict.fromkeys(filter(None, commands))))


def _require_readable_files(workspace: Workspace, command: str) -> None:
    """Raise `UsageError` if `command` names a file that the sandbox does not mount."""
    settings, root = workspace.settings, workspace.repository.root
    readable = [Path(root, Path(name).expanduser()) for name in settings.readable]
    for path in mount_user_tools(command, root).unmounted_files:
        if settings.sandbox and not any(map(path.is_relative_to, readable)):
            raise UsageError(
                f"`{command}` names {path}, which the sandbox cannot read. Commit the file, "
                f"or set REVIEWGRAPH_READABLE={shlex.quote(str(path))}."
            )


def _build_lookup_command(command: str) -> str:
    """Return a command that fails with the shell's error if `command` names a missing program."""
    program = re.sub(r"^(?:\w+=\S*\s+)*(\S+).*", r"\1", command, flags=re.DOTALL)
    return ":" if "(" in program else f"command -v {program} >/dev/null || {program}"
