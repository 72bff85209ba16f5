"""Create the branch that contains a run's result."""

import asyncio
import re
from itertools import count

from filelock import AsyncFileLock

from reviewgraph.engine.node import Node
from reviewgraph.engine.steps import register_client_step
from reviewgraph.errors import UsageError
from reviewgraph.git.repository import Repository
from reviewgraph.records import Commit, Record
from reviewgraph.workspace.workspace import open_workspace


class BranchRequest(Record):
    """A request to create a branch with `commits` on top of `base`."""

    name: str
    base: Commit
    commits: tuple[tuple[Commit, str], ...]
    """For each new commit, the commit whose tree it has, and its message."""


def derive_branch_name(title: str) -> str:
    """Return the default branch name for a run with `title`."""
    words = re.findall("[a-z0-9]+", title.lower())
    return f"reviewgraph/{'-'.join(words[:5])[:40].strip('-') or 'result'}"


@register_client_step
async def make_branch(node: Node, request: BranchRequest) -> str:
    """Create the branch in the user's repository, and return its name."""
    repository = (await node.context.get_resource(open_workspace)).repository
    # If the run was killed right after it created the branch, reuse that branch.
    name = node.load_checkpoint("name")
    tip = isinstance(name, str) and repository.find_commit(f"refs/heads/{name}")
    if not tip or repository.get_tree_id(tip) != repository.get_tree_id(request.commits[-1][0]):
        # The lock prevents a concurrent run from choosing the same name.
        async with AsyncFileLock(repository.state_dir / "branch.lock", run_in_executor=False):
            name = find_unused_branch_name(repository, request.name)
            node.save_checkpoint("name", name)
            await asyncio.to_thread(repository.create_branch, name, request.base, request.commits)
    node.set_note(str(name))
    return str(name)


def find_unused_branch_name(repository: Repository, requested_name: str) -> str:
    """Return `requested_name`, with a numeric suffix if that branch was created during the run."""
    # No suffix helps if a prefix of the name is itself a branch, so the slashes are replaced last.
    alternatives = (
        f"{requested_name.replace('/', '-') if number > 99 else requested_name}-{number}"
        for number in count(2)
    )
    name = requested_name
    while True:
        try:
            repository.check_new_branch(name)
        except UsageError:
            if repository.git.try_command("check-ref-format", "--branch", name) != name:
                raise
            name = next(alternatives)
        else:
            return name
