"""Helpers for scripting the model in a flow and for reading the flow's JSON report."""

import re

from tests.model_server import make_submit_call, make_tool_call


def get_step_name(request):
    """Return the name of the flow step that sent the model `request`, or "subtask"."""
    match = re.search(r"^# Step (.+)", request.task, re.MULTILINE)
    return match[1] if match else "subtask"


def list_step_requests(model, step_name):
    return [request for request in model.requests if get_step_name(request) == step_name]


def build_write_reply(files, summary="Done."):
    """Return a model reply that writes `files` and submits `summary`."""
    writes = [make_tool_call("write", path=path, content=text) for path, text in files.items()]
    return [*writes, make_submit_call(summary=summary)]


def build_gate_reply(*item_results):
    """Return a gate reviewer's reply, given one boolean per checklist item."""
    return make_submit_call(
        items=[
            {"number": number, "evidence": f"evidence {number}", "passed": passed}
            for number, passed in enumerate(item_results, 1)
        ]
    )


def get_step_statuses(result):
    return {step["name"]: step["status"] for step in result.json["steps"]}


def get_steps_by_name(result):
    return {step["name"]: step for step in result.json["steps"]}
