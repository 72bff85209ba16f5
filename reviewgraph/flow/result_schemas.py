"""The JSON Schemas of step results: user-defined ones, and the default for each kind of step."""

from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from typing import Any

lazy from jsonschema import Draft202012Validator, SchemaError
lazy from jsonschema.exceptions import best_match

from reviewgraph.flow.spec import FlowStep, StepKind
from reviewgraph.llm.messages import Json
from reviewgraph.user_files import Location

MAX_EXPANDED_SUBSCHEMAS = 10_000
_DEFAULT_RESULT_FIELDS: frozendict[StepKind, tuple[str, ...]] = frozendict(
    {
        "agent": ("summary",),
        "gate": ("items",),
        "approval": ("approved", "reason"),
        "review": ("findings", "unverified"),
        "migrate": ("modules",),
    }
)
_KEYWORDS_WITHOUT_VALIDATOR = (
    *("$schema", "$defs", "$comment", "definitions", "title", "description", "default"),
    *("examples", "then", "else", "minContains", "maxContains", "deprecated"),
)
_DESCENDING_KEYWORDS = frozenset(
    (
        *("properties", "patternProperties", "additionalProperties", "unevaluatedProperties"),
        *("propertyNames", "items", "prefixItems", "unevaluatedItems", "contains"),
    )
)
"""Their subschemas apply to a part of the value, so recursion through them terminates."""


def get_result_schema(step: FlowStep) -> Json:
    """Return the schema of the result of `step`. With `for_each`, it is an array."""
    fields = _DEFAULT_RESULT_FIELDS.get(step.kind)
    schema = step.result_schema or ({"properties": {name: {} for name in fields}} if fields else {})
    return schema if step.for_each is None else {"type": "array", "items": schema}


def find_schema_violation(schema: Json, value: object) -> str:
    """Return the reason that `value` does not match `schema`, or an empty string if it matches."""
    error = best_match(Draft202012Validator(schema).iter_errors(value))
    return f"{error.json_path}: {error.message}" if error else ""


def find_schema_errors(schema: Json) -> Iterator[tuple[Location, str]]:
    """Yield the location and the message of every error in the user-defined `schema`."""
    try:
        Draft202012Validator.check_schema(schema)
    except SchemaError as error:
        yield tuple(error.path), f"not a JSON Schema: {error.message}"
        return
    except OverflowError as error:  # From compiling a `pattern`.
        yield (), f"not a JSON Schema: {error}"
        return
    keywords = {*Draft202012Validator.VALIDATORS, *_KEYWORDS_WITHOUT_VALIDATOR} - {"$dynamicRef"}
    valid_refs = [f"#/$defs/{name}" for name in schema.get("$defs", ()) if _is_valid_ref_name(name)]
    if message := _find_expansion_error(schema):
        yield ("$defs",), message
    for location, subschema in _walk_subschemas(schema, ()):
        # JSON Schema ignores unknown keywords, so a misspelled one would check nothing.
        for key in sorted(map(str, subschema.keys() - keywords)):
            yield (*location, key), "not a JSON Schema keyword. Fields go under `properties`"
        expected_strings = [*subschema.get("properties", ())]
        if subschema.get("type") == "string":
            expected_strings += subschema.get("enum", ())
        if not all(isinstance(value, str) for value in expected_strings):
            yield location, "put quotes around numbers and around `yes`, `no`, `on` and `off`"
        if "$ref" in subschema and subschema["$ref"] not in valid_refs:
            yield (
                (*location, "$ref"),
                "must be `#/$defs/NAME`, for a NAME in this schema without / ~ or %",
            )


def _is_valid_ref_name(name: object) -> bool:
    """Return whether `name` needs no escaping in a `$ref`."""
    return isinstance(name, str) and set(name).isdisjoint("/~%")


def _find_expansion_error(schema: Json) -> str:
    """Return an error if `$ref` expansion is cyclic or over `MAX_EXPANDED_SUBSCHEMAS`, else ""."""
    refs_by_definition = {
        f"#/$defs/{name}": [
            subschema["$ref"]
            for location, subschema in _walk_subschemas(definition, ())
            if "$ref" in subschema and _DESCENDING_KEYWORDS.isdisjoint(location)
        ]
        for name, definition in schema.get("$defs", {}).items()
    }
    sizes: dict[str, int] = {}
    try:
        for name in TopologicalSorter(refs_by_definition).static_order():
            sizes[name] = 1 + sum(sizes[ref] for ref in refs_by_definition.get(name, ()))
    except CycleError as error:
        return f"`{error.args[1][0]}` refers to itself, outside `properties` and `items`"
    if max(sizes.values(), default=0) > MAX_EXPANDED_SUBSCHEMAS:
        return f"its references expand to over {MAX_EXPANDED_SUBSCHEMAS:,} schemas"
    return ""


def _walk_subschemas(schema: Any, location: Location) -> Iterator[tuple[Location, Json]]:
    """Yield `schema`, which is at `location`, and every schema nested in it, with locations."""
    if not isinstance(schema, dict):
        return
    yield location, schema
    for key, value in schema.items():
        if key in ("properties", "patternProperties", "dependentSchemas", "$defs"):
            for name, subschema in value.items():
                yield from _walk_subschemas(subschema, (*location, key, name))
        elif key in ("anyOf", "oneOf", "allOf", "prefixItems"):
            for index, subschema in enumerate(value):
                yield from _walk_subschemas(subschema, (*location, key, index))
        elif key not in ("const", "default", "dependentRequired", "definitions"):
            yield from _walk_subschemas(value, (*location, key))
