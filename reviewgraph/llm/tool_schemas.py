"""Build tool definitions, converting their JSON Schemas to strict mode where possible."""

from typing import Any

from reviewgraph.llm.messages import Json

MAX_STRICT_DEPTH = 10
_COMPOSITION_KEYWORDS = {"$ref", "allOf", "oneOf", "not", "if", "patternProperties", "prefixItems"}


class _UnsupportedSchemaError(Exception):
    """Strict mode cannot express the schema."""


def build_tool_definition(name: str, description: str, schema: Json) -> Json:
    """Return the definition of a tool whose arguments match `schema`."""
    try:
        parameters, is_strict = _convert_to_strict(schema, schema, 0), True
    except _UnsupportedSchemaError:
        parameters, is_strict = {"type": "object"} | schema, False
    return {"name": name, "description": description, "parameters": parameters, "strict": is_strict}


def resolve_reference(schema: Any, root: Json) -> Json:
    """Return `schema` with its `$ref` inlined from `root`, since not all servers support `$ref`."""
    if not isinstance(schema, dict):
        return {}
    target = root.get("$defs", {}).get(schema.get("$ref", "").removeprefix("#/$defs/"))
    if not target:
        return schema
    return {**target, **{key: value for key, value in schema.items() if key != "$ref"}}


def list_allowed_types(schema: Json, root: Json) -> set[str]:
    """Return the JSON types that `schema` declares, directly or through `anyOf`."""
    declared = schema.get("type", [])
    types = {declared} if isinstance(declared, str) else set(declared)
    for option in schema.get("anyOf", ()):
        types |= list_allowed_types(resolve_reference(option, root), root)
    return types


def _convert_to_strict(schema: Any, root: Json, depth: int) -> Json:
    """Return `schema` in strict mode, or raise _UnsupportedSchemaError.

    Constraints such as `minLength` are omitted because servers differ on them. The caller
    validates the arguments against the original schema.
    """
    schema = resolve_reference(schema, root)
    types = list_allowed_types(schema, root)
    if depth > MAX_STRICT_DEPTH or not types or schema.keys() & _COMPOSITION_KEYWORDS:
        raise _UnsupportedSchemaError
    strict = {key: schema[key] for key in ("type", "description", "enum") if key in schema}
    if "const" in schema:
        strict["enum"] = [schema["const"]]
    if "anyOf" in schema:
        if depth == 0 or "type" in schema:
            raise _UnsupportedSchemaError
        options = [_convert_to_strict(option, root, depth + 1) for option in schema["anyOf"]]
        return strict | {"anyOf": options}
    if "array" in types:
        strict["items"] = _convert_to_strict(schema.get("items"), root, depth + 1)
    if "object" in types:
        if "properties" not in schema or schema.get("additionalProperties"):
            raise _UnsupportedSchemaError
        properties = {}
        for name, property_schema in schema["properties"].items():
            converted = _convert_to_strict(property_schema, root, depth + 1)
            is_required = name in schema.get("required", ())
            # Strict mode requires every property, so an optional one becomes nullable.
            properties[name] = converted if is_required else _make_nullable(converted, root)
        strict |= {
            "properties": properties,
            "required": list(properties),
            "additionalProperties": False,
        }
    return strict


def _make_nullable(schema: Json, root: Json) -> Json:
    if "null" in list_allowed_types(schema, root):
        return schema
    wrapper = {"description": schema.pop("description")} if "description" in schema else {}
    return wrapper | {"anyOf": [schema, {"type": "null"}]}
