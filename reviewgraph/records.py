"""The base class of all records, and the records that every package uses."""

import hashlib
import json
from typing import Literal, Self, get_args

from pydantic import BaseModel, ConfigDict

type Severity = Literal["critical", "high", "medium", "low"]
SEVERITIES: tuple[Severity, ...] = get_args(Severity.__value__)

type Commit = str
"""A full commit id, protected from `git gc`. Steps pass code to each other only as commits."""


class Record(BaseModel):
    """An immutable value that can be serialized to JSON and loaded again."""

    model_config = ConfigDict(
        frozen=True,
        defer_build=True,
        use_attribute_docstrings=True,
        validate_by_name=True,
        serialize_by_alias=True,
    )


class Usage(Record):
    """The number, tokens and cost of model calls. `input_tokens` includes `cached_tokens`."""

    calls: int = 0
    reused_calls: int = 0
    """Replies taken from the reply cache, at no cost."""
    unpriced_calls: int = 0
    """Calls to a model with no known price, which `cost` excludes."""
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0.0
    """In US dollars."""

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: Usage) -> Self:
        return self.model_validate({name: value + getattr(other, name) for name, value in self})


class PipelineResult(Record):
    """The base class of a pipeline's result."""

    status: Literal["complete", "incomplete"] = "complete"
    """`incomplete` if a step failed or exceeded the budget, so that `resume` can retry it."""


# The docstrings of Edit and NewFile are sent to the model, and are part of the reply cache's key.
class Edit(Record):
    """Replace `old`, which stands once in the file, with `new`."""

    path: str
    old: str
    new: str


class NewFile(Record):
    path: str
    content: str


def compute_digest(*parts: object) -> str:
    """Return a stable 32-character hash of the JSON values `parts`."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]
