"""The concurrent branches of the review pipeline: shards, analyzers and the test suite.

A branch records a failed step in its `PartialReview`, so that the other branches can finish.
"""

import asyncio

from reviewgraph.engine.records import StepName
from reviewgraph.engine.steps import StepFailedError, execute_step, gather_branches
from reviewgraph.records import Record
from reviewgraph.review.analyzers.job import AnalyzerJob
from reviewgraph.review.analyzers.registry import run_analyzer_step, run_broken_tests_analyzer
from reviewgraph.review.finder import FinderJob, find_candidates
from reviewgraph.review.lens import Lens
from reviewgraph.review.partial_review import PartialReview
from reviewgraph.review.plan import ReviewPlan, Shard, plan_suite_job
from reviewgraph.review.ranking import rank_findings
from reviewgraph.review.records import Finding, TestSummary
from reviewgraph.review.request import ReviewRequest, select_guidelines
from reviewgraph.review.verifier import VerifierJob, verify_candidate

MAX_CONCURRENT_VERIFIERS = 8
"""The limit per finder or analyzer, so that the most severe candidates use the budget first."""


class ShardJob(Record):
    request: ReviewRequest
    shard: Shard


async def review_shard(job: ShardJob) -> PartialReview:
    """Run each lens that is assigned to `job.shard`, and verify its candidates."""
    lenses = [lens for lens in job.request.lenses if lens.name in job.shard.lenses]
    parts = await gather_branches(_run_lens(job.request, job.shard, lens) for lens in lenses)
    return PartialReview.from_parts(parts)


async def run_analyzer(request: ReviewRequest, job: AnalyzerJob) -> PartialReview:
    """Run one analyzer, and verify its candidates if the review has a model."""
    try:
        analysis = await run_analyzer_step(job)
    except StepFailedError as error:
        return PartialReview.from_error(f"{job.analyzer.name} analyzer", error)
    if request.model:
        verified = await _verify_candidates(request, analysis.candidates)
    else:
        confirmed = tuple(candidate for candidate in analysis.candidates if candidate.is_confirmed)
        verified = PartialReview(findings=confirmed)
    final = PartialReview(findings=analysis.findings, notes=analysis.notes)
    return PartialReview.from_parts([final, verified])


async def run_test_suite(request: ReviewRequest, plan: ReviewPlan) -> PartialReview:
    """Run the project's tests if a lens needs them, and report those that the change breaks."""
    if not (job := plan_suite_job(request, plan)):
        return PartialReview(tests=TestSummary(status="disabled") if plan.files else None)
    try:
        analysis = await run_broken_tests_analyzer(job)
    except StepFailedError as error:
        return PartialReview.from_error("broken-tests analyzer", error)
    return PartialReview(findings=analysis.findings, notes=analysis.notes, tests=analysis.tests)


async def _run_lens(request: ReviewRequest, shard: Shard, lens: Lens) -> PartialReview:
    chunk_ids = tuple((path, index) for path, index in shard.chunk_ids if lens.matches_path(path))
    paths = tuple(path for path, _ in chunk_ids)
    guidelines = select_guidelines(request.guidelines, paths)
    job = FinderJob(change=request.change, lens=lens, chunk_ids=chunk_ids, guidelines=guidelines)
    try:
        candidates = await execute_step(
            StepName("find", f"{lens.name}: {shard.name}"), find_candidates, job
        )
    except StepFailedError as error:
        return PartialReview.from_error(f"{lens.name} lens", error, unreviewed_paths=paths)
    return await _verify_candidates(request, candidates)


async def _verify_candidates(
    request: ReviewRequest, candidates: tuple[Finding, ...]
) -> PartialReview:
    """Run a verifier for each of `candidates`, the most severe first."""
    semaphore = asyncio.Semaphore(MAX_CONCURRENT_VERIFIERS)
    parts = await gather_branches(
        _run_verifier(request, candidate, semaphore) for candidate in rank_findings(candidates)
    )
    return PartialReview.from_parts(parts)


async def _run_verifier(
    request: ReviewRequest, candidate: Finding, semaphore: asyncio.Semaphore
) -> PartialReview:
    if candidate.is_dropped:
        return PartialReview(findings=(candidate,))
    job = VerifierJob(
        change=request.change,
        # Without `lenses`, equal claims of different lenses have one step key and one verifier.
        candidate=candidate.model_copy(update={"lenses": ()}),
        is_security_claim="security" in candidate.lenses,
        guidelines=select_guidelines(request.guidelines, [candidate.path]),
    )
    name = StepName("verify", f"{candidate.location} {candidate.title}")
    try:
        async with semaphore:
            finding = await execute_step(name, verify_candidate, job)
    except StepFailedError as error:
        return PartialReview.from_verifier_error(candidate, error)
    return PartialReview(findings=(finding.model_copy(update={"lenses": candidate.lenses}),))
