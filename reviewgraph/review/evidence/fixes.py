"""Test a verifier's fix: the evidence must pass with it, and no passing test may start to fail."""

import asyncio

from reviewgraph.paths import is_runner_setting, is_test
from reviewgraph.records import Commit, Edit
from reviewgraph.review.evidence.case import VerificationTarget
from reviewgraph.review.evidence.execution import format_output
from reviewgraph.review.evidence.recheck import rerun_evidence
from reviewgraph.review.patch import build_patch, build_suggestion
from reviewgraph.review.records import Evidence, Fix
from reviewgraph.source import python_ast
from reviewgraph.text.formatting import format_list
from reviewgraph.text.masking import mask_secrets, replace_invalid_utf8
from reviewgraph.workspace.testing.projects import find_test_commands
from reviewgraph.workspace.testing.regressions import find_suite_regressions

MAX_FAILURE_CHARS = 1500
SECRET_IN_PATCH_NOTE = (
    "Its patch would show a secret, so it is left out. `reviewgraph fix` applies the fix."
)


async def check_fix(
    target: VerificationTarget, edits: tuple[Edit, ...], evidence: Evidence
) -> tuple[Fix, str]:
    """Apply `edits` to head, and run `evidence` and the project's tests on the result.

    Return the fix, and a rejection reason for the verifier or "". Raises EditError if `edits` do
    not apply.
    """
    repository, is_gap = target.workspace.repository, evidence.kind == "test-gap"
    fixed = await target.apply_edits(edits)
    patch = await asyncio.to_thread(build_patch, repository, target.head, fixed)

    def build_untested_result(note: str, rejection_reason: str = "") -> tuple[Fix, str]:
        return Fix(tested=False, edits=edits, patch=patch or "", note=note), rejection_reason

    if patch is None:
        return build_untested_result(SECRET_IN_PATCH_NOTE)
    if not (evidence.repro or evidence.workload):
        return build_untested_result("There is no repro to test it with.")
    if rejection_reason := await asyncio.to_thread(_find_edit_rejection_reason, target, fixed):
        return build_untested_result(rejection_reason, rejection_reason)
    # The patch must work exactly as it is displayed, and also without its edits to the tests.
    commits = [fixed]
    if not is_gap and (without_test_edits := await _revert_test_edits(target, fixed)) != fixed:
        commits.append(without_test_edits)
    effect = "It passes on head and kills the mutant" if is_gap else "It fixes the bug"
    for commit in commits:
        prefix = "" if commit == fixed else "Without its edits to tests and their settings: "
        if not is_gap:
            rerun = await rerun_evidence(
                target.workspace, commit, evidence, slow_commit=target.head
            )
            if rerun.status != "passes" and rerun.execution:
                note = f"{prefix}The repro does not pass with it."
                return build_untested_result(note, f"{note}\n{format_output(rerun.execution)}")
            if rerun.status != "passes":
                note = f"{prefix}The workload is not clearly faster with it."
                return build_untested_result(note, note)
        regressions = await find_suite_regressions(target.workspace, target.head, commit)
        if broken_tests := [*regressions.tests, *regressions.missing]:
            note = f"{prefix}It breaks {format_list(list(map(str, broken_tests)), 1)}."
            failure = mask_secrets(replace_invalid_utf8(regressions.tests.get(broken_tests[0], "")))
            return build_untested_result(note, f"{note}\n{failure[-MAX_FAILURE_CHARS:]}")
        if regressions.problem and not regressions.no_tests:
            return build_untested_result(
                f"{effect}, but the project's tests did not run. {regressions.problem}"
            )
    if regressions.no_tests:
        note = f"{effect}, and the project has no tests."
    else:
        note = f"{effect}, and no test that passed before fails."
    suggestion = build_suggestion(repository, target.head, fixed, target.finding.path)
    return Fix(tested=True, edits=edits, patch=patch, note=note, suggestion=suggestion), ""


def _find_edit_rejection_reason(target: VerificationTarget, fixed: Commit) -> str:
    """Return the reason that a passing suite would not validate every edit in `fixed`, or ""."""
    repository = target.workspace.repository
    paths = repository.list_changed_paths(target.head, fixed)
    for path in (path for path in paths if path.endswith(".py")):
        old_text, new_text = (
            repository.read_text(commit, path) or "" for commit in (target.head, fixed)
        )
        if not python_ast.parse_source(new_text) and python_ast.parse_source(old_text):
            return f"It leaves a syntax error in {path}."
    reviewed_suites = find_test_commands(
        repository, target.head, [*target.context.files, target.finding.path]
    )
    if set(find_test_commands(repository, target.head, paths)) - set(reviewed_suites):
        return "It also edits a project whose tests this review does not run."
    return ""


async def _revert_test_edits(target: VerificationTarget, fixed: Commit) -> Commit:
    """Return `fixed` with head's tests and runner settings, except for the finding's file."""
    repository = target.workspace.repository
    paths = [
        path
        for path in repository.list_changed_paths(target.head, fixed)
        if path != target.finding.path and (is_test(path) or is_runner_setting(path))
    ]
    return await asyncio.to_thread(repository.copy_paths, fixed, target.head, paths)
