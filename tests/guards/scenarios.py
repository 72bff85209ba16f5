"""A minimal review, migration and flow, each with a model script that completes it."""

from collections.abc import Callable
from dataclasses import dataclass

from tests.migrate import scripts as migration
from tests.model_server import make_submit_call, make_tool_call
from tests.review.sample_project import (
    make_edits,
    make_model_script,
    make_repro,
    make_shop_repo,
    make_verdict_reply,
)

SMOKE_TEST = "python -c 'import a, b; assert a.value() == b.value() == 1'"
FLOW = """\
steps:
  each:
    for_each: [a.py, b.py]
    agent: writer
    instructions: "Rewrite {{ item }} now."
  test: {needs: each, command: "! grep legacy a.py b.py"}
  judge: {needs: test, gate: [The marker is gone.]}
"""
WRITER_AGENT = "---\ntools: [read, write]\n---\nYou edit files.\n"


@dataclass(frozen=True)
class Scenario:
    """A repository factory, the CLI arguments to run in it, and the model's script."""

    project: Callable
    args: tuple[str, ...]
    script: Callable


def _reply_as_verifier(request):
    if request.turn == 1:
        return make_tool_call(
            "run", command="python -c 'import shop; print(shop.discounted(5, 5))'"
        )
    return make_verdict_reply(repro=make_repro(), fix=make_edits())


def _create_legacy_project(path, **extra_files):
    return migration.create_project(
        path, {"a.py": migration.make_source(), "b.py": migration.make_source()} | extra_files
    )


def _reply_to_flow(request):
    if migration.is_gate_request(request):
        return make_submit_call(items=[{"number": 1, "evidence": "It is gone.", "passed": True}])
    path = "a.py" if "Rewrite a.py now" in request.task else "b.py"
    if request.turn == 1:
        return make_tool_call(
            "write", path=path, content=migration.make_source().replace("  # legacy", "")
        )
    return make_submit_call(summary=f"Rewrote {path}.")


SCENARIOS = {
    "review": Scenario(make_shop_repo, ("review",), make_model_script(_reply_as_verifier)),
    "migrate": Scenario(
        _create_legacy_project,
        (
            *migration.MIGRATE_ARGUMENTS,
            "--paths",
            "*.py",
            "--test",
            SMOKE_TEST,
            "--yes",
            "--lens",
            "security",
        ),
        migration.build_script(),
    ),
    "flow": Scenario(
        lambda path: _create_legacy_project(
            path, **{"flow.yml": FLOW, "agents/writer.md": WRITER_AGENT}
        ),
        ("run", "flow.yml"),
        _reply_to_flow,
    ),
}


def summarize_outcome(repo, report):
    """Return the parts of `report` and of `repo` that must be equal for two runs of a scenario."""
    branches = repo.run_git("for-each-ref", "--format=%(refname) %(tree)", "refs/heads")
    findings = report.get("findings", ())
    parts = report.get("modules") or report.get("steps") or report["files"]
    return {
        "status": report["status"],
        "findings": [
            (finding["fingerprint"], finding["evidence"]["level"], finding["fix"])
            for finding in findings
        ],
        "parts": [(part.get("name") or part["path"], part["status"]) for part in parts],
        "branches": branches,
        "commits": repo.run_git("log", "--branches", "--format=%T %s", "--topo-order"),
        "checkout": repo.run_git("status", "--porcelain", "--ignored"),
        "worktrees": len(repo.run_git("worktree", "list").splitlines()),
    }
