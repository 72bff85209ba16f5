"""The step that checks a draft. Checks run in order of cost, each in a clean worktree."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated

from pydantic import Field

from reviewgraph.engine.node import Node
from reviewgraph.git.renames import find_required_refused_paths
from reviewgraph.migrate.coverage import is_change_exercised
from reviewgraph.migrate.records import DraftPatch, RoundResult, RoundStage
from reviewgraph.migrate.removed_imports import check_removed_imports
from reviewgraph.migrate.repro import check_finding_evidence
from reviewgraph.migrate.request import Module
from reviewgraph.migrate.scope import confine_changes, strip_extension
from reviewgraph.migrate.spec import ModuleRules
from reviewgraph.migrate.syntax import check_syntax
from reviewgraph.patches.command_output import format_output, sanitize_output
from reviewgraph.patches.records import CheckFailure
from reviewgraph.patches.regressions import build_regression_failure
from reviewgraph.patches.user_commands import has_command_passed, run_user_command
from reviewgraph.paths import is_runner_setting, is_test
from reviewgraph.records import Commit, Record
from reviewgraph.sandbox.user_tools import expand_paths
from reviewgraph.source.assertions import find_weakenings
from reviewgraph.text.formatting import format_list
from reviewgraph.workspace.testing.baseline import (
    Baseline,
    find_regressions,
    get_baseline,
    is_removal_allowed,
)
from reviewgraph.workspace.testing.selection import select_affected_tests
from reviewgraph.workspace.workspace import Workspace, open_workspace

type StagedCheck = tuple[RoundStage, Callable[[], Awaitable[CheckFailure | None]]]


class CheckInput(Record):
    """A draft, and the fields of its `ModuleTask` that the checks depend on."""

    rules: ModuleRules
    module: Module
    base: Commit
    start: Commit
    draft: DraftPatch
    is_provisional: Annotated[bool, Field(alias="early")] = False
    """Whether to skip the user's checks and the tests, which need other modules' changes."""


async def check_draft(node: Node, check_input: CheckInput) -> RoundResult:
    """Revert the draft's changes outside its module, then run the checks until one fails."""
    workspace = await node.context.get_resource(open_workspace)
    repository, draft, start = workspace.repository, check_input.draft, check_input.start
    head, changed_paths, reverted_paths, missing_paths = await asyncio.to_thread(
        confine_changes, repository, check_input.module, start, draft.commit
    )
    reverted_paths = tuple(sorted({*reverted_paths, *draft.rejected_paths}))
    missing_paths += await asyncio.to_thread(
        find_required_refused_paths, repository, start, head, draft.rejected_paths
    )
    baseline = await get_baseline(node, check_input.base)
    checker = _DraftChecker(workspace, baseline, check_input, head, changed_paths)
    stage, failure = RoundStage.EDIT, draft.failure
    if missing_paths and not failure:
        # The next round cannot start from a partial rename, so the entire draft is discarded.
        head, stage, failure = (
            start,
            RoundStage.INTEGRITY,
            _build_missing_paths_failure(missing_paths),
        )
    else:
        if not failure:
            stage, failure = await checker.find_first_failure()
        if reverted_paths and (failure or not (changed_paths or draft.by_codemod)):
            failure = _build_reverted_paths_failure(reverted_paths, failure)
            # A codemod makes the same changes for the other modules, so joining them may succeed.
            if not draft.by_codemod:
                stage = min(stage, RoundStage.INTEGRITY)
    node.set_note(failure.cause if failure else "passes")
    return RoundResult(
        commit=head,
        stage=stage,
        failure=failure,
        failure_count=checker.failure_count,
        reverted_paths=reverted_paths,
        is_exercised=checker.is_exercised,
        summary=draft.summary,
        by_codemod=draft.by_codemod,
    )


