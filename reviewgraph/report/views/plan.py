"""The dry-run plan of a review: its shards, skipped files and estimated cost."""

from reviewgraph.git.repository import Repository
from reviewgraph.records import Record, Usage
from reviewgraph.report import blocks as b
from reviewgraph.report.model import Report
from reviewgraph.report.units import format_tokens_and_cost
from reviewgraph.report.views.finding import format_file_note
from reviewgraph.review.lens import BROKEN_TESTS
from reviewgraph.review.plan import (
    build_review_plan,
    estimate_usage,
    plan_analyzer_jobs,
    plan_suite_job,
)
from reviewgraph.review.records import Review
from reviewgraph.review.request import ReviewRequest
from reviewgraph.settings import Settings
from reviewgraph.text.formatting import format_count


class PlannedShard(Record):
    paths: tuple[str, ...]
    tokens: int
    lenses: tuple[str, ...]


class ReviewPreview(Review):
    """The result of a review's dry run."""

    shards: tuple[PlannedShard, ...]
    analyzers: tuple[str, ...]
    estimate: Usage


def build_review_preview(
    repository: Repository, request: ReviewRequest, settings: Settings
) -> ReviewPreview:
    """Plan the review in `request` and estimate its cost, without calling a model."""
    plan = build_review_plan(repository, request)
    analyzers = [job.analyzer.name for job in plan_analyzer_jobs(request, plan)]
    if plan_suite_job(request, plan) and settings.run_tests:
        analyzers.insert(0, BROKEN_TESTS.name)
    return ReviewPreview(
        change=request.change,
        model=request.model,
        files=plan.files,
        notes=request.change.notes,
        shards=tuple(
            PlannedShard(paths=shard.paths, tokens=shard.tokens, lenses=shard.lenses)
            for shard in plan.shards
        ),
        analyzers=tuple(dict.fromkeys(analyzers)),
        estimate=estimate_usage(plan, settings),
    )


def build_plan_blocks(report: Report) -> list[b.Block]:
    """Return the blocks for the dry run of a review."""
    plan, budget = ReviewPreview.model_validate(report.run.result), report.run.settings.max_cost
    reviewed_paths = [b.Code(file.path) for file in plan.files if file.status != "skipped"]
    summary: list[b.InlineText] = [
        b.Strong(f"Would review {format_count(len(reviewed_paths), 'file')}.")
    ]
    if plan.shards:
        summary.append(
            f" Estimated cost: {format_tokens_and_cost(plan.estimate)}"
            " for the first call of each lens."
            f" Tool calls and verification add to that, up to the budget of ${budget:,.2f}."
        )
    shards = [
        (
            str(number),
            f"{shard.tokens:,}",
            ", ".join(shard.lenses),
            b.join_inline(list(map(b.Code, shard.paths))),
        )
        for number, shard in enumerate(plan.shards, 1)
    ]
    skipped = [format_file_note(file) for file in plan.files if file.status == "skipped"]
    return [
        b.Paragraph(summary),
        *([b.Notice(b.Strong("Not checked:"), items=plan.notes)] if plan.notes else []),
        *(
            b.build_table(("Shard", "Tokens", "Lenses", "Files"), shards)
            or b.build_bullets(reviewed_paths)
        ),
        *b.parse_prose(f"Analyzers: {', '.join(plan.analyzers)}." if plan.analyzers else ""),
        *b.build_section("Skipped", b.build_bullets(skipped)),
    ]
