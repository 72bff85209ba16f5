"""Decide a finding's outcome (`Evidence.level`) by checking the verifier's evidence.

The model's verdict is not sufficient. `evaluate_verdict` applies these rules:

    Verdict       Evidence                                  Level
    unsure        any                                       unverified
    refuted       accepted by `check_dismissal`             refuted
    intended      accepted by `check_dismissal`             intended
    pre-existing  accepted by `check_dismissal`             pre-existing
    confirmed     a repro or workload that proves the claim reproduced
    confirmed     a repro that proves it only partially     traced
    confirmed     no usable repro, but valid quotes         traced
    any           rejected                                  unverified

`traced` means confirmed by static evidence, such as quoted code, without a conclusive repro.

The level is also set outside this module:

- An analyzer in `review/analyzers/` sets it on its final findings, which have no verifier.
- `review/finder.py` sets `no-such-file` on a candidate whose file does not exist.
- `hosting/reconcile.py` lowers it to `unverified` on a pull request, if the repro of a matching
  earlier finding now passes.
"""

from typing import NamedTuple

from reviewgraph.git.commits import EditError
from reviewgraph.records import Edit
from reviewgraph.review.answers import Verdict
from reviewgraph.review.evidence.case import Proof, VerificationTarget, VerifierAnswer
from reviewgraph.review.evidence.dismissal import check_dismissal
from reviewgraph.review.evidence.fixes import check_fix
from reviewgraph.review.evidence.quotes import QuoteChecker
from reviewgraph.review.evidence.repro import prove_bug, prove_by_quotes, prove_test_gap
from reviewgraph.review.evidence.slowdown import prove_slowdown
from reviewgraph.review.records import Evidence, Finding, Kind, Level, is_test_gap
from reviewgraph.text.masking import make_excerpt

MAX_REASON_CHARS = 1500


class Evaluation(NamedTuple):
    finding: Finding
    feedback: str = ""
    """Feedback that lets the verifier improve its evidence or fix, or "" if there is none."""


async def evaluate_verdict(
    target: VerificationTarget, verdict: Verdict, was_evidence_run: bool
) -> Evaluation:
    """Return `target.finding` with the level, evidence and fix that `verdict` supports.

    `was_evidence_run` means that a previous answer's evidence was executed. Quotes alone then no
    longer confirm the claim, so a verifier cannot bypass a rejection by omitting its repro.
    """
    answer = VerifierAnswer.from_verdict(verdict, target.context)
    quotes = QuoteChecker(target.context, target.finding, answer.quotes)

    level, proof = await _decide_provisional_level(target, answer, quotes, was_evidence_run)
    if not proof.proved:
        level = "unverified"

    evidence = _build_evidence(target.finding, answer, quotes, level, proof)
    finding = target.finding.model_copy(update={"evidence": evidence})
    feedback = _format_feedback(proof)
    if not finding.is_confirmed:
        return Evaluation(finding, feedback)
    finding = finding.model_copy(update={"severity": answer.severity or finding.severity})
    finding, fix_feedback = await _attach_fix(target, finding, answer)
    return Evaluation(finding, feedback or fix_feedback)


async def _decide_provisional_level(
    target: VerificationTarget, answer: VerifierAnswer, quotes: QuoteChecker, was_evidence_run: bool
) -> tuple[Level, Proof]:
    """Check the evidence in `answer`, and return a provisional level and the `Proof`.

    `evaluate_verdict` replaces the level with `unverified` unless `Proof.proved` is True.
    """
    can_run = not await target.workspace.get_unavailable_reason()
    kind = _infer_kind(target.finding, answer)
    try:
        if answer.verdict == "unsure":
            return "unverified", Proof(proved=False)

        if answer.verdict != "confirmed":
            return answer.verdict, await check_dismissal(target, answer, quotes, can_run)

        if can_run and (answer.repro or answer.workload):
            proof = await _run_evidence(target, answer, quotes, kind)
            return ("traced" if proof.rejection_reason else "reproduced"), proof

        # Only quotes remain. They cannot show a test gap, or replace evidence that was run.
        if was_evidence_run or kind == "test-gap":
            return "unverified", Proof(proved=False)
        return "traced", Proof.from_rejection_reason(quotes.find_rejection_reason())

    except EditError as error:
        feedback = f"The evidence cannot be applied: {error}"
        if answer.verdict == "confirmed" and kind == "fault" and not was_evidence_run:
            return "traced", prove_by_quotes(quotes, feedback)
        return "unverified", Proof.from_rejection_reason(feedback)


