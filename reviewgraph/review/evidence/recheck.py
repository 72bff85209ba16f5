"""Rerun a finding's evidence on another commit, to check whether the defect is still present.

`rerun_evidence` is the only implementation. Its callers are the fix check, deduplication,
`reviewgraph fix`, and the update of a pull request's comments after a push.
"""

import asyncio
import re
from collections.abc import Collection
from typing import Literal, NamedTuple

from reviewgraph.git.commits import EditError
from reviewgraph.git.edits import apply_edits
from reviewgraph.records import Commit
from reviewgraph.review.evidence.case import Proof
from reviewgraph.review.evidence.execution import (
    ASSERTION_FAILURE,
    REPRO_TIMEOUT_SECONDS,
    UNDEFINED_NAME_ERROR,
    is_expected_failure,
    is_passing_run,
    run_repro,
)
from reviewgraph.review.evidence.slowdown import prove_slowdown
from reviewgraph.review.records import Evidence
from reviewgraph.workspace.testing.regressions import find_suite_regressions
from reviewgraph.workspace.testing.results import Execution
from reviewgraph.workspace.testing.tracebacks import parse_frames
from reviewgraph.workspace.workspace import Workspace

type RerunStatus = Literal["fails", "fails-differently", "passes", "unknown"]
"""The status of a rerun. `fails` means that the defect is present, and `passes` that it is fixed.

`fails-differently`: the repro reaches the code and fails, but without its `expect` text.
`unknown`: the evidence could not be run, or failed for an unrelated reason.
"""

_IMPORT_FAILURE = re.compile(
    r"ImportError|No module named|Cannot find (?:module|package)|does not provide an export"
    r"|Failed to (?:load url|resolve import)|LoadError"
)
# Errors, other than undefined names, of a call or command that no longer matches the code.
_STALE_REPRO_ERROR = re.compile(
    r"required (?:positional|keyword-only) argument|got multiple values for|ReferenceError"
    r"|\[(?:build|setup) failed]|could not compile|error TS\d|undefined reference to"
    r"|NoMethodError|wrong number of arguments|No such file or directory|ENOENT"
    r"|^ERROR: (?:file or directory )?not found|no tests ran|No test(?:s| files) found"
    r"|fixture '\w+' not found|Missing script|No rule to make target",
    re.MULTILINE,
)
_WRONG_RESULT_TYPE = re.compile(
    r"'(?:NoneType|bool|int|float|str|bytes|list|tuple|set|dict|generator|coroutine)' object has no"
)
_COMMAND_NOT_RUN_EXIT_CODES = (126, 127)


class Rerun(NamedTuple):
    """The result of `rerun_evidence`."""

    status: RerunStatus
    execution: Execution | None = None
    """The run of the repro or the missing test, if it did not pass."""
    slowdown: Proof | None = None
    """The comparison of the workload, if one was run."""


async def recheck_evidence(
    workspace: Workspace, commit: Commit, evidence: Evidence, *, base: Commit | None = None
) -> RerunStatus:
    """Return the status of a reproduced finding's `evidence` on `commit`.

    A workload is compared with `base`. The status is `unknown` for any other evidence level, if
    `workspace` cannot run commands, or if the evidence's files and edits no longer apply.
    """
    if evidence.level != "reproduced" or await workspace.get_unavailable_reason():
        return "unknown"
    try:
        return (await rerun_evidence(workspace, commit, evidence, fast_commit=base)).status
    except EditError:
        return "unknown"


