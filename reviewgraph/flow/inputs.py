"""Parse a flow's inputs from `--input NAME=VALUE` options."""

from collections.abc import Sequence

from pydantic import FiniteFloat, JsonValue, TypeAdapter, ValidationError

from reviewgraph.errors import UsageError
from reviewgraph.flow.references import suggest_name
from reviewgraph.flow.result import MAX_RESULT_CHARS
from reviewgraph.flow.spec import Flow, InputSpec
from reviewgraph.text.masking import replace_invalid_utf8


def read_inputs(flow: Flow, pairs: Sequence[str], will_run: bool) -> dict[str, JsonValue]:
    """Return the value of every input of `flow`, from the `NAME=VALUE` `pairs` or its default.

    A missing required input is an error only if `will_run` is true, so a dry run needs none.
    """
    provided: dict[str, list[str]] = {}
    for pair in map(replace_invalid_utf8, pairs):
        name, separator, text = pair.partition("=")
        if not separator:
            raise UsageError(f"--input takes NAME=VALUE, and {pair[:60]!r} has no `=`.")
        if name not in flow.inputs:
            suggestion = suggest_name(name, flow.inputs)
            raise UsageError(f"The flow has no input called {name!r}. {suggestion}")
        if len(text) > MAX_RESULT_CHARS:
            raise UsageError(
                f"--input {name} is over the limit of {MAX_RESULT_CHARS:,} characters."
            )
        provided.setdefault(name, []).append(text)
    missing_options = [
        f"  --input {name}=...  {spec.description}".rstrip()
        for name, spec in flow.inputs.items()
        if name not in provided and spec.default is None
    ]
    if missing_options and will_run:
        raise UsageError("\n".join(["The flow needs:", *missing_options]))
    return {
        name: _parse_value(name, spec, provided[name]) if name in provided else spec.default
        for name, spec in flow.inputs.items()
    }


def _parse_value(name: str, spec: InputSpec, texts: list[str]) -> JsonValue:
    """Convert `texts`, one per occurrence of `--input name=...`, to the type in `spec`."""
    value_type = spec.value_type
    if value_type != "list" and len(texts) > 1:
        raise UsageError(f"--input {name} is repeated, but its type is {value_type}, not list.")
    try:
        if value_type == "list" and len(texts) == 1 and texts[0].startswith("["):
            return TypeAdapter(list[JsonValue]).validate_json(texts[0])
        if value_type == "boolean":
            return TypeAdapter(bool).validate_python(texts[0])
        if value_type == "number":
            return TypeAdapter[float](int | FiniteFloat).validate_python(texts[0])
    except ValidationError:
        expected = {"list": "a JSON list", "boolean": "true or false"}.get(value_type, "a number")
        raise UsageError(f"--input {name} must be {expected}, not {texts[0][:60]!r}.") from None
    return list(texts) if value_type == "list" else texts[0]
