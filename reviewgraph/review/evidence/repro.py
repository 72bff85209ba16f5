"""Prove a bug or a test gap by running the verifier's repro in clean worktrees.

A `find_*_rejection_reason` function returns feedback for the verifier, or "" if its check passes.
"""

import asyncio
import re

from reviewgraph.engine.steps import gather_branches
from reviewgraph.paths import is_test
from reviewgraph.records import Edit
from reviewgraph.review.evidence.case import Proof, VerificationTarget
from reviewgraph.review.evidence.determinism import (
    NONDETERMINISM_REJECTION_REASON,
    is_deterministic,
)
from reviewgraph.review.evidence.execution import (
    ASSERTION_FAILURE,
    UNDEFINED_NAME_ERROR,
    build_trial,
    find_raising_file,
    is_expected_failure,
    is_passing_run,
    reads_source_text,
    run_repro,
)
from reviewgraph.review.evidence.quotes import QuoteChecker
from reviewgraph.review.records import Repro, Trial
from reviewgraph.workspace.testing.regressions import find_suite_regressions
from reviewgraph.workspace.testing.results import Execution
from reviewgraph.workspace.testing.tracebacks import extract_error_line, parse_frames

_IMPORT_ERROR = re.compile(r"^(E +)?(ImportError|ModuleNotFoundError)\b", re.MULTILINE)


async def prove_bug(
    target: VerificationTarget, repro: Repro, fix: tuple[Edit, ...], quotes: QuoteChecker
) -> Proof:
    """Check that `repro` always fails as expected on head, and always passes on a control commit.

    The control is base, or head with `fix` if the repro does not pass on base.
    """
    head_run, base_run = await run_on_head_and_base(target, repro)
    trials = [build_trial("head", head_run), build_trial("base", base_run)]
    if rejection_reason := find_failure_rejection_reason(target, repro, head_run):
        # A repro that passes is evidence against the claim. A defective repro is no evidence.
        if head_run.ok:
            return Proof.from_rejection_reason(rejection_reason, *trials)
        return prove_by_quotes(quotes, rejection_reason, *trials)

    control_run, control_commit = base_run, target.base
    if base_rejection_reason := _find_control_rejection_reason(repro, head_run, base_run):
        is_new_code = not base_run.ok and _is_code_missing_on_base(
            target, repro, head_run, base_run
        )
        if is_new_code:
            rejection_reason = await _find_new_code_rejection_reason(
                target, repro, head_run, fix, quotes
            )
        else:
            rejection_reason = f"On base, {base_rejection_reason}"
        if not fix:
            return Proof.from_rejection_reason(rejection_reason, *trials)
        control_commit = await target.apply_edits(fix)
        control_run = await run_repro(target.workspace, control_commit, repro)
        if is_new_code:
            trials.pop()  # The failure on base is not evidence, because base lacks the code.
        trials.append(build_trial("head with the fix", control_run))
        if fix_rejection_reason := _find_control_rejection_reason(repro, head_run, control_run):
            rejection_reason = rejection_reason or f"On head with the fix, {fix_rejection_reason}"
            return Proof.from_rejection_reason(rejection_reason, *trials)

    seconds = head_run.seconds + control_run.seconds
    if not await is_deterministic(target.workspace, repro, target.head, control_commit, seconds):
        return Proof.from_rejection_reason(NONDETERMINISM_REJECTION_REASON, *trials)
    return Proof(proved=True, trials=tuple(trials), rejection_reason=rejection_reason)


def prove_by_quotes(quotes: QuoteChecker, rejection_reason: str, *trials: Trial) -> Proof:
    """Return the proof of a claim whose repro is defective. `quotes` determine `proved`."""
    return Proof(
        proved=not quotes.find_rejection_reason(),
        trials=trials,
        rejection_reason=rejection_reason,
        is_repro_sound=False,
    )


async def prove_test_gap(
    target: VerificationTarget, missing_test: Repro, mutant: tuple[Edit, ...]
) -> Proof:
    """Check that `mutant` survives the project's tests, and that `missing_test` kills it."""
    if not all(_is_edit_of_changed_source(target, edit) for edit in mutant):
        return Proof.from_rejection_reason(
            "A mutant must edit added source lines, or one beside removed ones."
        )
    mutated = await target.apply_edits(mutant)
    head_run, mutant_run = await gather_branches(
        run_repro(target.workspace, commit, missing_test) for commit in (target.head, mutated)
    )
    trials = build_trial("head", head_run), build_trial("mutant", mutant_run)
    if not is_passing_run(head_run):
        return Proof.from_rejection_reason("The missing test must run and pass on head.", *trials)
    if mutant_run.ok or reads_source_text(missing_test, mutant[0].path):
        return Proof.from_rejection_reason(
            "The missing test must fail on the mutant, by running it.", *trials
        )
    seconds = head_run.seconds + mutant_run.seconds
    if not await is_deterministic(target.workspace, missing_test, mutated, target.head, seconds):
        return Proof.from_rejection_reason(NONDETERMINISM_REJECTION_REASON, *trials)
    if mutant == target.finding.evidence.mutant:  # The analyzer already ran the suite on it.
        return Proof(proved=True, trials=trials)
    regressions = await find_suite_regressions(target.workspace, target.head, mutated)
    if regressions.problem:
        return Proof.from_rejection_reason(
            f"The project's tests say nothing here. {regressions.problem}", *trials
        )
    if failing_tests := [*regressions.tests, *regressions.missing]:
        return Proof.from_rejection_reason(
            f"An existing test kills this mutant: {failing_tests[0]}.", *trials
        )
    return Proof(proved=True, trials=trials)


