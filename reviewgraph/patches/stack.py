"""Apply patches on top of each other, without a checkout."""

import asyncio
from collections.abc import Sequence

from reviewgraph.engine.node import Node
from reviewgraph.engine.records import StepName
from reviewgraph.engine.steps import execute_step
from reviewgraph.patches.records import Patch
from reviewgraph.records import Commit, Record
from reviewgraph.workspace.workspace import open_workspace

CONFLICT_CAUSE = "conflicts with another module's change"


class RebaseRequest(Record):
    """Patches to apply, in order, to the commit `onto`."""

    onto: Commit
    patches: tuple[Patch, ...]


async def stack_patches(
    name: StepName, onto: Commit, patches: Sequence[Patch]
) -> list[Commit | None]:
    """Return the commit after each patch, or None for a patch that conflicts. Pipeline code."""
    if [patch.base for patch in patches] == [onto, *(patch.head for patch in patches)][:-1]:
        return [patch.head for patch in patches]
    return await execute_step(
        name, rebase_patches, RebaseRequest(onto=onto, patches=tuple(patches))
    )


async def apply_patches(name: StepName, onto: Commit, patches: Sequence[Patch]) -> Commit:
    """Return `onto` with all `patches` applied that do not conflict. Pipeline code."""
    return next(filter(None, reversed(await stack_patches(name, onto, patches))), onto)


async def rebase_patches(node: Node, request: RebaseRequest) -> list[Commit | None]:
    """Merge each patch into the result of the previous ones, skipping those that conflict."""
    repository = (await node.context.get_resource(open_workspace)).repository
    commits, tip = [], request.onto
    for patch in request.patches:
        commit: Commit | None = patch.head
        if patch.base != tip:
            commit = await asyncio.to_thread(repository.apply_change, tip, patch.base, patch.head)
        commits.append(commit)
        tip = commit or tip
    return commits
