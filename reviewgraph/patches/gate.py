"""The gate: model reviewers, each in a new context, evaluate a diff against a checklist."""

import asyncio
from typing import Annotated

from pydantic import Field

from reviewgraph.agent.loop import open_conversation
from reviewgraph.agent.role import Role
from reviewgraph.agent.task import AgentTask
from reviewgraph.engine.node import Node
from reviewgraph.engine.records import StepName
from reviewgraph.engine.steps import execute_step, gather_branches
from reviewgraph.llm.errors import NoAnswerError
from reviewgraph.patches import answers
from reviewgraph.patches.records import CheckFailure
from reviewgraph.records import Commit, Record
from reviewgraph.text.masking import replace_invalid_utf8, truncate_middle
from reviewgraph.text.templates import render_prompt
from reviewgraph.workspace.workspace import open_workspace

MAX_PART_CHARACTERS = 120_000
MAX_EVIDENCE_CHARACTERS = 800
MAX_ANSWER_REJECTIONS = 2


class GateRequest(Record):
    """A request to evaluate the diff `base..head` against `checklist`."""

    base: Commit
    head: Commit
    checklist: tuple[str, ...]
    instructions: str = ""
    notes: str = ""
    subject: str = ""
    """Context that the diff does not provide. It never includes the editor's reasoning."""
    paths: tuple[str, ...] = ()
    """If not empty, the gate requires the task to be complete only in these files."""
    examples: tuple[str, ...] = ()
    codemods: tuple[str, ...] = ()
    may_remove: tuple[str, ...] = ()
    reviewers: int = 1
    role: Role = Role(name="gate")


class ReviewerInput(Record):
    """The input of one reviewer's step."""

    gate: GateRequest
    reviewer_index: Annotated[int, Field(alias="number")]


class Vote(Record):
    """One reviewer's decision on the checklist item `number`."""

    number: int
    evidence: str
    passed: bool


class ReviewerResult(Record):
    """The result of one reviewer's step."""

    votes: Annotated[tuple[Vote, ...], Field(alias="items")]
    """One vote for each checklist item, in order."""


class ItemResult(Record):
    """The combined decision of all reviewers on one checklist item."""

    item: str
    passed: bool
    """Whether all reviewers passed the item."""
    unclear: bool
    """Whether the reviewers disagree."""
    evidence: tuple[str, ...]
    """The evidence of each reviewer."""


class GateResult(Record):
    """The reviewers' decisions on all checklist items."""

    items: tuple[ItemResult, ...]

    @property
    def failed_items(self) -> tuple[ItemResult, ...]:
        """The results of the items that did not pass."""
        return tuple(result for result in self.items if not result.passed)

    @property
    def failure(self) -> CheckFailure | None:
        """The failure that lists all failed items, or None if the gate passed."""
        if not self.failed_items:
            return None
        # Prefer an item that all reviewers failed as the cause.
        first = min(self.failed_items, key=lambda result: result.unclear)
        kind = "unclear rule, the reviewers disagree" if first.unclear else "the gate refused"
        detail = "\n".join(
            "\n  ".join([result.item, *result.evidence]) for result in self.failed_items
        )
        return CheckFailure(cause=f"{kind}: {first.item}", detail=detail)


async def run_gate(name: StepName, request: GateRequest) -> GateResult:
    """Run independent reviewers. An item passes only if all of them pass it. Pipeline code."""
    reviews = await gather_branches(
        execute_step(name, run_reviewer, ReviewerInput(gate=request, reviewer_index=index))
        for index in range(request.reviewers)
    )
    results = []
    for item, *votes in zip(request.checklist, *(review.votes for review in reviews), strict=True):
        decisions = {vote.passed for vote in votes}
        evidence = tuple(
            f"{'passed' if vote.passed else 'failed'}: {vote.evidence}" for vote in votes
        )
        results.append(
            ItemResult(
                item=item, passed=all(decisions), unclear=len(decisions) > 1, evidence=evidence
            )
        )
    return GateResult(items=tuple(results))


async def run_reviewer(node: Node, reviewer: ReviewerInput) -> ReviewerResult:
    """Review each part of the diff. An item fails if it fails for any part."""
    repository = (await node.context.get_resource(open_workspace)).repository
    diff = await asyncio.to_thread(repository.format_patch, reviewer.gate.base, reviewer.gate.head)
    parts = _split_diff(replace_invalid_utf8(diff))
    items_by_part = await gather_branches(
        _review_part(node, reviewer, parts, index) for index in range(len(parts))
    )
    votes = []
    for items in zip(*items_by_part, strict=True):
        worst = min(items, key=lambda item: item.passed)
        evidence = truncate_middle(worst.evidence, MAX_EVIDENCE_CHARACTERS)
        votes.append(Vote(number=worst.number, evidence=evidence, passed=worst.passed))
    node.set_note(f"{sum(vote.passed for vote in votes)} of {len(votes)} items pass")
    return ReviewerResult(votes=tuple(votes))


async def _review_part(
    node: Node, reviewer: ReviewerInput, parts: list[str], index: int
) -> list[answers.Item]:
    """Return the model's answer to each checklist item for `parts[index]`."""
    request, role = reviewer.gate, reviewer.gate.role
    task = AgentTask(
        role=role.model_copy(
            update={"model": role.model or node.settings.effective_verifier_model}
        ),
        # The reviewers get different prompts, because equal requests would share a cached reply.
        instructions=render_prompt(
            "patches/gate", second=reviewer.reviewer_index > 0, body=role.body
        ),
        shared_prefix=render_prompt("patches/checklist", gate=request),
        task=render_prompt("patches/diff", gate=request, parts=parts, index=index),
        commit=request.head,
        base=request.base,
    )
    expected_numbers = list(range(1, len(request.checklist) + 1))
    async with open_conversation(
        node, task, answers.Answer, name=f"part {index + 1}"
    ) as conversation:
        answer = await conversation.request_answer()
        for remaining_rejections in reversed(range(MAX_ANSWER_REJECTIONS + 1)):
            items = sorted(answer.items, key=lambda item: item.number)
            is_complete = [item.number for item in items] == expected_numbers
            if is_complete and all(item.evidence.strip() for item in items):
                return items
            if remaining_rejections:
                answer = await conversation.reject_answer(
                    f"Answer each of the items 1 to {len(expected_numbers)} once, with evidence."
                )
        raise NoAnswerError("The gate's reviewer did not answer every item with evidence.")


def _split_diff(diff: str) -> list[str]:
    """Split `diff` at file, hunk or line boundaries into parts of up to `MAX_PART_CHARACTERS`."""
    parts, start = [], 0
    while len(diff) - start > MAX_PART_CHARACTERS:
        limit = start + MAX_PART_CHARACTERS
        boundaries = (
            diff.rfind(separator, start, limit) + 1
            for separator in ("\ndiff --git ", "\n@@ ", "\n")
        )
        middle = start + MAX_PART_CHARACTERS // 2
        end = next((boundary for boundary in boundaries if boundary > middle), limit)
        parts.append(diff[start:end])
        start = end
    return [*parts, diff[start:]]
