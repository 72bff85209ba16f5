"""Check that a finding's evidence passes after `reviewgraph fix` has edited the code."""

from reviewgraph.git.commits import EditError
from reviewgraph.migrate.request import Module
from reviewgraph.patches.command_output import format_output, sanitize_output
from reviewgraph.patches.records import CheckFailure
from reviewgraph.records import Commit
from reviewgraph.review.evidence.recheck import Rerun, rerun_evidence
from reviewgraph.review.records import CONFIRMED_LEVELS, Evidence
from reviewgraph.workspace.workspace import Workspace


async def check_finding_evidence(
    workspace: Workspace, head: Commit, module: Module
) -> CheckFailure | None:
    """Return a failure if the evidence of the finding in `module` does not pass on `head`.

    Return None if it passes, or if `module` has no confirmed evidence that can be run.
    """
    finding_evidence = module.evidence
    if finding_evidence is None or finding_evidence.level not in CONFIRMED_LEVELS:
        return None
    try:
        rerun = await rerun_evidence(
            workspace, head, finding_evidence, fast_commit=module.good_commit, has_missing_test=True
        )
    except EditError as error:
        return CheckFailure(
            cause="the finding's proof no longer applies", detail=sanitize_output(str(error))
        )
    return None if rerun.status == "passes" else _build_failure(finding_evidence, rerun)


def _build_failure(finding_evidence: Evidence, rerun: Rerun) -> CheckFailure | None:
    """Return the failure for a `rerun` that did not pass, or None if no evidence was executed."""
    repro, mutant = finding_evidence.repro, finding_evidence.mutant
    if repro and rerun.execution:
        cause = "the new test fails" if mutant else "the repro still fails"
        return CheckFailure(
            cause=cause, detail=format_output(rerun.execution), command=repro.command
        )
    if mutant:
        edits = "\n".join(f"{edit.path}: `{edit.old}` becomes `{edit.new}`" for edit in mutant)
        return CheckFailure(cause="no test catches the mutant", detail=sanitize_output(edits))
    if proof := rerun.slowdown:
        costs = "\n".join(measurement.model_dump_json() for measurement in proof.measurements)
        return CheckFailure(
            cause="the slowdown is still there", detail=costs or proof.rejection_reason
        )
    return None
