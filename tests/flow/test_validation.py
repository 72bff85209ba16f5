import json
import re
from pathlib import Path

import jsonschema
import pytest
import yaml

from reviewgraph.errors import UsageError
from reviewgraph.flow import schema
from reviewgraph.flow.request import read_flow

ROOT = Path(__file__).parents[2]
FLOW_PREFIX = """inputs: {bug: }
steps:
  first:
    command: ls
    schema: {type: object, properties: {files: {type: array}}}
  run-it: {command: ls}
  second:
    command: ls
"""


@pytest.mark.parametrize(
    ("line", "expected_message"),
    [
        ("neds: first", "unknown key"),
        ("needs: frist", "Did you mean `first`?"),
        ("needs: second", "a cycle: second needs second"),
        ("loop: {to: first}", "a loop needs a step and a limit"),
        ("loop: {to: first, rounds: 21}", "20"),
        ("loop: {to: first, rounds: 2}", "does not come before"),
        ("when: steps.first.result", "Add it to `needs`"),
        ("when: inputs.bugg", "Did you mean `bug`?"),
        ("when: item", "`for_each`"),
        ("when: inputs.bug.upper()", "calls"),
        ("when: inputs.bug | random", "no filter"),
        ("when: inputs.bug ==", "unexpected"),
        ("when: steps.first.result.file\n    needs: first", "Did you mean `files`?"),
        ("when: steps.first.result.files.x\n    needs: first", "it is a list"),
        ("when: steps.run-it.result\n    needs: run-it", "steps['run-it']"),
        ("notes: '{% include \"x\" %}'", "includes"),
        ("schema: {cause: string}", "Fields go under `properties`"),
        ("schema: {type: string, enum: [yes, no]}", "put quotes"),
        ("schema: {type: text}", "not a JSON Schema"),
        ("schema: {items: {$ref: other.json}}", "#/$defs/"),
        (f"for_each: {list(range(501))}", "limit of 500"),
    ],
    ids=lambda text: text[:30],
)
def test_validation_error_includes_line_number(tmp_path, line, expected_message):
    path = tmp_path / "flow.yml"
    path.write_text(f"{FLOW_PREFIX}    {line}\n")
    with pytest.raises(UsageError) as raised:
        read_flow(path, tmp_path)
    assert str(raised.value).startswith(f"{path}:9: steps.second.")
    assert expected_message in str(raised.value)


def test_invalid_flow_sends_no_request_and_stores_no_run(cli, run_flow, repo, model):
    oversized_flow = "steps:\n" + "".join(
        f"  s{number}: {{command: ls}}\n" for number in range(101)
    )
    valid_flow = "inputs: {bug: {description: The bug.}}\nsteps:\n  a: {agent: reader}\n"
    for text, args, expected_message in [
        (
            valid_flow + "  b: {agent: nobody}",
            (),
            "flow.yml:4: steps.b.agent: there is no such agent",
        ),
        (
            valid_flow + "  b: {agent: reader, command: ls}",
            (),
            "flow.yml:4: steps.b: a step has one",
        ),
        (oversized_flow, (), "limit of 100"),
        (valid_flow, (), "--input bug=...  The bug."),
        (valid_flow, ("-i", "bog=1"), "Did you mean `bug`?"),
        (valid_flow, ("-i", "bug=1", "--branch", "main"), "'main' exists"),
        (
            valid_flow,
            ("-i", "bug=1", "--model", "none"),
            "flow.yml:3: steps.a.agent: needs a model",
        ),
    ]:
        result = run_flow(text, *args)
        assert (result.code, expected_message in result.err) == (2, True), result.err
    assert not model.requests
    assert "no runs yet" in cli(repo.path, "show").err


def test_dry_run_draws_the_graph(cli, repo):
    result = cli(repo.path, "run", ROOT / "examples/flows/feature.yml", "--dry-run")
    lines = re.findall(r"[●├│][●├│┬┴╮╯─ ]*\w*", result.out)
    assert [" ".join(line.split()) for line in lines] == [
        *("● plan", "├─┬─╮", "● │ │ backend", "│ ● │ frontend", "│ │ ● tests", "├─┴─╯"),
        *("● integrate", "● verify", "● approve"),
    ]
    assert result.code == 0 and "↺ plan (rounds: 3)" in result.out


def test_committed_json_schema_is_current():
    assert schema.SCHEMA_PATH.read_text() == schema.generate_schema(), (
        "Run: python -m reviewgraph.flow.schema"
    )


def test_schema_and_parser_accept_examples_and_documented_flows(repo):
    validator = jsonschema.Draft202012Validator(json.loads(schema.SCHEMA_PATH.read_text()))
    manual = (ROOT / "docs/flows.md").read_text(encoding="utf-8")
    flows = re.findall(r"```yaml\n(.*?)```", manual, re.DOTALL)
    repo.write_files({f"{number}.yml": text for number, text in enumerate(flows)})
    repo.write_files(
        {f"agents/{path.name}": path.read_text() for path in ROOT.glob("examples/flows/agents/*")}
    )
    paths = [*ROOT.glob("examples/flows/*.yml"), *repo.path.glob("*.yml")]
    assert len(paths) > 3
    for path in paths:
        validator.validate(yaml.safe_load(path.read_text()))
        read_flow(path, repo.path)
    for step in ({"comand": "x"}, {}, {"command": "x", "loop": {"to": "a"}}):
        assert not validator.is_valid({"steps": {"a": step}})
