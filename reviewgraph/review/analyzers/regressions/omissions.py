"""Describe the parts of a change that the test command does not check, even if it completes."""

import asyncio
import re
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from reviewgraph.paths import NATIVE_SUFFIXES, is_manifest, is_production_code
from reviewgraph.review.records import Change
from reviewgraph.text.formatting import format_list
from reviewgraph.workspace.testing.comparison import find_new_subtest_failures
from reviewgraph.workspace.testing.results import TestReport
from reviewgraph.workspace.testing.runners import TestRunner
from reviewgraph.workspace.workspace import Workspace


async def list_omissions(
    workspace: Workspace, change: Change, base: TestReport | None, head: TestReport
) -> list[str]:
    """Return a sentence per unchecked part of `change`. `base` is None if head has no failure."""
    omissions = []
    if names := format_list(change.unrun_suites):
        omissions.append(
            f"The change also touches other suites, which were not run: {names}. "
            "Name one command that runs them all with `--test CMD`."
        )
    paths = await asyncio.to_thread(
        workspace.repository.list_changed_paths, change.base, change.head
    )
    if names := format_list(await _list_uncompiled_sources(workspace, change, paths)):
        omissions.append(
            f"`{head.command}` does not compile {names}, so no test ran the changed code. "
            "Build it in the test command: `--test 'BUILD && TEST'`."
        )
    if names := format_list(
        await asyncio.to_thread(_list_import_skips, workspace, change, paths, head)
    ):
        omissions.append(
            f"These tests name changed code, but skip themselves: {names}. "
            "Install what they need in the project's environment."
        )
    if base and not head.problem and base.failing & head.failing:
        runner = await workspace.get_runner(change.head)
        omissions += _iter_masked_regression_notes(runner, paths, base, head)
    return omissions


def _iter_masked_regression_notes(
    runner: TestRunner | None, paths: Sequence[str], base: TestReport, head: TestReport
) -> Iterator[str]:
    """Yield a note for each way that failures on both `base` and `head` may mask a regression."""
    if runner and runner.stops_at_failure:
        yield (
            f"`{runner.command}` fails on base too, so its later steps may not have run. "
            "Name a command that runs every step with `--test CMD`."
        )
    if names := format_list(list(filter(is_manifest, paths))):
        yield (
            f"The change edits {names}, but base ran with the same installed packages as head, "
            "so a new dependency version may be why tests fail on both."
        )
    if names := format_list(list(map(str, find_new_subtest_failures(base, head)))):
        yield f"These tests failed on base, but other subtests of theirs fail on head: {names}."


def _list_import_skips(
    workspace: Workspace, change: Change, paths: Sequence[str], head: TestReport
) -> list[str]:
    """Return the files in `head.import_skips` that are in `paths` or name a module in `paths`."""
    modules = {PurePosixPath(path).stem for path in paths if path.endswith(".py")}
    missing_by_file = {test.file: name for test, name in head.import_skips.items()}
    return [
        f"{file} (no module {name})"
        for file, name in sorted(missing_by_file.items())
        if file in paths
        or modules.intersection(
            re.findall(r"\w+", workspace.repository.read_text(change.head, file) or "")
        )
    ]


async def _list_uncompiled_sources(
    workspace: Workspace, change: Change, paths: Sequence[str]
) -> list[str]:
    """Return the `paths` that need a compile step that the test command does not have."""
    runner = await workspace.get_runner(change.head)
    if not runner or runner.may_compile:
        return []
    # Generated code that git ignores comes from the checkout, whichever commit is tested.
    has_stubs = any(
        name.endswith("_pb2.py") for name in (await workspace.get_environment()).dependencies
    )
    suffixes = (*NATIVE_SUFFIXES, ".proto") if has_stubs else NATIVE_SUFFIXES
    return [path for path in paths if path.endswith(suffixes) and is_production_code(path)]
