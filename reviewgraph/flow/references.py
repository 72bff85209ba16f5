"""Find a flow's references to inputs and results, and check that their targets will exist."""

import difflib
from collections.abc import Iterable, Iterator
from typing import Any

from reviewgraph.flow.expressions import ExpressionError, Reference, parse_references
from reviewgraph.flow.graph import StepGraph
from reviewgraph.flow.result_schemas import get_result_schema
from reviewgraph.flow.shell import parse_placeholders
from reviewgraph.flow.spec import Flow, FlowStep
from reviewgraph.user_files import Location

MIGRATION_LIST_KEYS = ("paths", "exclude", "checklist")
MIGRATION_TEMPLATE_KEYS = ("task", "instructions", "notes", *MIGRATION_LIST_KEYS)
_STEP_TEMPLATE_KEYS = ("instructions", "notes", "when", "for_each", "command", "approval", "writes")
_GATE_TEMPLATE_KEYS = ("instructions", "notes", "checklist")


def find_referenced_steps(step: FlowStep) -> set[str | int]:
    """Return the steps that the templates of `step` refer to, ignoring its `when` condition."""
    return {
        reference[1]
        for location, template in _list_templates(step)
        if location != ("when",)
        for reference in _find_references(location, template)
        if reference[0] == "steps" and reference[1:]
    }


def uses_round_variable(step: FlowStep) -> bool:
    return any(
        ("round",) in _find_references(location, template)
        for location, template in _list_templates(step)
    )


def find_reference_errors(flow: Flow, graph: StepGraph) -> Iterator[tuple[Location, str]]:
    """Yield the location and the message of every template that is invalid or cannot resolve."""
    inputs_schema = _build_object_schema(dict.fromkeys(flow.inputs, True))
    input_only_templates: dict[Location, str | None] = {
        ("instructions",): flow.instructions,
        ("notes",): flow.notes,
    }
    for name, step in flow.steps.items():
        if spec := step.gate or step.review:
            input_only_templates["steps", name, step.kind, "base"] = spec.base
        ancestor_schemas = {
            ancestor: _build_object_schema(
                {"status": True, "reason": True, "result": get_result_schema(flow.steps[ancestor])}
            )
            for ancestor in graph.list_ancestors(name)
        }
        variables = {
            "inputs": inputs_schema,
            "steps": _build_object_schema(ancestor_schemas),
            "round": True,
            "feedback": True,
        }
        for location, template in _list_templates(step):
            has_item = step.for_each is not None and location[0] not in ("when", "for_each")
            available = variables | {"item": True} if has_item else variables
            if message := _find_template_error(flow, location, template, available):
                yield ("steps", name, *location), message
    for location, text in input_only_templates.items():
        if message := _find_template_error(flow, location, text or "", {"inputs": inputs_schema}):
            yield location, message


def suggest_name(unknown_name: object, valid_names: Iterable[str]) -> str:
    """Return a sentence that suggests the closest of `valid_names`, or lists them."""
    names = list(valid_names)
    if matches := difflib.get_close_matches(str(unknown_name).lower(), names, n=1):
        return f"Did you mean `{matches[0]}`?"
    return f"Choose from: {', '.join(names[:20])}." if names else "There are none."


def _list_templates(step: FlowStep) -> Iterator[tuple[Location, str]]:
    """Yield the location and the text of every value in `step` that can contain references."""
    sections = (
        (step, (), _STEP_TEMPLATE_KEYS),
        (step.gate, ("gate",), _GATE_TEMPLATE_KEYS),
        (step.migrate, ("migrate",), MIGRATION_TEMPLATE_KEYS),
    )
    for section, location, keys in sections:
        for key in keys:
            value = getattr(section, key, None)
            if value and isinstance(value, str):
                yield (*location, key), value
            elif isinstance(value, list | tuple):
                for index, item in enumerate(value):
                    if isinstance(item, str):
                        yield (*location, key, index), item


def _find_references(location: Location, template: str) -> list[Reference]:
    """Return the references in `template`, parsed with the syntax of the key at `location`."""
    if location == ("command",):
        expressions = [placeholder.expression for placeholder in parse_placeholders(template)]
    elif location in (("when",), ("for_each",)):
        expressions = [template]
    else:
        return parse_references(template)
    return [
        reference
        for expression in expressions
        for reference in parse_references(expression, is_expression=True)
    ]


def _build_object_schema(properties: dict[str, Any]) -> dict[str, Any]:
    return {"properties": properties}


def _find_template_error(
    flow: Flow, location: Location, template: str, variable_schemas: dict[str, Any]
) -> str:
    """Return the first error in `template`, or an empty string."""
    try:
        references = _find_references(location, template)
    except ExpressionError as error:
        return str(error)
    scope_schema = _build_object_schema(variable_schemas)
    messages = (_find_lookup_error(flow, reference, scope_schema) for reference in references)
    return next(filter(None, messages), "")


def _find_lookup_error(flow: Flow, reference: Reference, schema: Any) -> str:
    """Return the reason that a value of `schema` cannot contain `reference`, or an empty string."""
    for depth, key in enumerate(reference):
        path = ".".join(map(str, reference[: depth + 1]))
        if not isinstance(schema, dict):
            break
        if schema.get("type") == "array":
            if isinstance(key, str):
                return f"there is no `{path}`: it is a list. Use `| map(attribute='{key}')`."
            schema = schema.get("items")
        elif key in schema.get("properties", ()):
            schema = schema["properties"][key]
        elif "properties" not in schema or schema.get("additionalProperties"):
            break
        elif hyphenated := [name for name in schema["properties"] if name.startswith(f"{key}-")]:
            return f"`-` means minus here. Write `{path.rpartition('.')[0]}['{hyphenated[0]}']`."
        elif path == f"steps.{key}" and key in flow.steps:
            return f"`{key}` does not come before this step. Add it to `needs`."
        elif path == "item":
            return "`item` is defined only in a step with `for_each`, and not in its `when`."
        else:
            return f"there is no `{path}`. {suggest_name(key, schema['properties'])}"
    return ""
