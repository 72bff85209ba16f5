"""Check that every changed file still parses."""

import asyncio
import shlex
import sys
import warnings
from collections.abc import Sequence

from reviewgraph.git.renames import Changes, read_changes
from reviewgraph.migrate.structured_files import find_syntax_error
from reviewgraph.patches.command_output import format_output, sanitize_output
from reviewgraph.patches.records import CheckFailure
from reviewgraph.records import Commit
from reviewgraph.workspace.workspace import Workspace

SYNTAX_ERROR_CAUSE = "does not parse"
PYTHON_SUFFIXES = (".py", ".pyw")
MODULE_NAME = "reviewgraph_migrated_file"
HOST_PYTHON_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}."

# `catch_warnings` is not thread-safe, so the project's SyntaxWarnings are filtered by module.
warnings.filterwarnings("ignore", module=MODULE_NAME)


async def check_syntax(
    workspace: Workspace, start: Commit, head: Commit, paths: Sequence[str]
) -> CheckFailure | None:
    """Return a failure if one of `paths` does not parse in `head`.

    If the project uses another Python version, its interpreter compiles the Python files.
    """
    repository = workspace.repository
    changes = await asyncio.to_thread(read_changes, repository, start, head, paths)
    files = [
        path for path in paths if (entry := repository.find_entry(head, path)) and entry.is_file
    ]
    python = (await workspace.get_environment()).python
    sandboxed = []
    if python and not python.version.startswith(HOST_PYTHON_VERSION):
        sandboxed = [path for path in files if path.endswith(PYTHON_SUFFIXES)]
    for path in files:
        if path not in sandboxed and (
            error := await asyncio.to_thread(_find_file_syntax_error, path, changes)
        ):
            return CheckFailure(
                cause=SYNTAX_ERROR_CAUSE, detail=sanitize_output(f"{path}: {error}")
            )
    if sandboxed:
        command = shlex.join(["python", "-m", "py_compile", *(f"./{path}" for path in sandboxed)])
        execution = await workspace.run_command(head, command)
        if not execution.ok:
            return CheckFailure(
                cause=SYNTAX_ERROR_CAUSE, detail=format_output(execution), command=command
            )
    return None


def _find_file_syntax_error(path: str, changes: Changes) -> str | None:
    old, new = changes[path].old, changes[path].new or b""
    if path.endswith(PYTHON_SUFFIXES):
        return _find_python_syntax_error(path, new)
    if old is None and (new, None) in changes.values():
        return None  # The file was renamed, and its content is unchanged.
    if path.endswith(".pyi"):
        # Type checkers read stubs, so the interpreter's version does not limit their syntax.
        return (
            None
            if _find_python_syntax_error(path, old or b"")
            else _find_python_syntax_error(path, new)
        )
    return find_syntax_error(path, old, new)


def _find_python_syntax_error(path: str, source: bytes) -> str | None:
    try:
        compile(source, path, "exec", dont_inherit=True, module=MODULE_NAME)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        return f"{type(error).__name__}: {error}"
    return None
