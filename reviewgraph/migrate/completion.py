"""Verify that a codemod completed, when its exit code and output are inconclusive."""

import asyncio
import re
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from pathlib import PurePosixPath

from reviewgraph.git.renames import read_changes
from reviewgraph.git.repository import Repository
from reviewgraph.migrate.tool_output import (
    find_codemod_failure,
    has_completion_output,
    has_only_status_output,
)
from reviewgraph.records import Commit
from reviewgraph.workspace.testing.results import Execution

type RunCodemod = Callable[[Commit], Awaitable[Execution]]

SENTINEL = b"reviewgraph sentinel"
COMMENT_SUFFIXES = frozendict(
    {
        b"// %s": "js jsx mjs cjs ts tsx mts cts go rs java kt scala swift cs dart php proto",
        b"/* %s */": "c h cc cpp hpp css scss less sql",
        b"<!-- %s -->": "html xml svg md vue svelte",
        b"-- %s": "lua hs",
    }
)
# JSON has no comment syntax, and truncated JSON fails the syntax check.
JSON_SUFFIXES = (".json", ".ipynb")
# No wrapper masks the exit code of such a command, so a truncation is deliberate.
STREAM_EDITOR = re.compile(r"""(?:sed|perl -p?i\S*) (?:'[^']*'|"[^"]*"|[^'";|&\n])*+""")
TOKEN = re.compile(rb"\w+|\S")


async def verify_codemod(
    repository: Repository,
    command: str,
    paths: Sequence[str],
    before: Commit,
    execution: Execution,
    run_codemod: RunCodemod,
    *,
    has_done_check: bool,
) -> str | None:
    """Return why `execution`, a run of `command` on `before`, failed, or None if it succeeded."""
    after = execution.commit
    if failure := find_codemod_failure(command, execution, after != before):
        return failure
    if after == before:
        is_verified = has_done_check or has_only_status_output(execution, paths)
        return None if is_verified else "changed nothing and printed an unrecognized message"
    is_reported = has_completion_output(execution, paths)
    if execution.ok and (is_reported or STREAM_EDITOR.fullmatch(command)):
        return None
    changes = await asyncio.to_thread(read_changes, repository, before, after, paths)
    edits = {
        path: (old, new)
        for path, (old, new) in changes.items()
        if old is not None and new is not None and old != new
    }
    suspects = {
        path: (old, new)
        for path, (old, new) in edits.items()
        # With exit code 0, the command may have generated entirely new content.
        if may_be_truncated(path, old, new) and (not execution.ok or is_edited_prefix(old, new))
    }
    if suspects and not await _preserves_sentinel(repository, before, suspects, run_codemod):
        return "stopped before the end of a file"
    if execution.ok or (edits and is_reported):
        return None
    # A tool whose exit code 1 means "files changed" exits with 0 on its own output.
    rerun = await run_codemod(after)
    if rerun.ok and rerun.commit == after and not find_codemod_failure(command, rerun, False):
        return None
    return f"exited with {execution.exit_code}"


def may_be_truncated(path: str, old: bytes, new: bytes) -> bool:
    """Return whether the last non-blank line of `old` is changed or missing in `new`."""
    old_lines, new_lines = _split_nonblank_lines(old), _split_nonblank_lines(new)
    if not old_lines or path.endswith(JSON_SUFFIXES):
        return False
    last_line = old_lines[-1]
    return new_lines[-1:] != [last_line] or new_lines.count(last_line) < old_lines.count(last_line)


def is_edited_prefix(old: bytes, new: bytes) -> bool:
    """Return whether `new` is shorter than `old` and resembles the first lines of `old`."""
    old_lines, new_lines = _split_nonblank_lines(old), _split_nonblank_lines(new)
    if not 0 < len(new_lines) < len(old_lines):
        return False
    old_tokens, new_tokens = (
        Counter(TOKEN.findall(b" ".join(lines[: len(new_lines)])))
        for lines in (old_lines, new_lines)
    )
    return (old_tokens & new_tokens).total() > new_tokens.total() / 2


def _split_nonblank_lines(content: bytes) -> list[bytes]:
    return [stripped for line in content.splitlines() if (stripped := line.strip())]


async def _preserves_sentinel(
    repository: Repository,
    before: Commit,
    edits: dict[str, tuple[bytes, bytes]],
    run_codemod: RunCodemod,
) -> bool:
    """Return whether a rerun makes the same `edits` and preserves an appended `SENTINEL` comment.

    A codemod that rewrites or deletes the last statement preserves the comment. A codemod that
    truncates the file removes the comment.
    """
    inputs = {}
    for path, (old, _) in edits.items():
        newline = b"\r\n" if b"\r\n" in old else b"\n"
        inputs[path] = old + newline + _format_sentinel(path) + newline
    execution = await run_codemod(await asyncio.to_thread(repository.commit_files, before, inputs))
    for path, (_, new) in edits.items():
        output = await asyncio.to_thread(repository.read_bytes, execution.commit, path) or b""
        head, sentinel, tail = output.partition(_format_sentinel(path))
        if not sentinel or (head + tail).split() != new.split():
            return False
    return True


def _format_sentinel(path: str) -> bytes:
    suffix = PurePosixPath(path).suffix.removeprefix(".")
    templates = (key for key, suffixes in COMMENT_SUFFIXES.items() if suffix in suffixes.split())
    return next(templates, b"# %s") % SENTINEL
