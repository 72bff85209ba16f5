"""Build the repro of a failing test, and run the repro to confirm the failure."""

from collections.abc import Iterator
from pathlib import PurePosixPath

from reviewgraph.git.repository import Repository
from reviewgraph.records import NewFile
from reviewgraph.review.analyzers.regressions.suite import FailureGroup
from reviewgraph.review.evidence.execution import is_expected_failure, is_passing_run, run_repro
from reviewgraph.review.records import Change, Repro
from reviewgraph.text.masking import make_excerpt, mask_secrets, replace_invalid_utf8
from reviewgraph.workspace.testing.identity import TestId
from reviewgraph.workspace.testing.runners import TestRunner
from reviewgraph.workspace.workspace import Workspace


async def build_repro(
    workspace: Workspace, change: Change, failure: FailureGroup, hang_timeout: float | None
) -> Repro | None:
    """Return the narrowest command that fails on head and, unless the test is new, passes on base.

    Candidates are run, because a runner's filter can miss a subtest or match unrelated tests.
    """
    runner = await workspace.get_runner(change.base if failure.is_disabled else change.head)
    if not runner:
        return None
    expect = failure.error_line.partition(": ")[0][:60]
    for repro in _generate_repros(workspace.repository, change, runner, failure, expect):
        if repro.command == runner.command:  # The suite's runs already confirmed it.
            return None if failure.is_disabled else repro
        head = await run_repro(workspace, change.head, repro, timeout=hang_timeout)
        if hang_timeout and head.stop_reason:
            return repro.model_copy(update={"expect": ""})
        if not is_expected_failure(workspace, head, repro):
            continue
        if failure.kind == "added" or is_passing_run(
            await run_repro(workspace, change.base, repro)
        ):
            return repro
    return None


def _generate_repros(
    repository: Repository, change: Change, runner: TestRunner, failure: FailureGroup, expect: str
) -> Iterator[Repro]:
    """Yield the repros that may run the first test of `failure`, narrowest first."""
    test = failure.tests[0]
    files: tuple[NewFile, ...] = ()
    if failure.is_disabled:
        # A repro only adds files, so base's version of the test file is added under another name.
        original = PurePosixPath(test.file)
        stem, dot, suffixes = original.name.partition(".")
        content = repository.read_text(change.base, test.file)
        if not content or mask_secrets(replace_invalid_utf8(content)) != content:
            return
        test = TestId(str(original.with_name(f"{stem}_on_base{dot}{suffixes}")), test.name)
        if repository.find_entry(change.head, test.file) or repository.find_entry(
            change.base, test.file
        ):
            return
        files = (NewFile(path=test.file, content=content),)
    for command in runner.list_commands(test):
        if make_excerpt(command) == command:  # Masking or truncation would alter the command.
            yield Repro(files=files, command=command, expect=expect)
