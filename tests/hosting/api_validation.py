"""Validate requests and responses against GitHub's published schemas and review rules."""

import json
import re
from functools import cache
from pathlib import Path

import graphql
from jsonschema import Draft4Validator

SCHEMA_DIRECTORY = Path(__file__).with_name("schemas")
REST_SPEC = json.loads((SCHEMA_DIRECTORY / "rest.json").read_text())
EMPTY_VALUES = frozendict(string="", integer=0, boolean=False, object={})


class ErrorResponse(Exception):
    """Makes the local GitHub respond with `status` and GitHub's error body."""

    def __init__(self, status, message, *errors, headers=None):
        self.status, self.headers = status, headers or {}
        self.body = {"message": message, "documentation_url": "", "errors": list(errors)}


class UnprocessableResponse(ErrorResponse):
    """A 422 response that lists `errors`."""

    def __init__(self, *errors):
        super().__init__(422, "Unprocessable Entity", *errors)


def find_operation(method, path):
    """Return the REST operation for `method` and `path`, and the path parameters."""
    for template, operation in REST_SPEC["operations"].items():
        pattern = re.sub(r"{(\w+)}", r"(?P<\1>[^/]+)", template)
        if match := re.fullmatch(pattern, f"{method} {path}"):
            return operation, match.groupdict()
    raise AssertionError(f"no such operation: {method} {path}")


def validate_value(schema, value):
    Draft4Validator({"allOf": [schema], "components": REST_SPEC["components"]}).validate(value)


def validate_request(operation, query, body):
    assert set(query) <= set(operation["query"]), f"unknown query parameters: {query}"
    if schema := operation["request"]:
        validate_value(schema, body)
        assert set(body) <= set(schema["properties"]), f"unknown fields: {set(body)}"


def fill_required_fields(schema, value=None):
    """Return `value` with a placeholder for every missing field that `schema` requires."""
    if "$ref" in schema:
        schema_name = schema["$ref"].split("/")[-1]
        return fill_required_fields(REST_SPEC["components"]["schemas"][schema_name], value)
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return fill_required_fields(options[0] if value is None else options[-1], value)
    if schema.get("type") == "array":
        return [fill_required_fields(schema["items"], item) for item in value or ()]
    if "properties" in schema:
        value = value or {}
        return {
            name: fill_required_fields(schema["properties"][name], value.get(name))
            for name in (*value, *schema.get("required", ()))
        }
    if value is None:
        return schema.get("enum", [EMPTY_VALUES.get(schema.get("type"))])[0]
    return value


@cache
def load_graphql_schema():
    return graphql.build_schema((SCHEMA_DIRECTORY / "github.graphql").read_text())


def validate_anchor(comment, patches):
    """Raise a 422 response unless all lines of `comment` are in one hunk of `patches`."""
    if comment["path"] not in patches:
        raise UnprocessableResponse("Path could not be resolved")
    assert "position" not in comment, "position is deprecated"
    endpoints = [(comment["side"], comment["line"])]
    if "start_line" in comment:
        if comment["start_line"] >= comment["line"]:
            raise UnprocessableResponse("Start line must precede the end line.")
        endpoints.append((comment["start_side"], comment["start_line"]))
    for header in re.findall(r"(?m)^@@ -(\d+),?(\d*) \+(\d+),?(\d*) @@", patches[comment["path"]]):
        old_start, old_count, new_start, new_count = (int(part or 1) for part in header)
        hunk_lines = {
            "LEFT": range(old_start, old_start + old_count),
            "RIGHT": range(new_start, new_start + new_count),
        }
        if all(line in hunk_lines[side] for side, line in endpoints):
            return
    raise UnprocessableResponse("Line could not be resolved")
