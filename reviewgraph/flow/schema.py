"""Generate flow.schema.json, which editors use. Run `python -m reviewgraph.flow.schema`."""

import json
from pathlib import Path

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from reviewgraph.flow.spec import MAX_STEPS, STEP_KINDS, Flow

SCHEMA_PATH = Path(__file__).with_name("flow.schema.json")


class _FlowSchemaGenerator(GenerateJsonSchema):
    def tuple_schema(self, schema: core_schema.TupleSchema) -> JsonSchemaValue:
        """Accept a single string wherever a list of strings is accepted."""
        return super().tuple_schema(schema) | {"type": ["array", "string"]}

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def generate_schema() -> str:
    """Return the text of flow.schema.json for the current `Flow` model."""
    schema = Flow.model_json_schema(schema_generator=_FlowSchemaGenerator)
    schema["$defs"]["FlowStep"]["oneOf"] = [{"required": [kind]} for kind in STEP_KINDS]
    schema["properties"]["steps"]["maxProperties"] = MAX_STEPS
    return json.dumps({"$schema": _FlowSchemaGenerator.schema_dialect, **schema}, indent=1) + "\n"


if __name__ == "__main__":
    SCHEMA_PATH.write_text(generate_schema(), encoding="utf-8")
