"""The only functions that pipeline code may call. A pipeline does no I/O and reads no clock.

A step function is `async def name(node: Node, value: In) -> Out` and a pipeline is
`async def name(value: In) -> Out`. Both are defined at module level, and `In` and `Out` must be
serializable as JSON.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from contextvars import ContextVar
from typing import Protocol

from reviewgraph.engine import serialization
from reviewgraph.engine.records import ApprovalRequest, Decision, StepName
from reviewgraph.errors import ReviewgraphError
from reviewgraph.records import PipelineResult
lazy from reviewgraph.engine.node import Node

type StepFunction[In, Out] = Callable[[Node, In], Awaitable[Out]]
type Pipeline[In, Out] = Callable[[In], Awaitable[Out]]


class StepFailedError(ReviewgraphError):
    """A step failed. The pipeline may continue without it, and `resume` retries it."""


class ApprovalPendingError(Exception):
    """An approval has no decision yet, so the run is suspended with a partial result."""

    def __init__(self, partial_result: PipelineResult | None) -> None:
        self.partial_result = partial_result


class Engine(Protocol):
    """Executes a pipeline's steps, in this process or on a Temporal cluster."""

    async def execute_step[In, Out](
        self, key: str, name: StepName, function: StepFunction[In, Out], value: In
    ) -> Out: ...

    async def execute_child_pipeline[In, Out](
        self, name: StepName, pipeline: Pipeline[In, Out], value: In
    ) -> Out: ...

    async def wait_for_approval(
        self, request: ApprovalRequest, partial_result: PipelineResult | None
    ) -> Decision: ...


CURRENT_ENGINE: ContextVar[Engine] = ContextVar("engine")
CLIENT_STEPS: set[object] = set()


async def execute_step[In, Out](name: StepName, function: StepFunction[In, Out], value: In) -> Out:
    """Run `function` as a step, or return its stored result.

    The step is identified by `name` and `value`, so the order in which steps finish is irrelevant.
    """
    key = serialization.compute_step_key(name, function, value)
    return await CURRENT_ENGINE.get().execute_step(key, name, function, value)


def register_client_step[In](function: StepFunction[In, str]) -> StepFunction[In, str]:
    """Register `function` as a step that must run in the user's clone.

    On a cluster it runs only when that clone collects the run. The pipeline receives a placeholder
    in the meantime, so it may use the returned text only as part of its result.
    """
    CLIENT_STEPS.add(function)
    return function


async def execute_child_pipeline[In, Out](
    name: StepName, pipeline: Pipeline[In, Out], value: In
) -> Out:
    """Run `pipeline` as one branch of a large fan-out. On a cluster it is a child workflow."""
    return await CURRENT_ENGINE.get().execute_child_pipeline(name, pipeline, value)


async def wait_for_approval(
    request: ApprovalRequest, partial_result: PipelineResult | None = None
) -> Decision:
    """Return the user's decision on `request`. The user is prompted once for each request name.

    Until there is a decision, reports show `partial_result`.
    """
    return await CURRENT_ENGINE.get().wait_for_approval(request, partial_result)


async def gather_branches[Out](branches: Iterable[Awaitable[Out]]) -> list[Out]:
    """Run `branches` concurrently, and return their results in the same order.

    ApprovalPendingError and StepFailedError are raised only after the other branches have finished,
    so that no paid work is discarded. Any other exception cancels all branches.
    """
    tasks = [asyncio.ensure_future(branch) for branch in branches]

    async def wait_for_branch(task: asyncio.Future[Out]) -> None:
        with suppress(ApprovalPendingError, StepFailedError):
            await task

    try:
        await asyncio.gather(*map(wait_for_branch, tasks))
    except BaseException:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        raise
    return [task.result() for task in tasks]
