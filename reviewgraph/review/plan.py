"""Plan a review: assign files to shards, lenses and analyzers, and estimate the cost."""

import asyncio
from collections.abc import Iterator, Sequence
from typing import Annotated, Literal

from pydantic import Field

from reviewgraph.engine.node import Node
from reviewgraph.git.diff import compute_diff
from reviewgraph.git.repository import Repository
from reviewgraph.llm.messages import CHARACTERS_PER_TOKEN
from reviewgraph.llm.prices import calculate_call_usage
from reviewgraph.paths import is_markup, is_test
from reviewgraph.records import Record, Usage
from reviewgraph.review.analyzers.job import AnalyzerJob
from reviewgraph.review.analyzers.regressions.suite import SuiteJob
from reviewgraph.review.lens import BROKEN_TESTS, TEST_GAPS, Lens
from reviewgraph.review.records import FileStatus
from reviewgraph.review.request import ReviewRequest
from reviewgraph.review.shards import ShardChunk, group_chunks, split_diff
from reviewgraph.settings import Settings
from reviewgraph.source.classification import find_skip_reasons
from reviewgraph.text.masking import replace_invalid_utf8
from reviewgraph.workspace.workspace import open_workspace

ESTIMATED_PROMPT_TOKENS = 1500
ESTIMATED_REPLY_TOKENS = 1500


class Shard(Record):
    """A part of the diff that fits in one finder's prompt, and the lenses that review it."""

    name: str
    chunk_ids: Annotated[tuple[tuple[str, int], ...], Field(alias="parts")]
    """The path and chunk index of each `ShardChunk`."""
    tokens: int
    lenses: tuple[str, ...]

    @property
    def paths(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(path for path, _ in self.chunk_ids))


class ReviewPlan(Record):
    shards: tuple[Shard, ...]
    files: tuple[FileStatus, ...]


async def run_plan_step(node: Node, request: ReviewRequest) -> ReviewPlan:
    """Build the plan for `request`, as a step of the pipeline."""
    workspace = await node.context.get_resource(open_workspace)
    review_plan = await asyncio.to_thread(build_review_plan, workspace.repository, request)
    node.set_note(f"files: {len(review_plan.files)}, shards: {len(review_plan.shards)}")
    return review_plan


def build_review_plan(repository: Repository, request: ReviewRequest) -> ReviewPlan:
    """Decide which changed files are reviewed, and group their diffs into shards."""
    base, head = request.change.base, request.change.head
    skipped = find_skip_reasons(repository, base, head, request.exclude)
    finder_lenses = [lens for lens in request.lenses if lens.body and request.model]
    files, chunks = [], []
    for file in compute_diff(repository, base, head):
        path = replace_invalid_utf8(file.path)
        if file.path in skipped:
            files.append(FileStatus(path=path, status="skipped", reason=skipped[file.path]))
        elif any(lens.matches_path(path) for lens in finder_lenses):
            files.append(FileStatus(path=path, status="reviewed"))
            chunks += split_diff(file)
        elif any(lens.analyzers and lens.matches_path(path) for lens in request.lenses):
            files.append(FileStatus(path=path, status="reviewed", reason="by analyzers only"))
        else:
            files.append(FileStatus(path=path, status="skipped", reason="no lens reads it"))
    shards = tuple(_build_shard(group, finder_lenses) for group in group_chunks(chunks))
    return ReviewPlan(shards=shards, files=tuple(files))


def plan_analyzer_jobs(request: ReviewRequest, plan: ReviewPlan) -> Iterator[AnalyzerJob]:
    """Yield a job for each analyzer of each lens that matches a reviewed file."""
    reviewed_paths = [file.path for file in plan.files if file.status == "reviewed"]
    for lens in request.lenses:
        paths = tuple(filter(lens.matches_path, reviewed_paths))
        for analyzer in lens.analyzers:
            # `plan_suite_job` creates the job of the broken-tests analyzer.
            if paths and analyzer != BROKEN_TESTS:
                yield AnalyzerJob(
                    analyzer=analyzer,
                    lens=lens.name,
                    change=request.change,
                    paths=paths,
                    has_model=bool(request.model),
                )


def plan_suite_job(request: ReviewRequest, plan: ReviewPlan) -> SuiteJob | None:
    """Return the job that runs the project's tests, or None if no lens uses them.

    Skipped files count too, because tests may depend on them.
    """
    for analyzer in (BROKEN_TESTS, TEST_GAPS):
        for lens in request.lenses:
            if analyzer in lens.analyzers and any(
                lens.matches_path(file.path) for file in plan.files
            ):
                return SuiteJob(change=request.change, lens=lens.name)
    return None


def estimate_usage(plan: ReviewPlan, settings: Settings) -> Usage:
    """Return the usage of one uncached model call for each lens and shard of `plan`.

    This is a lower bound: it excludes tool calls and verifiers.
    """
    usages = (
        calculate_call_usage(
            settings, settings.model, shard.tokens + ESTIMATED_PROMPT_TOKENS, ESTIMATED_REPLY_TOKENS
        )
        for shard in plan.shards
        for _ in shard.lenses
    )
    return sum(usages, Usage())


def _build_shard(chunks: Sequence[ShardChunk], lenses: list[Lens]) -> Shard:
    name = chunks[0].path
    if chunks[0].number:
        name += f" part {chunks[0].number + 1}"
    if len(chunks) > 1:
        name += f" +{len(chunks) - 1}"
    return Shard(
        name=name,
        chunk_ids=tuple((chunk.path, chunk.number) for chunk in chunks),
        tokens=sum(len(chunk.text) for chunk in chunks) // CHARACTERS_PER_TOKEN,
        lenses=_select_lens_names(lenses, [chunk.path for chunk in chunks]),
    )


def _select_lens_names(lenses: list[Lens], paths: list[str]) -> tuple[str, ...]:
    """Return the names of the `lenses` that review a shard with `paths`.

    A lens is omitted if its `idle_on` covers every file that it matches, unless a file would then
    have no lens. A selected lens gets all files that it matches, so that prompts share a prefix.
    """
    active_lenses = [
        lens
        for lens in lenses
        if any(
            lens.matches_path(path) and _classify_path(path) not in lens.idle_on for path in paths
        )
    ]
    uncovered_paths = [
        path for path in paths if not any(lens.matches_path(path) for lens in active_lenses)
    ]
    return tuple(
        lens.name
        for lens in lenses
        if lens in active_lenses or any(map(lens.matches_path, uncovered_paths))
    )


def _classify_path(path: str) -> Literal["tests", "prose", "code"]:
    if is_test(path):
        return "tests"
    return "prose" if is_markup(path) else "code"
