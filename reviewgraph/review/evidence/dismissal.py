"""Check the evidence for a verdict that drops a candidate: refuted, intended or pre-existing.

A `_find_*_rejection_reason` function returns feedback for the verifier, or "" if its check passes.
"""

import ast
import asyncio
import re

from reviewgraph.paths import is_testable_source
from reviewgraph.review.evidence.case import Proof, VerificationTarget, VerifierAnswer
from reviewgraph.review.evidence.coverage import measure_coverage
from reviewgraph.review.evidence.execution import (
    ASSERTION_FAILURE,
    build_trial,
    get_repro_texts,
    is_expected_failure,
    is_passing_run,
    run_repro,
)
from reviewgraph.review.evidence.quotes import QuoteChecker
from reviewgraph.review.evidence.repro import (
    find_execution_rejection_reason,
    find_failure_rejection_reason,
    is_project_crash,
    run_on_head_and_base,
)
from reviewgraph.review.records import Finding, Repro, is_test_gap
from reviewgraph.source import python_ast
from reviewgraph.source.file import remove_whitespace
from reviewgraph.workspace.testing.results import Execution
from reviewgraph.workspace.testing.tracebacks import extract_error_line

_CRASH_TERM = re.compile(
    r"(?i:\b(?:crash|raise|throw|panic|hang|abort|segfault|exception))|[A-Z]\w+(?:Error|Exception)"
)
_RESULT_CHECK = re.compile(
    r"\bassert(?![ (]+(?:True|true|1)\)?;?\s*$)|\bexpect\b|\braises?\b|\bthrow\b|\bshould\b"
    r"|\bt\.(?:Error|Fatal|Fail)|\bexit\b|\b(?:grep|diff|cmp) |(?:^|[;&|] *)(?:test|\[) ",
    re.MULTILINE,
)
_ERROR_HANDLER = re.compile(r"\b(?:except|catch|rescue|recover)\b|\|\| *(?:true|:)")
_PRINTED_ERROR = re.compile(
    r"^(?:Traceback \(|Assertion failed|\w*(?:Error|Exception)\b).*", re.MULTILINE
)
_LITERAL_CALL = re.compile(r"""(\w+)\(((?:[-\d.,\s\[\]{}:]|"[^"]*"|'[^']*'|None|null)+)\)""")


async def check_dismissal(
    target: VerificationTarget, answer: VerifierAnswer, quotes: QuoteChecker, can_run: bool
) -> Proof:
    """Check the evidence of a `refuted`, `intended` or `pre-existing` verdict.

    `can_run` is False if the workspace cannot run commands. Only the quotes are checked then.
    """
    if answer.verdict == "intended":
        return Proof.from_rejection_reason(await _find_intent_rejection_reason(target, quotes))
    is_refutation = answer.verdict == "refuted"
    if not (can_run and answer.repro):
        return Proof.from_rejection_reason(
            _find_quote_rejection_reason(target, quotes, is_refutation, can_run)
        )
    if is_refutation:
        return await _prove_refutation(target, answer.repro, answer.kind == "test-gap")
    return await _prove_pre_existing(target, answer.repro)


async def _find_intent_rejection_reason(target: VerificationTarget, quotes: QuoteChecker) -> str:
    if target.is_security_claim:
        return "Intent does not excuse a security fault. Confirm it, or refute it."
    if await asyncio.to_thread(quotes.has_intent_quote):
        return ""
    return (
        "Quote words that state the very behaviour which the claim describes: from the stated "
        "intent, or from a comment, document or test that the change adds."
    )


def _find_quote_rejection_reason(
    target: VerificationTarget, quotes: QuoteChecker, is_refutation: bool, can_run: bool
) -> str:
    """Check a `refuted` or `pre-existing` verdict that has only quotes as evidence."""
    finding = target.finding
    # A test gap needs no repro, because no run can show that a mutant is equivalent.
    is_gap = is_test_gap(finding)
    if can_run and not is_gap and finding.severity != "low" and is_testable_source(finding.path):
        return f"Dismissing a {finding.severity} claim takes a repro that shows it."
    if rejection_reason := quotes.find_rejection_reason(None if is_refutation else "base"):
        return rejection_reason
    if is_refutation:
        if is_gap or quotes.has_related_code_quote():
            return ""
        return "Quote what prevents the fault: code beyond the blamed lines, on the same subject."
    if target.context.get_source(finding.path, "base").find_spans(finding.quote):
        return ""
    return "Base lacks the blamed code. Give a repro that fails on base and head."