def select_stronger_finding(previous: Finding, revised: Finding) -> Finding:
    """Return `revised`, unless `previous` has a higher evidence level or the only tested fix."""

    def get_strength(finding: Finding) -> tuple[bool, bool, bool]:
        return finding.evidence.level == "reproduced", finding.is_confirmed, finding.has_tested_fix

    return revised if get_strength(revised) >= get_strength(previous) else previous


def select_final_finding(candidate: Finding, evaluated: Finding) -> Finding:
    """Return `evaluated` or, if that is unverified, an analyzer's confirmed `candidate`."""
    if evaluated.evidence.level == "unverified" and candidate.is_confirmed:
        return candidate
    return evaluated


async def _run_evidence(
    target: VerificationTarget, answer: VerifierAnswer, quotes: QuoteChecker, kind: Kind
) -> Proof:
    """Run the workload or repro of a `confirmed` verdict."""
    if kind == "slowdown" and answer.workload:
        return await prove_slowdown(target.workspace, target.base, target.head, answer.workload)
    mutant = _get_mutant(target.finding, answer)
    if not answer.repro or (kind == "test-gap" and not mutant):
        return Proof.from_rejection_reason(
            "A fault needs a repro, and a test gap needs a repro and a mutant."
        )
    if kind == "test-gap":
        return await prove_test_gap(target, answer.repro, mutant)
    return await prove_bug(target, answer.repro, answer.fix, quotes)


async def _attach_fix(
    target: VerificationTarget, finding: Finding, answer: VerifierAnswer
) -> Evaluation:
    """Test the submitted fix, and add it to `finding`. A test gap's fix is its missing test."""
    edits = answer.fix
    if is_test_gap(finding) and answer.repro:
        edits = tuple(Edit(path=file.path, old="", new=file.content) for file in answer.repro.files)
    if not edits:
        return Evaluation(finding)
    try:
        fix, feedback = await check_fix(target, edits, finding.evidence)
    except EditError as error:
        fix, feedback = None, str(error)
    if feedback:
        feedback = f"The finding stands, but the fix does not. {feedback}"
    return Evaluation(finding.model_copy(update={"fix": fix}), feedback)


def _build_evidence(
    candidate: Finding, answer: VerifierAnswer, quotes: QuoteChecker, level: Level, proof: Proof
) -> Evidence:
    kind = _infer_kind(candidate, answer)
    reason = answer.reason
    if proof.rejection_reason:
        reason += (
            f" {'Not reproduced' if proof.proved else 'Not accepted'}: {proof.rejection_reason}"
        )
    was_repro_run = bool(proof.trials) and not proof.measurements
    # A finding that only its quotes confirm must not offer a defective repro as evidence.
    is_repro_misleading = proof.proved and not proof.is_repro_sound
    return Evidence(
        level=level,
        kind=kind,
        reason=make_excerpt(reason, MAX_REASON_CHARS),
        quotes=quotes.select_valid_quotes(),
        repro=answer.repro if was_repro_run and not is_repro_misleading else None,
        trials=proof.trials,
        mutant=_get_mutant(candidate, answer) if kind == "test-gap" else (),
        workload=answer.workload if proof.measurements else None,
        measurements=proof.measurements,
    )


def _format_feedback(proof: Proof) -> str:
    """Return the rejection reason of `proof` and each trial's output, or "" if it has none."""
    if not proof.rejection_reason:
        return ""
    outputs = (f"\n\nOn {trial.on}:\n{trial.output or '(no output)'}" for trial in proof.trials)
    return proof.rejection_reason + "".join(outputs)


def _infer_kind(candidate: Finding, answer: VerifierAnswer) -> Kind:
    """Return the finding's kind. The type of evidence takes precedence over `answer.kind`."""
    if answer.workload and not (answer.repro and answer.kind == "fault"):
        return "slowdown"
    if answer.mutant or is_test_gap(candidate):
        return "test-gap"
    return answer.kind or "fault"


def _get_mutant(candidate: Finding, answer: VerifierAnswer) -> tuple[Edit, ...]:
    return answer.mutant or candidate.evidence.mutant
