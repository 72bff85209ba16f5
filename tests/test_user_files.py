import pytest

from reviewgraph.errors import UsageError
from reviewgraph.flow.result_schemas import find_schema_errors
from reviewgraph.flow.spec import Flow
from reviewgraph.settings import load_settings
from reviewgraph.user_files import read_yaml

STEPS = "steps: {a: {command: 'true'}}\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name: !!int abc", "flow.yml:2: .* not a valid int"),
        ("name: " + "9" * 5000, "not a valid int"),
        ('name: "\\U99999999"', "not valid YAML"),
        ('name: "a\\0"', "name: .* is not allowed"),
        ("inputs: {a: {default: .inf}}", "inputs.a.default: the number"),
        ("inputs: {a: {default: " + "[" * 60 + "]" * 60 + "}}", "nested too deeply"),
    ],
    ids=lambda value: value[:20],
)
def test_malformed_yaml_is_a_usage_error(text, message):
    with pytest.raises(UsageError, match=message):
        read_yaml(Flow, STEPS + text, "flow.yml")


@pytest.mark.parametrize("date", ["2024-01-15", "2024-13-45"])
def test_yaml_date_is_parsed_as_string(date):
    assert read_yaml(Flow, f"{STEPS}name: {date}", "flow.yml").name == date


@pytest.mark.parametrize(
    "text", ["test_timeout = inf", "jobs = " + "9" * 5000, "a = " + "{a = " * 3000], ids=len
)
def test_malformed_toml_is_a_usage_error(text):
    with pytest.raises(UsageError, match=r"config\.toml"):
        load_settings({}, text.encode())


def test_infinite_setting_is_rejected_on_load(monkeypatch):
    monkeypatch.setenv("REVIEWGRAPH_TEST_TIMEOUT", "inf")
    with pytest.raises(UsageError, match="finite"):
        load_settings({}, None)


def test_cyclic_and_exponential_schema_references_are_rejected():
    reference = {"$ref": "#/$defs/0"}
    doubling = {str(n): {"allOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(20)}
    assert not list(find_schema_errors({"$defs": {"0": {"items": reference}}}))
    assert "refers to itself" in str(
        list(find_schema_errors({"$defs": {"0": {"anyOf": [reference]}}}))
    )
    assert "expand to over" in str(list(find_schema_errors({"$defs": doubling | {"20": {}}})))
