"""Parse and validate tool arguments, repairing unambiguous mistakes."""

from contextlib import suppress
from functools import cache
from typing import Any

from pydantic import ValidationError
from pydantic_core import from_json
lazy from jsonschema import Draft202012Validator

from reviewgraph.errors import ReviewgraphError
from reviewgraph.llm.messages import Json
from reviewgraph.llm.tool_schemas import list_allowed_types, resolve_reference
from reviewgraph.records import Record

type ArgumentSchema = type[Record] | Json
"""A record class or a JSON Schema."""

MAX_REPORTED_ERRORS = 8


class ToolCallError(ReviewgraphError):
    """A tool call cannot be executed. The model receives the message, and the loop continues."""


def get_json_schema(schema: ArgumentSchema) -> Json:
    return schema if isinstance(schema, dict) else _build_record_schema(schema)


def parse_arguments(schema: ArgumentSchema, arguments: str) -> Any:
    """Return `arguments` as a record or, if `schema` is a JSON Schema, as a plain value."""
    json_schema = get_json_schema(schema)
    try:
        value = _repair_value(from_json(arguments, allow_inf_nan=False), json_schema, json_schema)
    except ValueError as error:
        raise ToolCallError(f"The arguments are not valid JSON: {error}.") from None
    if isinstance(schema, dict):
        violations = Draft202012Validator(schema).iter_errors(value)
        errors = [(tuple(violation.path), violation.message) for violation in violations]
    else:
        try:
            return schema.model_validate(value)
        except ValidationError as error:
            errors = [(detail["loc"], detail["msg"]) for detail in error.errors()]
    if errors:
        lines = (
            f"- {'.'.join(map(str, location)) or 'arguments'}: {message}"
            for location, message in errors[:MAX_REPORTED_ERRORS]
        )
        raise ToolCallError("\n".join(["The arguments are not valid:", *lines]))
    return value


@cache
def _build_record_schema(record_type: type[Record]) -> Json:
    return record_type.model_json_schema()


def _repair_value(value: Any, schema: Any, root: Json) -> Any:
    """Fix JSON encoded as a string, enum values in the wrong case, and missing or extra nulls."""
    schema = resolve_reference(schema, root)
    options = [option for option in schema.get("anyOf", ()) if option != {"type": "null"}]
    if len(options) == 1 and value is not None:
        return _repair_value(value, options[0], root)
    types = list_allowed_types(schema, root)
    if isinstance(value, str) and types and "string" not in types:
        with suppress(ValueError):
            value = from_json(value)
    if isinstance(value, str):
        choices = schema.get("enum", ())
        matches = (choice for choice in choices if str(choice).lower() == value.strip().lower())
        return value if value in choices else next(matches, value)
    if isinstance(value, list):
        return [_repair_value(item, schema.get("items"), root) for item in value]
    if not isinstance(value, dict) or "properties" not in schema:
        return value
    repaired = {} if schema.get("additionalProperties") is False else dict(value)
    for name, property_schema in schema["properties"].items():
        if value.get(name) is not None:
            repaired[name] = _repair_value(value[name], property_schema, root)
            continue
        is_nullable = "null" in list_allowed_types(resolve_reference(property_schema, root), root)
        if is_nullable and (name in schema.get("required", ()) or name in value):
            repaired[name] = None
        else:
            repaired.pop(name, None)
    return repaired