async def _prove_refutation(target: VerificationTarget, repro: Repro, is_gap: bool) -> Proof:
    """Check that `repro` runs all of the finding's lines with the claimed input, and passes."""
    head_run = await run_repro(
        target.workspace, target.head, repro, commit_changes=True, covered_path=target.finding.path
    )
    rejection_reason = await _find_refutation_rejection_reason(target, repro, head_run, is_gap)
    return Proof.from_rejection_reason(rejection_reason, build_trial("head", head_run))


async def _find_refutation_rejection_reason(
    target: VerificationTarget, repro: Repro, head_run: Execution, is_gap: bool
) -> str:
    if not is_passing_run(head_run):
        return "A refutation's repro must run and pass on head."
    if rejection_reason := find_execution_rejection_reason(target, repro, head_run):
        return rejection_reason
    if missed_lines := (await measure_coverage(target, repro, head_run)).missed_lines:
        numbers = ", ".join(map(str, missed_lines[:10]))
        return f"The repro does not run the blamed code: {target.finding.path}, line {numbers}."
    texts = get_repro_texts(repro)
    would_detect_crash = _is_crash_claim(target.finding) and not any(
        map(_ERROR_HANDLER.search, texts)
    )
    has_result_check = any(map(_RESULT_CHECK.search, texts)) or (is_gap and head_run.tests)
    if not (would_detect_crash or has_result_check):
        return "The repro asserts nothing. It must check the result that the claim calls wrong."
    if not head_run.tests and (error := _PRINTED_ERROR.search(head_run.output)):
        return f"The repro exits 0, but prints an error: {error[0]}. Let the error fail it."
    if rejection_reason := _find_input_rejection_reason(target, repro):
        return rejection_reason
    base_run = await run_repro(target.workspace, target.base, repro)
    if not base_run.ok and ASSERTION_FAILURE.search(base_run.output):
        return (
            "The repro's assertion fails on base, so the behaviour did change. If the author "
            "means that, the verdict is `intended`."
        )
    return ""


async def _prove_pre_existing(target: VerificationTarget, repro: Repro) -> Proof:
    """Check that `repro` reaches the finding's lines, and fails identically on base and head."""
    head_run, base_run = await run_on_head_and_base(target, _add_operands_to_assertions(repro))
    rejection_reason = await _find_pre_existing_rejection_reason(target, repro, head_run, base_run)
    return Proof.from_rejection_reason(
        rejection_reason, build_trial("head", head_run), build_trial("base", base_run)
    )


async def _find_pre_existing_rejection_reason(
    target: VerificationTarget, repro: Repro, head_run: Execution, base_run: Execution
) -> str:
    if rejection_reason := find_failure_rejection_reason(target, repro, head_run):
        return rejection_reason
    if rejection_reason := _find_input_rejection_reason(target, repro):
        return rejection_reason
    is_same_failure = extract_error_line(base_run.output) == extract_error_line(head_run.output)
    if not (is_same_failure and is_expected_failure(target.workspace, base_run, repro)):
        return "The repro does not fail that way on base, so the fault is not shown there."
    if is_project_crash(target, repro, head_run) and not _is_crash_claim(target.finding):
        return "The repro crashes, which is not what the claim describes. Use the claim's trigger."
    coverage_run = await run_repro(
        target.workspace, target.head, repro, covered_path=target.finding.path
    )
    if not (await measure_coverage(target, repro, coverage_run)).is_any_executed:
        return "The repro fails before it runs the blamed code."
    return ""


def _find_input_rejection_reason(target: VerificationTarget, repro: Repro) -> str:
    """Check that `repro` uses the literal arguments that the claim passes to the function."""

    def normalize_code(code: str) -> str:
        return remove_whitespace(code).replace('"', "'")

    scope = target.context.find_scope(target.finding)
    calls = _LITERAL_CALL.findall(target.finding.description)
    inputs = [arguments for name, arguments in calls if scope.endswith(f" {name}")]
    repro_code = normalize_code("".join(get_repro_texts(repro)))
    if not inputs or any(normalize_code(arguments) in repro_code for arguments in inputs):
        return ""
    return f"The repro does not try the claim's input. Use it as written: {inputs[0]}"


def _add_operands_to_assertions(repro: Repro) -> Repro:
    """Return `repro` with each Python `assert` of a comparison printing its operands on failure."""
    files = []
    for file in repro.files:
        if file.path.endswith(".py") and (tree := python_ast.parse_source(file.content)):
            for node in ast.walk(tree):
                if isinstance(node, ast.Assert) and isinstance(node.test, ast.Compare):
                    values = [node.test.left, *node.test.comparators]
                    if node.msg:
                        values.append(node.msg)
                    node.msg = ast.Tuple(values)
            file = file.model_copy(update={"content": ast.unparse(tree)})
        files.append(file)
    return repro.model_copy(update={"files": tuple(files)})


def _is_crash_claim(finding: Finding) -> bool:
    return bool(_CRASH_TERM.search(finding.description))
