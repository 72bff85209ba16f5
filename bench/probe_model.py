"""A scripted model that reports a case's known bug, with the case's probe as the repro.

It evaluates reviewgraph's verification independently of any model.
"""

from collections.abc import Callable

from bench.cases import Case
from tests.model_server import Call, Request, make_submit_call


def create_probe_script(case: Case) -> Callable[[Request], Call]:
    """Return the `ModelServer` script for `case`."""
    start_line, end_line = case.lines
    lines = case.fetch_source("bad")[case.file].decode().split("\n")
    finding = {
        "path": case.file,
        "quote": "\n".join(lines[start_line - 1 : end_line]),
        "line": start_line,
        "title": case.description,
        "claim": case.description,
        "severity": "high",
    }
    repro = {
        "files": [{"path": "probe.py", "content": case.probe}],
        "command": "python probe.py",
        "expect": case.fails_with,
    }

    def answer_request(request: Request) -> Call:
        if request.role == "finder":
            if f"lens: {case.category}" in request.task and f"## {case.file} " in request.task:
                return make_submit_call(findings=[finding])
            return make_submit_call(findings=[])
        if request.role != "verifier":
            return make_submit_call(groups=[])
        if case.description in request.task:
            return make_submit_call(reason="The probe shows it.", repro=repro, verdict="confirmed")
        return make_submit_call(reason="The script verifies only the known bug.", verdict="unsure")

    return answer_request
