"""An agent's role: the model, tools and limits of a lens, verifier, editor, gate or flow agent."""

from typing import Literal

from pydantic import PositiveFloat, PositiveInt

from reviewgraph.user_files import UserRecord

type ToolName = Literal["read", "search", "run", "edit", "write"]


class AgentLimits(UserRecord):
    """The maximum turns, time and tokens of one conversation."""

    turns: PositiveInt = 20
    seconds: PositiveFloat = 3600
    tokens: PositiveInt | None = None


class Role(UserRecord):
    """An agent's configuration, written as Markdown: front matter, followed by the `body`."""

    name: str
    description: str = ""
    tools: tuple[ToolName, ...] = ("read", "search")
    model: str | None = None
    """By default, the run's model."""
    limits: AgentLimits = AgentLimits()
    body: str = ""