async def run_on_head_and_base(target: VerificationTarget, repro: Repro) -> list[Execution]:
    """Run `repro` on both commits. The run on head records the files that it modifies."""
    return await gather_branches(
        [
            run_repro(target.workspace, target.head, repro, commit_changes=True),
            run_repro(target.workspace, target.base, repro),
        ]
    )


def find_failure_rejection_reason(
    target: VerificationTarget, repro: Repro, head_run: Execution
) -> str:
    """Check that `repro` fails on head with its expected text, by running the project's code."""
    if head_run.ok:
        return "The repro passes on head."
    if not repro.expect.strip() or not is_expected_failure(target.workspace, head_run, repro):
        return f"On head the repro fails, but its error and output do not say {repro.expect!r}."
    raising_file = find_raising_file(target.workspace, head_run)
    is_raised_by_repro = raising_file in (None, *(file.path for file in repro.files))
    # A failed import in the repro itself can prove only a claim about removed code.
    if (
        _IMPORT_ERROR.search(head_run.output)
        and is_raised_by_repro
        and target.finding.side == "head"
    ):
        return "The repro fails on its own import, before it reaches the fault."
    return find_execution_rejection_reason(target, repro, head_run)


def find_execution_rejection_reason(
    target: VerificationTarget, repro: Repro, head_run: Execution
) -> str:
    """Check that `repro` modifies no existing file, and executes the finding's file.

    Reading that file's text does not count as executing it.
    """
    repository, path = target.workspace.repository, target.finding.path
    head_paths = set(repository.list_files(target.head))
    if modified_paths := head_paths.intersection(
        repository.list_changed_paths(target.head, head_run.commit)
    ):
        return f"A repro may only add files, but this one changes {min(modified_paths)}."
    if reads_source_text(repro, path):
        return f"The repro reads the text of {path}. It must run the code instead."
    if path.endswith(".py") and path in head_paths and path not in (head_run.executed_files or ()):
        return f"The repro never executes {path}, the file that the claim blames."
    return ""


def is_project_crash(target: VerificationTarget, repro: Repro, head_run: Execution) -> bool:
    """Return whether the project's code raised or panicked, rather than a check in `repro`."""
    if raising_file := find_raising_file(target.workspace, head_run):
        return all(file.path != raising_file for file in repro.files)
    has_frame = re.search(re.escape(target.finding.path) + r":\d", head_run.output)
    return bool(has_frame) and not ASSERTION_FAILURE.search(head_run.output)


def _find_control_rejection_reason(
    repro: Repro, head_run: Execution, control_run: Execution
) -> str:
    """Check that `repro` passes in `control_run`, without skipping its tests or the code."""
    if not control_run.ok:
        return "the repro fails too, so it does not show that the change is the cause."
    failed_tests = [test for test, status in head_run.tests.items() if status == "failed"]
    has_skipped_test = any(control_run.tests.get(test) != "passed" for test in failed_tests)
    if has_skipped_test or not is_passing_run(control_run):
        return "the repro's test is skipped. It must really run and pass there."
    repro_paths = {file.path for file in repro.files}
    executed_on_head = set(head_run.executed_files or ()) - repro_paths
    executed_on_control = set(control_run.executed_files or ()) - repro_paths
    if executed_on_head and not executed_on_control:
        return "the repro ends without running any of the project's code."
    return ""


async def _find_new_code_rejection_reason(
    target: VerificationTarget,
    repro: Repro,
    head_run: Execution,
    fix: tuple[Edit, ...],
    quotes: QuoteChecker,
) -> str:
    """Check that a claim about new code has a `fix`, and a crash or a contract in `quotes`."""
    if not fix:
        return "Base lacks this code, so the control is head with a fix. Give one."
    if is_project_crash(target, repro, head_run):
        return ""
    if await asyncio.to_thread(quotes.has_contract_quote):
        return ""
    return (
        "Base lacks this code, and any edit can satisfy a test written for it. The repro "
        "must crash in the project's code, or you must quote the contract that it breaks."
    )


def _is_code_missing_on_base(
    target: VerificationTarget, repro: Repro, head_run: Execution, base_run: Execution
) -> bool:
    """Return whether `repro` fails on base because the change adds the code that it calls."""
    file = target.context.files.get(target.finding.path)
    if not file:
        return False
    if file.status == "added":
        return True
    missing_name_errors = [
        line for line in base_run.output.split("\n") if UNDEFINED_NAME_ERROR.search(line)
    ]
    if any(line not in head_run.output for line in missing_name_errors):
        return True
    # A new branch of an existing function crashes, and base rejects the input with another error.
    return (
        is_project_crash(target, repro, head_run)
        and any(line in file.added_lines for _, line in parse_frames(head_run.output, {file.path}))
        and extract_error_line(base_run.output) != extract_error_line(head_run.output)
    )


def _is_edit_of_changed_source(target: VerificationTarget, edit: Edit) -> bool:
    """Return whether `edit` affects a non-test line that is added, or next to a removal."""
    file = target.context.files.get(edit.path)
    if not file or is_test(edit.path):
        return False
    spans = target.context.get_source(edit.path, "head").find_spans(edit.old)
    return not all(map(file.affected_lines.isdisjoint, spans))
