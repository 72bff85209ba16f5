"""JSON reports contain every field of 0.1.0. New fields are allowed.

The reports in format-1/ contain empty lists and nulls, which hide the fields of nested records.
Each file in json-fields-1/ has a synthetic result with every field set, and the report that 0.1.0
printed for it. Never edit those fixtures.
"""

import json
from pathlib import Path

import pytest

from tests.stored.restore import execute_sql, restore_run

FIXTURES = Path(__file__).parent
LIST_FIELDS = {
    "runs": (
        "run_id kind title created status summary usage.calls usage.reused_calls "
        "usage.unpriced_calls usage.input_tokens usage.cached_tokens usage.output_tokens usage.cost"
    ),
    "lenses": (
        "name description tools model limits.turns limits.seconds limits.tokens body paths idle_on "
        "analyzers enabled source"
    ),
}


def flatten_json(value, path=()):
    """Return the scalars in `value` by dotted key path, such as `findings.0.path`."""
    if not isinstance(value, dict | list):
        return {".".join(map(str, path)): value}
    children = value.items() if isinstance(value, dict) else enumerate(value)
    return {**flatten_json(child, (*path, key)) for key, child in children}


@pytest.mark.parametrize("kind", ["review", "migrate", "flow"])
def test_report_preserves_every_field_and_its_stored_value(cli, tmp_path, kind):
    fixture = json.loads((FIXTURES / "json-fields-1" / f"{kind}.json").read_text())
    repo = restore_run(FIXTURES / "format-1" / kind, tmp_path)
    statement = "UPDATE runs SET record = json_set(record, '$.result', json(?))"
    execute_sql(repo, statement, json.dumps(fixture["stored_result"]))

    actual = flatten_json(cli(repo.path, "show", "--format", "json").json)

    expected = flatten_json(fixture["report"])
    assert expected.keys() - actual.keys() == set()
    assert {path: actual[path] for path in expected} == pytest.approx(expected)


@pytest.mark.parametrize("command", LIST_FIELDS)
def test_list_command_preserves_every_field(cli, tmp_path, command):
    repo = restore_run(FIXTURES / "format-1/review", tmp_path)

    first_entry = cli(repo.path, command, "--format", "json").json[0]

    paths = first_entry.keys() | flatten_json(first_entry).keys()
    assert set(LIST_FIELDS[command].split()) - paths == set()
