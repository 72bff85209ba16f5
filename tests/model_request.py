"""The API-independent view of a request that tests/model_server.py passes to a script."""

import time
from dataclasses import dataclass, field
from functools import cached_property

ROLES = {"findings": "finder", "repro": "verifier"}
"""A request's role, by a field of its submit schema. Other requests have the role "other"."""


def _extract_text(content):
    return (
        content if isinstance(content, str) else "\n\n".join(part["text"] for part in content or ())
    )


@dataclass
class Request:
    """One HTTP request that the server received."""

    api: str
    """`responses` or `chat`."""
    body: dict = field(repr=False)
    headers: dict = field(repr=False)
    size: int
    started: float = field(default_factory=time.monotonic)
    ended: float | None = None

    @property
    def model(self):
        return self.body["model"]

    @property
    def items(self):
        return self.body["input" if self.api == "responses" else "messages"]

    @cached_property
    def tools(self):
        """Each tool's JSON Schema, by name."""
        tools = (tool.get("function", tool) for tool in self.body.get("tools", ()))
        return {tool["name"]: tool["parameters"] for tool in tools}

    @property
    def fields(self):
        """The names of submit's arguments."""
        return tuple(self.tools.get("submit", {}).get("properties", ()))

    @property
    def role(self):
        return next((role for name, role in ROLES.items() if name in self.fields), "other")

    @cached_property
    def messages(self):
        """(role, text) pairs, for either API. A tool call's text is its name and arguments."""
        pairs = []
        for item in self.items:
            if item.get("type") == "function_call_output":
                pairs.append(("tool", _extract_text(item["output"])))
            elif item.get("content"):
                pairs.append(
                    (item["role"].replace("developer", "system"), _extract_text(item["content"]))
                )
            calls = [function["function"] for function in item.get("tool_calls") or ()]
            for function in [item] if item.get("type") == "function_call" else calls:
                pairs.append(("assistant", f"{function['name']} {function['arguments']}"))
        return pairs

    @cached_property
    def text(self):
        """The text of all messages."""
        return "\n\n".join(text for _, text in self.messages)

    @property
    def task(self):
        """The first user message: the shared prefix, then the step's task."""
        return next(text for role, text in self.messages if role == "user")

    @property
    def results(self):
        return [text for role, text in self.messages if role == "tool"]

    @property
    def last_result(self):
        """The last tool's output, or the rejection reason of the last submit. Empty on turn 1."""
        return self.results[-1] if self.results else ""

    @property
    def turn(self):
        """The turn number, which is 1 for a conversation's first request."""
        if self.api == "responses":
            return 1 + sum(item.get("type") == "reasoning" for item in self.items)
        return 1 + sum(item["role"] == "assistant" for item in self.items)
