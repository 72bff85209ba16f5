import json
from pathlib import Path

import pytest

from reviewgraph.engine.local import create_run
from reviewgraph.flow import drawing
from reviewgraph.flow.spec import Flow
from reviewgraph.records import Record
from reviewgraph.report.formats.public_json import serialize_report
from reviewgraph.report.model import Report
from reviewgraph.settings import Settings

FIXTURES = Path(__file__).parents[1] / "stored" / "json-fields-1"
USER_DATA_KEYS = ("inputs", "result", "tried")


def serialize_result(kind, stored_result):
    run = create_run(kind, "title", "", Settings(), Record())
    return serialize_report(
        Report(run.model_copy(update={"id": "", "result": stored_result}), None, None)
    )


def add_internal_field(value):
    """Return a copy of the stored result `value` with an extra field in every record."""
    if isinstance(value, list):
        return list(map(add_internal_field, value))
    if not isinstance(value, dict):
        return value
    return {"internal": 1} | {
        key: item if key in USER_DATA_KEYS else add_internal_field(item)
        for key, item in value.items()
    }


@pytest.mark.parametrize("kind", ["review", "migrate", "flow"])
def test_new_stored_field_is_not_published(kind):
    stored_result = json.loads((FIXTURES / f"{kind}.json").read_text())["stored_result"]
    expected = serialize_result(kind, stored_result)
    assert serialize_result(kind, add_internal_field(stored_result)) == expected


def test_flow_plan_publishes_every_key_of_flow_file():
    steps = {
        "move": {"migrate": {"task": "Rename", "paths": "*.py", "hints": {"a": "b"}}},
        "check": {"needs": "move", "gate": "Renamed.", "loop": {"to": "move", "rounds": 2}},
        "review": {"review": True},
    }
    flow = Flow.model_validate({"inputs": {"name": {"default": [{"a": 1}]}}, "steps": steps})
    stored_plan = drawing.build_flow_plan(flow).model_dump(mode="json")
    assert serialize_result("flow", stored_plan)["flow"] == stored_plan["flow"]
