"""Execute jobs by dispatching them to the step function or pipeline for their kind.

The functions that take no `Node` are pipeline code: they do no I/O.
"""

import asyncio
from collections.abc import Sequence
from itertools import batched

from pydantic import JsonValue

from reviewgraph.engine.node import Node
from reviewgraph.engine.steps import (
    StepFailedError,
    execute_child_pipeline,
    execute_step,
    gather_branches,
)
from reviewgraph.flow.agents import run_agent
from reviewgraph.flow.commands import run_command
from reviewgraph.flow.jobs import AgentJob, AnyJob, CommandJob, GateJob, MigrationJob, ReviewJob
from reviewgraph.flow.result import StepOutcome
from reviewgraph.migrate.request import (
    AgentGrants,
    MigrationRequest,
    build_request,
    validate_request,
)
from reviewgraph.patches.gate import run_gate
from reviewgraph.records import SEVERITIES, Record
from reviewgraph.review.pipeline import run_review
from reviewgraph.review.records import Change, Finding
from reviewgraph.review.request import Guideline, ReviewRequest, build_review_request
from reviewgraph.workspace.workspace import open_workspace
lazy from reviewgraph.migrate.pipeline import run_migration

JOBS_PER_BATCH = 25


class JobBatch(Record):
    jobs: tuple[AnyJob, ...]


async def execute_jobs(jobs: Sequence[AnyJob]) -> list[StepOutcome]:
    """Execute all `jobs` concurrently and return their outcomes in order.

    Batching does not limit concurrency. It only bounds the workflow history size on a cluster.
    """
    if len(jobs) <= JOBS_PER_BATCH:
        return await gather_branches(map(execute_job, jobs))
    batch_outcomes = await gather_branches(
        execute_child_pipeline(batch[0].name, execute_batch, JobBatch(jobs=batch))
        for batch in batched(jobs, JOBS_PER_BATCH, strict=False)
    )
    return [outcome for outcomes in batch_outcomes for outcome in outcomes]


async def execute_batch(batch: JobBatch) -> list[StepOutcome]:
    return await gather_branches(map(execute_job, batch.jobs))


async def execute_job(job: AnyJob) -> StepOutcome:
    """Execute `job`, and retry it up to `job.retries` times while it is incomplete.

    A retry has the same step key, so it reuses the model turns that were already saved.
    """
    for _ in range(job.retries + 1):
        try:
            outcome = await _dispatch_job(job)
        except StepFailedError as error:
            outcome = StepOutcome(status="incomplete", reason=str(error))
        if outcome.status != "incomplete":
            break
    return outcome


async def _dispatch_job(job: AnyJob) -> StepOutcome:
    match job:
        case AgentJob():
            return await execute_step(job.name, run_agent, job)
        case CommandJob():
            return await execute_step(job.name, run_command, job)
        case GateJob():
            return await _run_gate(job)
        case ReviewJob():
            return await _run_review(job)
        case MigrationJob():
            return await _run_migration(job)


# User templates read the keys of the results below, which docs/flows.md documents. They are listed
# explicitly, so that they do not change with the stored records.


async def _run_gate(job: GateJob) -> StepOutcome:
    gate_result = await run_gate(job.name, job.gate)
    items: list[JsonValue] = [
        {
            "item": result.item,
            "passed": result.passed,
            "unclear": result.unclear,
            "evidence": list(result.evidence),
        }
        for result in gate_result.items
    ]
    problems = [
        f"{result.item}\n  " + "\n  ".join(result.evidence) for result in gate_result.failed_items
    ]
    return _apply_failure_status(StepOutcome(result={"items": items}), problems)


async def _run_review(job: ReviewJob) -> StepOutcome:
    result = await execute_child_pipeline(
        job.name, run_review, await execute_step(job.name, prepare_review, job)
    )
    outcome = StepOutcome(
        result={
            "findings": list(map(_serialize_finding, result.findings)),
            "unverified": list(map(_serialize_finding, result.unverified)),
        },
        reviews=(result,),
    )
    failing_severities = SEVERITIES[: SEVERITIES.index(job.fail_on) + 1] if job.fail_on else ()
    problems = [
        f"{finding.location}: {finding.title}\n  {finding.claim}"
        for finding in result.findings
        if finding.severity in failing_severities
    ]
    return _apply_failure_status(outcome, problems, result.status, result.failures)


def _serialize_finding(finding: Finding) -> JsonValue:
    return {
        "path": finding.path,
        "start_line": finding.start_line,
        "end_line": finding.end_line,
        "severity": finding.severity,
        "title": finding.title,
        "claim": finding.claim,
        "quote": finding.quote,
    }


async def prepare_review(node: Node, job: ReviewJob) -> ReviewRequest:
    """Build the review request for `job`, with the step's instructions as an extra guideline."""
    repository = (await node.context.get_resource(open_workspace)).repository
    settings = node.settings.model_copy(update={"lenses": job.lenses or node.settings.lenses})
    change = Change(base=job.base, head=job.start, title=str(job.name), intent=job.intent)
    request = await asyncio.to_thread(
        build_review_request, repository, change, settings, job.trusted_commit
    )
    if not job.guideline:
        return request
    step_guideline = Guideline(path="this review", text=job.guideline)
    return request.model_copy(update={"guidelines": (*request.guidelines, step_guideline)})


async def _run_migration(job: MigrationJob) -> StepOutcome:
    result = await execute_child_pipeline(
        job.name, run_migration, await execute_step(job.name, prepare_migration, job)
    )
    modules: list[JsonValue] = [
        {"paths": list(module.paths), "status": module.status, "reason": module.reason}
        for module in result.modules
    ]
    outcome = StepOutcome(
        result={"modules": modules},
        commit=result.head if result.head != job.start else None,
        migrations=(result,),
    )
    problems = [
        f"{module.name}: {module.reason}" for module in result.modules if module.status == "blocked"
    ]
    if result.failure:
        problems.append(f"{result.failure.cause}\n{result.failure.detail}")
    return _apply_failure_status(outcome, problems, result.status, result.failures)


async def prepare_migration(node: Node, job: MigrationJob) -> MigrationRequest:
    """Build the migration request for `job`. The flow handles the branch and approvals itself."""
    repository = (await node.context.get_resource(open_workspace)).repository
    request = await asyncio.to_thread(
        build_request, repository, node.settings, job.spec, job.start, AgentGrants()
    )
    validate_request(request, will_run=True)
    return request.model_copy(update={"branch": None, "approval": None, "snapshot_parent": None})


def _apply_failure_status(
    outcome: StepOutcome,
    problems: Sequence[str],
    pipeline_status: str = "complete",
    pipeline_failures: Sequence[str] = (),
) -> StepOutcome:
    """Mark `outcome` incomplete unless `pipeline_status` is complete, or failed on `problems`."""
    if pipeline_status != "complete":
        reason = "\n".join(pipeline_failures)
        return outcome.model_copy(update={"status": "incomplete", "reason": reason})
    if problems:
        return outcome.mark_failed("\n".join(problems), failure_count=len(problems))
    return outcome