@dataclass
class _DraftChecker:
    """Runs the checks on `head`, and records `failure_count` and `is_exercised`."""

    workspace: Workspace
    baseline: Baseline
    check_input: CheckInput
    head: Commit
    changed_paths: tuple[str, ...]
    failure_count: int = 0
    is_exercised: bool | None = None

    async def find_first_failure(self) -> tuple[RoundStage, CheckFailure | None]:
        """Return the stage and the failure of the first check that fails, or `GATE` and None."""
        for stage, run_check in self._list_checks():
            if self.check_input.is_provisional and stage >= RoundStage.USER_CHECKS:
                break
            if failure := await run_check():
                return stage, failure
        return RoundStage.GATE, None

    def _list_checks(self) -> list[StagedCheck]:
        workspace, head, paths = self.workspace, self.head, self.changed_paths
        rules, module = self.check_input.rules, self.check_input.module
        check_imports = partial(check_removed_imports, workspace.repository, head, paths)
        user_checks = [partial(self._check_command, "a check", check) for check in rules.checks]
        return [
            (
                RoundStage.SYNTAX,
                partial(check_syntax, workspace, self.check_input.start, head, paths),
            ),
            (RoundStage.INTEGRITY, partial(asyncio.to_thread, self._check_weakened_tests)),
            (RoundStage.DONE_CHECK, partial(self._check_command, "--done", rules.done)),
            (RoundStage.DONE_CHECK, partial(check_finding_evidence, workspace, head, module)),
            *((RoundStage.USER_CHECKS, check) for check in user_checks),
            (RoundStage.TESTS, self._check_tests),
            (RoundStage.TESTS, partial(asyncio.to_thread, check_imports)),
        ]

    def _check_weakened_tests(self) -> CheckFailure | None:
        repository, check_input = self.workspace.repository, self.check_input
        test_files = {
            path: (
                repository.read_bytes(check_input.start, path),
                repository.read_bytes(self.head, path),
            )
            for path in self.changed_paths
            if is_test(path)
        }
        added_by_stem = {
            strip_extension(path): new for path, (old, new) in test_files.items() if old is None
        }
        may_remove = partial(is_removal_allowed, check_input.rules.may_remove)
        violations: list[tuple[str, str]] = []
        for path, (old, new) in test_files.items():
            if old is not None:
                matches_baseline = old == repository.read_bytes(check_input.base, path)
                covered_lines = self.baseline.coverage.get(path) if matches_baseline else None
                content = new or added_by_stem.get(strip_extension(path)) or b""
                violations += find_weakenings(path, old, content, covered_lines, may_remove)
        self.failure_count = len(violations)
        if not violations:
            return None
        detail = "\n".join(f"{location}: {cause}" for cause, location in violations)
        return CheckFailure(cause=violations[0][0], detail=sanitize_output(detail))

    async def _check_command(self, label: str, command: str | None) -> CheckFailure | None:
        if command is None:
            return None
        repository = self.workspace.repository
        candidates = dict.fromkeys((*self.check_input.module.paths, *self.changed_paths))
        paths = await asyncio.to_thread(
            lambda: [path for path in candidates if repository.find_entry(self.head, path)]
        )
        execution = await run_user_command(self.workspace, self.head, command, paths)
        if has_command_passed(command, execution):
            return None
        cause = f"{label} fails"
        if command in self.check_input.rules.checks:
            cause += f": {command}"
        return CheckFailure(
            cause=cause, detail=format_output(execution), command=expand_paths(command, paths)
        )

    async def _check_tests(self) -> CheckFailure | None:
        """Run the affected tests, or the full suite if the module's `tests` is None."""
        workspace, baseline, head = self.workspace, self.baseline, self.head
        repository, module = workspace.repository, self.check_input.module
        paths = self.changed_paths
        if not (paths and baseline.tests_by_file):
            return None
        selection = []
        has_coverage = False
        if module.tests is not None:
            has_coverage = bool(baseline.coverage) and any(path.endswith(".py") for path in paths)
            selection = await asyncio.to_thread(
                select_affected_tests,
                repository,
                baseline,
                head,
                paths,
                required_files=module.tests,
                fallback_files=module.importers,
            )
            if not selection:
                self.is_exercised = False if has_coverage else None
                return None
        may_remove, traced_paths = self.check_input.rules.may_remove, paths if has_coverage else ()
        regressions, report = await find_regressions(
            workspace, baseline, head, selection, may_remove, traced_paths
        )
        if regressions and selection:
            # An order-dependent test fails in this selection on the base commit too.
            control, _ = await find_regressions(workspace, baseline, baseline.commit, selection, ())
            regressions = {test: regressions[test] for test in regressions if test not in control}
        if report.covered is not None:
            self.is_exercised = await asyncio.to_thread(
                is_change_exercised, repository, self.check_input.start, head, report.covered
            )
        self.failure_count = len(regressions)
        return await build_regression_failure(workspace, head, regressions) if regressions else None


def _build_missing_paths_failure(paths: Sequence[str]) -> CheckFailure:
    detail = (
        f"The whole change was discarded, because it includes {format_list(paths, 10)}, "
        "which this module may not change. "
        "Keep the change within the module's files, or use `--by directory`."
    )
    cause = _classify_protected_paths(paths) or "needs a file outside its module"
    return CheckFailure(cause=cause, detail=detail)


def _build_reverted_paths_failure(
    paths: Sequence[str], failure: CheckFailure | None
) -> CheckFailure:
    """Return a failure that names the reverted `paths`, followed by `failure` if there is one."""
    cause = _classify_protected_paths(paths) or "changes another module"
    detail = f"These files are not the module's own, and were put back: {', '.join(paths[:10])}"
    if failure is None:
        return CheckFailure(cause=cause, detail=detail)
    detail += f"\nWithout them: {failure.cause}\n{failure.detail}"
    return failure.model_copy(update={"cause": cause, "detail": detail})


def _classify_protected_paths(paths: Sequence[str]) -> str | None:
    """Return the failure cause if `paths` include a runner setting or a test, or else None."""
    if any(map(is_runner_setting, paths)):
        return "changes the test runner's or the project's settings"
    return "changes a test outside its module" if any(map(is_test, paths)) else None
