"""Convert the inputs and results of steps and pipelines to and from JSON."""

from collections.abc import Callable
from functools import cache
from typing import Any, Literal, get_type_hints

from pydantic import TypeAdapter

from reviewgraph.engine.records import StepName
from reviewgraph.records import compute_digest


def compute_step_key(name: StepName, function: Callable[..., object], value: object) -> str:
    """Return the journal key of a step: a digest of `name` and of its input `value` as JSON."""
    return compute_digest(name, get_type_adapter(function, "input").dump_python(value, mode="json"))


@cache
def get_type_adapter(
    function: Callable[..., object], side: Literal["input", "return"]
) -> TypeAdapter[Any]:
    """Return the adapter for the type of `function`'s last parameter or of its return value."""
    *_, input_type, return_type = get_type_hints(function).values()
    return TypeAdapter(input_type if side == "input" else return_type)
