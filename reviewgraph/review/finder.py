"""The finder step: a model reviews one shard with the prompt of one lens, to find candidates."""

import re
from typing import Annotated

from pydantic import Field

from reviewgraph.agent.loop import open_conversation
from reviewgraph.agent.task import AgentTask
from reviewgraph.engine.node import Node
from reviewgraph.records import Record
from reviewgraph.review.anchor import MAX_OCCURRENCES, QuoteAnchor, locate_quote, parse_line_number
from reviewgraph.review.answers import Candidate, Candidates
from reviewgraph.review.context import ChangeContext, load_change_context
from reviewgraph.review.lens import Lens
from reviewgraph.review.records import Change, Evidence, Finding
from reviewgraph.review.request import Guideline
from reviewgraph.source.file import SourceFile
from reviewgraph.text.masking import make_excerpt, mask_secrets
from reviewgraph.text.templates import render_prompt

MAX_TITLE_CHARS = 200
MAX_TEXT_CHARS = 2000
"""The limit for a finding's claim, and for its quote."""


class FinderJob(Record):
    change: Change
    lens: Lens
    chunk_ids: Annotated[tuple[tuple[str, int], ...], Field(alias="parts")]
    """The path and chunk index of each `ShardChunk` to review."""
    guidelines: tuple[Guideline, ...]


async def find_candidates(node: Node, job: FinderJob) -> tuple[Finding, ...]:
    """Ask the model for candidates in the chunks of `job`, and resolve their locations."""
    context = await load_change_context(node.context, job.change)
    diff = "\n".join(context.get_chunk(path, number).text for path, number in job.chunk_ids)
    task = AgentTask(
        role=job.lens,
        instructions=render_prompt("review/finder"),
        shared_prefix=render_prompt(
            "review/shard", guidelines=job.guidelines, tests=context.test_locations, diff=diff
        ),
        task=render_prompt("review/lens", lens=job.lens),
        commit=job.change.head,
        base=job.change.base,
    )
    async with open_conversation(node, task, Candidates) as conversation:
        answer = await conversation.request_answer()
    node.set_note(f"candidates: {len(answer.findings)}")
    return tuple(_build_finding(context, candidate, job.lens.name) for candidate in answer.findings)


def _build_finding(context: ChangeContext, candidate: Candidate, lens_name: str) -> Finding:
    path = context.resolve_path(candidate.path, candidate.quote)
    path = path or context.find_quoted_file(candidate.quote)
    if path:
        anchor, quote = _locate_candidate(context, path, candidate)
        evidence = Evidence(level="unverified")
    else:
        anchor, quote = QuoteAnchor("head", 1, 1), candidate.quote
        evidence = Evidence(level="no-such-file", reason="Neither base nor head has this file.")
    return Finding(
        lenses=(lens_name,),
        path=path or mask_secrets(candidate.path),
        start_line=anchor.start,
        end_line=anchor.end,
        side=anchor.side,
        severity=candidate.severity,
        # The title is stored unescaped and with no ellipsis. Each report format escapes it.
        title=mask_secrets(" ".join(candidate.title.split()))[:MAX_TITLE_CHARS],
        claim=make_excerpt(candidate.claim, MAX_TEXT_CHARS),
        quote=make_excerpt(quote, MAX_TEXT_CHARS),
        evidence=evidence,
    )


def _locate_candidate(
    context: ChangeContext, path: str, candidate: Candidate
) -> tuple[QuoteAnchor, str]:
    """Return the lines of `path` that `candidate` quotes, and their exact text.

    If the quote is not in the file, return the first changed line and the quote as submitted. A
    misquoted candidate may still be correct, so it is sent to a verifier.
    """
    head, base = context.get_source(path, "head"), context.get_source(path, "base")
    line_hint = (
        candidate.line
        or parse_line_number(candidate.path)
        or _find_quote_in_mentioned_function(head, candidate)
    )
    if anchor := locate_quote(candidate.quote, head, base, line_hint):
        return anchor, context.get_source(path, anchor.side).get_text(anchor.start, anchor.end)
    first_changed_line = min(head.changed_lines, default=1)
    return QuoteAnchor("head", first_changed_line, first_changed_line), candidate.quote


def _find_quote_in_mentioned_function(head: SourceFile, candidate: Candidate) -> int | None:
    """Return the first line at which the quote occurs in a function that `candidate` mentions."""
    starts = [span[0] for span in head.find_spans(candidate.quote)[:MAX_OCCURRENCES]]
    start_by_function = {
        (head.find_scope(start) or "").rpartition(" ")[2]: start for start in reversed(starts)
    }
    words = re.findall(r"\w+", f"{candidate.title} {candidate.claim}")
    return next((start_by_function[word] for word in words if word in start_by_function), None)