async def rerun_evidence(
    workspace: Workspace,
    commit: Commit,
    evidence: Evidence,
    *,
    fast_commit: Commit | None = None,
    slow_commit: Commit | None = None,
    has_missing_test: bool = False,
) -> Rerun:
    """Run the mutant, repro or workload of `evidence` on `commit`.

    - A mutant passes if the project's tests kill it. With `has_missing_test`, `commit` must contain
      the finding's missing test, and only that test is run.
    - A repro passes if its command succeeds.
    - A workload needs a commit to compare with. It passes if `commit` is not clearly slower than
      `fast_commit`, or else if it is clearly faster than `slow_commit`.

    Raises EditError if the mutant or the repro's files do not apply to `commit`.
    """
    if evidence.mutant:
        return await _rerun_mutant(workspace, commit, evidence, has_missing_test)
    if evidence.repro:
        execution = await run_repro(workspace, commit, evidence.repro)
        if is_passing_run(execution):
            return Rerun("passes")
        if is_expected_failure(workspace, execution, evidence.repro):
            return Rerun("fails", execution)
        if is_failure_in_project_code(execution, evidence, workspace.repository.list_files(commit)):
            return Rerun("fails-differently", execution)
        return Rerun("unknown", execution)
    if evidence.workload and fast_commit:
        proof = await prove_slowdown(workspace, fast_commit, commit, evidence.workload)
        return _build_workload_rerun(proof, is_fixed=not proof.proved)
    if evidence.workload and slow_commit:
        proof = await prove_slowdown(workspace, commit, slow_commit, evidence.workload)
        return _build_workload_rerun(proof, is_fixed=proof.proved)
    return Rerun("unknown")


async def _rerun_mutant(
    workspace: Workspace, commit: Commit, evidence: Evidence, has_missing_test: bool
) -> Rerun:
    mutated = await asyncio.to_thread(apply_edits, workspace.repository, commit, evidence.mutant)
    if has_missing_test and evidence.repro:
        command = evidence.repro.command
        execution = await workspace.run_command(commit, command, timeout=REPRO_TIMEOUT_SECONDS)
        if not is_passing_run(execution):
            return Rerun("unknown", execution)
        mutant_run = await workspace.run_command(mutated, command, timeout=REPRO_TIMEOUT_SECONDS)
        return Rerun("fails" if mutant_run.ok else "passes")
    regressions = await find_suite_regressions(workspace, commit, mutated)
    if regressions.problem:
        return Rerun("unknown")
    return Rerun("passes" if regressions.tests else "fails")


def _build_workload_rerun(proof: Proof, is_fixed: bool) -> Rerun:
    if not proof.measurements:
        return Rerun("unknown", slowdown=proof)
    return Rerun("passes" if is_fixed else "fails", slowdown=proof)


def is_failure_in_project_code(
    execution: Execution, evidence: Evidence, project_paths: Collection[str]
) -> bool:
    """Return whether the repro of `evidence` failed after reaching the code in `project_paths`.

    It does not reach the code if an import fails, or if it uses a removed name or signature.
    """
    if execution.ok or not evidence.repro:
        return False
    if evidence.tests:  # The command may run other tests, whose failures are other findings.
        failed_tests = {str(test) for test, status in execution.tests.items() if status == "failed"}
        return not failed_tests.isdisjoint(evidence.tests)
    output = execution.output
    if execution.timed_out or ASSERTION_FAILURE.search(output) or _WRONG_RESULT_TYPE.search(output):
        return True
    repro_paths = {file.path for file in evidence.repro.files}
    innermost = next(iter(parse_frames(output, {*project_paths, *repro_paths})), None)
    is_raised_in_project = innermost is not None and innermost[0] not in repro_paths
    if _IMPORT_FAILURE.search(output):
        if not innermost or not is_raised_in_project or not innermost[0].endswith(".py"):
            return False
        # An import inside a function is executed only after the repro has called that function.
        path, line = innermost
        return not re.search(rf'{re.escape(path)}(?:", line {line},|:{line}:) in <module>', output)
    if is_raised_in_project:
        return True
    if execution.exit_code in _COMMAND_NOT_RUN_EXIT_CODES or UNDEFINED_NAME_ERROR.search(output):
        return False
    has_run = output.strip() or (execution.executed_files or frozenset()) - repro_paths
    return bool(has_run) and not _STALE_REPRO_ERROR.search(output)
