"""The model scripts of the runs in interrupted-1/, shared by the recording and by `resume`."""

from tests.migrate import scripts as migration
from tests.model_server import make_submit_call, make_tool_call
from tests.review.sample_project import (
    get_lens_name,
    make_candidate,
    make_edits,
    make_repro,
    make_verdict_reply,
)

TAX_FINDING_TITLE = "A half cent is lost"


def format_request_id(request):
    """Return "ROLE SUBJECT TURN", which identifies `request` within one run.

    ROLE is also the name of a file in tool-schemas/, where the editor is called "maker".
    """
    if request.role == "finder":
        role, subject = "finder", get_lens_name(request)
    elif request.role == "verifier":
        role, subject = "verifier", "tax.py" if TAX_FINDING_TITLE in request.task else "shop.py"
    elif migration.is_editor_request(request):
        role, subject = "maker", migration.get_module_name(request)
    elif migration.is_gate_request(request):
        role, subject = (
            "gate",
            "+".join(path for path in ("a.py", "b.py") if f"b/{path}" in request.task),
        )
    elif "groups" in request.fields:
        role, subject = "fan-in", "findings"
    else:
        paths = ("a.py", "b.py", "c.py")
        role, subject = (
            "agent",
            next(path for path in paths if f"Rewrite {path} now" in request.task),
        )
    return f"{role} {subject} {request.turn}"


def answer_request(request):
    """Return the scripted reply. A gate or the fan-in takes one turn, and other roles take two."""
    role, subject, _ = format_request_id(request).split(" ")
    match role, request.turn:
        case "finder", 1:
            return make_tool_call("read", path="a.py" if "a.py" in request.task else "shop.py")
        case "finder", _ if subject == "correctness":
            second = make_candidate(
                path="tax.py", quote="return cents // 2", title=TAX_FINDING_TITLE
            )
            return make_submit_call(
                findings=[make_candidate(), second | {"claim": "halve(3) gives 1."}]
            )
        case "finder", _:
            return make_submit_call(findings=[])
        case "verifier", 1:
            return make_tool_call("read", path=subject)
        case "verifier", _ if subject == "shop.py":
            return make_verdict_reply(repro=make_repro(), fix=make_edits())
        case "verifier", _:
            return make_verdict_reply(
                repro=make_repro("from tax import halve\n\nassert halve(3) == 1.5\n")
            )
        case "maker" | "agent", 1:
            return make_tool_call(
                "write", path=subject, content=migration.make_source().replace("  # legacy", "")
            )
        case "maker", _:
            return make_submit_call()
        case "agent", _:
            return make_submit_call(summary=f"Rewrote {subject}.")
        case "gate", _:
            return migration.submit_votes(request)
    return make_submit_call(groups=[])
