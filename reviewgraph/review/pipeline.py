"""The review pipeline. `evidence/evaluation.py` decides the outcome of each verifier's candidate.

plan ─┬ shard ─ lens ─ candidate ─ verifier ─┬ deduplicate, rank ─ Review
      ├ analyzer ───── candidate ─ verifier ─┤
      └ test suite ──────────────────────────┘
"""

from reviewgraph.engine.records import StepName
from reviewgraph.engine.steps import execute_child_pipeline, execute_step, gather_branches
from reviewgraph.review.branches import ShardJob, review_shard, run_analyzer, run_test_suite
from reviewgraph.review.deduplication import FindingSet, deduplicate_findings
from reviewgraph.review.partial_review import PartialReview, build_review
from reviewgraph.review.plan import plan_analyzer_jobs, run_plan_step
from reviewgraph.review.records import Review
from reviewgraph.review.request import ReviewRequest


async def run_review(request: ReviewRequest) -> Review:
    """Find, verify and rank the defects of `request.change`."""
    plan = await execute_step(StepName("plan"), run_plan_step, request)

    shards = [
        execute_child_pipeline(
            StepName("shard", shard.name), review_shard, ShardJob(request=request, shard=shard)
        )
        for shard in plan.shards
    ]
    analyzers = [run_analyzer(request, job) for job in plan_analyzer_jobs(request, plan)]
    test_suite = run_test_suite(request, plan)
    combined = PartialReview.from_parts(await gather_branches([*shards, *analyzers, test_suite]))

    findings = FindingSet(change=request.change, findings=combined.findings, notes=combined.notes)
    deduplicated = await execute_step(StepName("rank"), deduplicate_findings, findings)
    return build_review(request, plan, combined, deduplicated)
