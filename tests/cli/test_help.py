"""The imports of each command, and the generated command reference."""

import json
import subprocess
import sys

import pytest

from reviewgraph.cli.main import main
from scripts import commands_doc
from tests.review.sample_project import make_model_script

LIST_MODULES = """
import atexit, json, runpy, sys
atexit.register(lambda: print(json.dumps(list(sys.modules)), file=sys.stderr))
runpy.run_module("reviewgraph")
"""
SLOW_IMPORTS = {"asyncio", "git", "jinja2", "openai", "pydantic", "rich", "sqlite3", "yaml"}
UNUSED_BY_LOCAL_REVIEW = {
    *("rich", "temporalio", "reviewgraph.cluster", "reviewgraph.hosting"),
    *("reviewgraph.flow.pipeline", "reviewgraph.migrate.pipeline"),
}


def run_and_list_modules(path, *args):
    """Run the CLI in a new interpreter. Return its stdout and the modules that it imported."""
    command = [sys.executable, "-P", "-c", LIST_MODULES, *args]
    process = subprocess.run(command, cwd=path, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process.stdout, set(json.loads(process.stderr.splitlines()[-1]))


def test_help_imports_every_command_and_no_slow_library(tmp_path):
    _, modules = run_and_list_modules(tmp_path, "--help")
    assert {f"reviewgraph.cli.commands.{name}" for name in main.commands} <= modules
    assert not modules & {*SLOW_IMPORTS, "reviewgraph.api.runs"}


@pytest.mark.parametrize("has_model", [False, True])
def test_piped_review_imports_no_unused_module(change, model, traced, monkeypatch, has_model):
    model.script = make_model_script(traced)
    for name, value in model.env.items() if has_model else ():
        monkeypatch.setenv(name, value)
    stdout, modules = run_and_list_modules(change.path, "review", "--format", "json")
    report = json.loads(stdout)
    assert "shop.py" in [file["path"] for file in report["files"]]
    assert len(report["findings"]) == int(has_model)
    assert ("openai" in modules) == has_model
    assert not modules & UNUSED_BY_LOCAL_REVIEW


def test_documented_commands_exist():
    expected = "review pr migrate fix runs show resume approve reject clean init doctor lenses"
    assert set(expected.split()) <= set(main.list_commands(None))


def test_command_reference_matches_help():
    hint = "Run: .venv/bin/python scripts/commands_doc.py"
    assert commands_doc.PAGE.read_text(encoding="utf-8") == commands_doc.render_page(), hint
