"""Provider-independent requests and replies."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from reviewgraph.records import Record, compute_digest

type Json = dict[str, Any]

CHARACTERS_PER_TOKEN = 4
MAX_PREAMBLE_LENGTH = 2000


class ToolCall(Record):
    id: str
    name: str
    arguments: str
    """The model's raw text, which may not be valid JSON."""


class TokenCounts(Record):
    """The tokens of one call. Both cache counts are included in `input`."""

    input: int
    output: int
    cache_read: Annotated[int, Field(alias="cached")] = 0
    cache_write: Annotated[int, Field(alias="written")] = 0


class ModelReply(Record):
    """The model's response to one request."""

    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    refusal: str = ""
    is_truncated: Annotated[bool, Field(alias="cut_off")] = False
    """Whether the reply reached the output limit, which makes its tool calls unreliable."""
    items: tuple[Json, ...] = ()
    """The reply in the API's format for later requests, with its reasoning and signatures."""
    tokens: TokenCounts | None = None

    @property
    def is_prose(self) -> bool:
        """Whether the reply is only text. A short preamble to a truncated call does not count."""
        return not self.calls and len(self.text) > (MAX_PREAMBLE_LENGTH if self.is_truncated else 0)


class Exchange(NamedTuple):
    """A reply, the results of its tool calls, and an optional user message that follows them."""

    reply: ModelReply
    results: tuple[str, ...]
    note: str = ""


@dataclass(frozen=True)
class InitialPrompt:
    """The start of a conversation. Sibling steps differ only in `task`."""

    model: str
    tools: tuple[Json, ...]
    instructions: str
    shared_prefix: str
    task: str

    @cached_property
    def prefix_key(self) -> str:
        """A digest of everything except `task`."""
        return compute_digest(self.model, self.tools, self.instructions, self.shared_prefix)

    @cached_property
    def prefix_length(self) -> int:
        """The number of characters that precede `task`."""
        return len(json.dumps(self.tools)) + len(self.instructions) + len(self.shared_prefix)

    @property
    def user_message(self) -> str:
        return "\n\n".join(filter(None, (self.shared_prefix, self.task)))


@dataclass(frozen=True)
class ModelRequest:
    """A conversation up to the model's next reply."""

    prompt: InitialPrompt
    exchanges: tuple[Exchange, ...] = ()
    requires_tool_call: bool = False
    """Whether to send `tool_choice` even through an API on which some servers reject it."""
    remaining_seconds: float = float("inf")
    """The time left of the conversation's limit."""

    def encode_exchanges(self, encode_result: Callable[[ToolCall, str], Json]) -> Iterator[Json]:
        """Yield the messages after the initial prompt, using `encode_result` for tool results."""
        for reply, results, note in self.exchanges:
            yield from reply.items
            yield from map(encode_result, reply.calls, results, strict=False)
            if note:
                yield {"role": "user", "content": note}

    @cached_property
    def texts(self) -> list[str]:
        """All text that is sent to the model, except the tool definitions."""
        texts = [self.prompt.instructions, self.prompt.shared_prefix, self.prompt.task]
        for reply, results, note in self.exchanges:
            reply_text = "" if reply.is_truncated else reply.text
            texts += [reply_text, *(call.arguments for call in reply.calls), *results, note]
        return texts

    @cached_property
    def estimated_tokens(self) -> int:
        """The input token count, estimated from UTF-8 bytes to account for non-English text."""
        size = len(json.dumps(self.prompt.tools)) + sum(len(text.encode()) for text in self.texts)
        return size // CHARACTERS_PER_TOKEN
