"""The migration pipeline.

baseline ─ plan ─┬ module: edit ⇄ check ⇄ gate ─┐
                 ├ module: edit ⇄ check ⇄ gate ─┼ integrate ─ final review ─ branch
                 └ …        ↑── rework the failing module ┴──────────┘
"""

from reviewgraph.engine.records import StepName
from reviewgraph.engine.steps import execute_step
from reviewgraph.migrate.approval import request_plan_approval
from reviewgraph.migrate.baseline import build_migration_baseline
from reviewgraph.migrate.final_review import integrate_and_review
from reviewgraph.migrate.integration import create_result_branch
from reviewgraph.migrate.plan import create_plan
from reviewgraph.migrate.request import MigrationRequest
from reviewgraph.migrate.result import Migration
from reviewgraph.migrate.scheduler import join_failing_modules, schedule_modules
from reviewgraph.migrate.scripts import require_unchanged_scripts
from reviewgraph.migrate.summary import (
    build_migration_result,
    build_plan_preview,
    build_rejection_result,
)


async def run_migration(request: MigrationRequest) -> Migration:
    """Migrate the commit `request.base`, and create a branch with one commit per module."""
    notes = await execute_step(StepName("baseline"), build_migration_baseline, request)
    plan = await execute_step(StepName("plan"), create_plan, request)
    preview = build_plan_preview(request, plan, notes)
    if request.plan_only:
        return preview
    decision = await request_plan_approval(request, plan, preview)
    if decision and not decision.approved:
        return build_rejection_result(preview, decision.reason)

    await require_unchanged_scripts(request, "start")
    outcomes = await schedule_modules(request, plan.modules)
    outcomes = await join_failing_modules(request, outcomes)
    await require_unchanged_scripts(request, "end")

    integration, review = await integrate_and_review(request, plan, outcomes)
    branch = await create_result_branch(request, integration)
    return build_migration_result(preview, plan, integration, review, branch)
