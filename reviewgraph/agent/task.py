"""The input that a step passes to the agent loop."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from reviewgraph.agent.role import Role
from reviewgraph.agent.schemas import ArgumentSchema
from reviewgraph.records import Commit


class SubtaskResult(NamedTuple):
    """The output of a delegated conversation, and the usage to charge to the parent's limits."""

    text: str
    commit: Commit
    turns: int
    tokens: int


@dataclass(frozen=True)
class ExtraTool:
    """A tool that a step adds to the built-in ones. `call` receives the parsed arguments."""

    name: str
    description: str
    arguments: ArgumentSchema
    call: Callable[[Any], Awaitable[str | SubtaskResult]]


@dataclass(frozen=True)
class AgentTask:
    """The prompts, files and tools of one conversation."""

    role: Role
    instructions: str
    """The system message."""
    task: str
    """The part of the first user message that is specific to this step."""
    commit: Commit
    base: Commit | None = None
    """The commit that `read`, `search` and `run` use for `at="base"`, if any."""
    shared_prefix: str = ""
    """The start of the first user message. Sibling steps share it, so that providers cache it."""
    writable: tuple[str, ...] | None = None
    """The exact paths or gitignore patterns that tools may change. None allows any."""
    extra_tools: tuple[ExtraTool, ...] = ()
