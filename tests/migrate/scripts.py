"""Builders for small projects, and model server scripts for the editor and the gate."""

import re

from tests.model_server import make_submit_call, make_tool_call
from tests.repos import Repo

MIGRATE_ARGUMENTS = ("migrate", "Drop the legacy marker", "--done", "! grep -w legacy {paths}")
# Other packages' plugins would take longer to load than these suites take to run.
PYTEST_INI = "[pytest]\npythonpath = .\naddopts = --disable-plugin-autoload\n"
UNATTENDED_OPTIONS = ("--yes", "--no-review", "--format", "json")


def make_source(value=1):
    """Return a module with a `# legacy` comment, whose function returns `value`."""
    return f"def value():\n    return {value}  # legacy\n"


def make_test_source(name, value=1):
    """Return a test file that expects `value` from the module `name`."""
    return f"import {name}\n\n\ndef test_{name}():\n    assert {name}.value() == {value}\n"


def create_project(path, files):
    """Create a repository at `path` with `files` and a pytest configuration."""
    repo = Repo(path)
    repo.create_commit("Start", {"pytest.ini": PYTEST_INI} | files)
    return repo


def is_editor_request(request):
    return "needs_callers" in request.fields


def is_gate_request(request):
    return "items" in request.fields


def get_module_name(request):
    """Return the module that the editor or gate `request` is about."""
    match = re.search(r"Your module: (.*)|The files of this module: (.*)\.", request.task)
    return match[1] if is_editor_request(request) else match[2]


def get_attempt_number(request):
    """Return the 1-based attempt number of the editor `request`."""
    return 1 + request.task.count("was turned down")


def get_inlined_file(request, path):
    """Return the content of `path` that the prompt of `request` includes."""
    return re.search(rf'(?s)<file path="{re.escape(path)}">\n(.*?)\n</file>', request.task)[1]


def write_and_submit(path, content, **answer):
    """Return the tool calls that write `content` to `path` and submit `answer`."""
    return [make_tool_call("write", path=path, content=content), make_submit_call(**answer)]


def remove_legacy_comment(request):
    """Reply as an editor that correctly removes the `# legacy` comment."""
    path = get_module_name(request)
    return write_and_submit(path, get_inlined_file(request, path).replace("  # legacy", ""))


def submit_votes(request, failing=()):
    """Reply as a gate reviewer that passes all items except the numbers in `failing`."""
    item_count = len(re.findall(r"(?m)^\d+\. ", request.task.partition("<diff>")[0]))
    return make_submit_call(
        items=[
            {"number": number, "evidence": f"evidence {number}", "passed": number not in failing}
            for number in range(1, item_count + 1)
        ]
    )


def build_script(editor=remove_legacy_comment, gate=submit_votes):
    """Return a model script that dispatches by role. The final review reports no findings."""

    def respond_by_role(request):
        if is_editor_request(request):
            return editor(request)
        return gate(request) if is_gate_request(request) else make_submit_call(findings=[])

    return respond_by_role


def list_edited_modules(model):
    """Return the module name of each editor request that `model` received, sorted."""
    return sorted(
        get_module_name(request) for request in model.requests if is_editor_request(request)
    )


def get_modules(result):
    """Return the modules in the JSON report of `result`, by name."""
    return {module["name"]: module for module in result.json["modules"]}


def get_statuses(result):
    """Return the status of each module in the JSON report of `result`, by name."""
    return {name: module["status"] for name, module in get_modules(result).items()}
