"""The verifier step: a model with a fresh context tries to refute one candidate.

The model only submits a verdict and evidence. `evidence/evaluation.py` decides the outcome.
"""

import asyncio
from typing import Annotated

from pydantic import Field

from reviewgraph.agent.loop import open_conversation
from reviewgraph.agent.role import Role
from reviewgraph.agent.task import AgentTask
from reviewgraph.engine.node import Node
from reviewgraph.errors import ReviewgraphError, UsageError
from reviewgraph.records import Record
from reviewgraph.review.answers import Verdict
from reviewgraph.review.context import load_change_context
from reviewgraph.review.evidence.case import VerificationTarget
from reviewgraph.review.evidence.evaluation import (
    evaluate_verdict,
    select_final_finding,
    select_stronger_finding,
)
from reviewgraph.review.records import Change, Finding
from reviewgraph.review.request import Guideline
from reviewgraph.text.templates import render_prompt
from reviewgraph.workspace.workspace import open_workspace

MAX_REJECTIONS = 2


class VerifierJob(Record):
    change: Change
    candidate: Finding
    is_security_claim: Annotated[bool, Field(alias="security")]
    guidelines: tuple[Guideline, ...]


async def verify_candidate(node: Node, job: VerifierJob) -> Finding:
    """Return `job.candidate` with its outcome, evidence and fix.

    If the evidence is rejected, the model receives the rejection reason and may answer again, at
    most `MAX_REJECTIONS` times.
    """
    workspace = await node.context.get_resource(open_workspace)
    context = await load_change_context(node.context, job.change)
    target = VerificationTarget(workspace, context, job.candidate, job.is_security_claim)
    async with open_conversation(
        node, await _build_task(node, job, target), Verdict
    ) as conversation:
        verdict = await conversation.request_answer()
        best, feedback = await evaluate_verdict(target, verdict, was_evidence_run=False)
        for _ in range(MAX_REJECTIONS):
            if not feedback:
                break
            previous_verdict = verdict
            try:
                verdict = await conversation.reject_answer(feedback)
            except ReviewgraphError as error:
                if isinstance(error, UsageError) or not best.is_confirmed:
                    raise
                break  # The finding is confirmed, so the failed retry does not fail the step.
            if verdict == previous_verdict:
                break
            was_evidence_run = previous_verdict.verdict == "confirmed" and bool(
                best.evidence.trials
            )
            revised, feedback = await evaluate_verdict(target, verdict, was_evidence_run)
            best = select_stronger_finding(best, revised)
    finding = select_final_finding(job.candidate, best)
    node.set_note(f"{finding.evidence.level}: {finding.location} {finding.title}")
    return finding


async def _build_task(node: Node, job: VerifierJob, target: VerificationTarget) -> AgentTask:
    runner = await target.workspace.get_runner(target.head)
    claim_prompt = render_prompt(
        "review/claim",
        guidelines=job.guidelines,
        finding=job.candidate,
        security=job.is_security_claim,
        intent=await asyncio.to_thread(target.context.read_intent, job.candidate.path),
        unavailable=await target.workspace.get_unavailable_reason(),
        test_command=runner.command if runner else None,
        diff=target.context.format_nearby_diff(job.candidate),
    )
    role = Role(
        name="verifier",
        model=node.settings.effective_verifier_model,
        tools=("read", "search", "run", "edit", "write"),
    )
    return AgentTask(
        role=role,
        instructions=render_prompt("review/verifier"),
        task=claim_prompt,
        commit=target.head,
        base=target.base,
    )
