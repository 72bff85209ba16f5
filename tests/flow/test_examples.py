import shutil
import threading
from pathlib import Path

from tests.flow.helpers import (
    build_gate_reply,
    build_write_reply,
    get_step_name,
    get_step_statuses,
    get_steps_by_name,
    list_step_requests,
)
from tests.model_server import HANG_UP, make_submit_call
from tests.repos import Repo

EXAMPLES = Path(__file__).parents[2] / "examples" / "flows"
REFUND_TEST = "from shop import total\n\ndef test_refund():\n    assert total([5, -2]) == 3\n"


def test_fix_example_repeats_after_failed_test_and_failed_gate(cli, repo, model):
    repo.create_commit("Shop", {"shop.py": "def total(xs):\n    return sum(map(abs, xs))\n"})
    attempts = iter(["0", "3", "sum(xs)"])

    def generate_reply(request):
        if get_step_name(request) == "analyse":
            return make_submit_call(cause="abs() drops the sign", files=["shop.py"])
        if get_step_name(request) == "fix":
            body = next(attempts)
            files = {"shop.py": f"def total(xs):\n    return {body}\n", "test_shop.py": REFUND_TEST}
            return build_write_reply(files, f"I returned {body}")
        return build_gate_reply(
            "sum(xs)" in request.task or "Begin with the diff" in request.text, True, True
        )

    model.script = generate_reply
    result = cli(repo.path, "run", EXAMPLES / "fix.yml", "-i", "bug=refunds add up", env=model.env)

    assert result.code == 0, result.out + result.err
    assert "reviewgraph/fix" in result.out
    assert "return sum(xs)" in repo.run_git("show", "reviewgraph/fix:shop.py")
    assert repo.run_git("log", "--format=%s", "main..reviewgraph/fix") == "fix: fix"
    assert (repo.run_git("status", "--porcelain"), repo.run_git("branch", "--show-current")) == (
        "",
        "main",
    )
    first, second, third = (request.task for request in list_step_requests(model, "fix"))
    assert "refunds add up" in first and "abs() drops the sign" in first
    assert "assert 0 == 3" in second and "I returned 0" in second
    assert "removes the cause" in third and "I returned 3" in third and "I returned 0" in third
    assert len(list_step_requests(model, "analyse")) == 1
    assert len(list_step_requests(model, "review")) == 4
    assert not any("I returned" in request.text for request in list_step_requests(model, "review"))


def test_feature_example_resumes_after_kill_and_deleted_flow_file(cli, repo, model, tmp_path):
    flows = shutil.copytree(EXAMPLES, tmp_path / "flows")
    writers_started, verifying, killed = threading.Barrier(3), threading.Event(), threading.Event()
    files_by_step = {
        "backend": {"backend/api.py": "def greet():\n    return 'hi'\n"},
        "frontend": {"frontend/app.js": "greet()\n"},
        "tests": {"tests/test_api.py": "from backend.api import greet\ndef test(): assert greet()"},
    }

    def generate_reply(request):
        name = get_step_name(request)
        if name == "plan":
            return make_submit_call(interface="greet()", backend="B.", frontend="F.", tests="T.")
        if name in files_by_step:
            writers_started.wait(120)
            return build_write_reply(files_by_step[name] | {"a.txt": "not mine\n"})
        if not verifying.is_set():
            verifying.set()
            killed.wait(120)
            return HANG_UP
        return build_gate_reply(True, True, True)

    model.script = generate_reply
    process = cli.start_process(
        repo.path, "run", flows / "feature.yml", "-i", "feature=x", env=model.env
    )
    assert verifying.wait(120)
    process.kill()
    process.wait()
    killed.set()
    shutil.rmtree(flows)

    waiting = cli(repo.path, "resume", "--format", "json", env=model.env)
    run_id = waiting.json["run_id"]
    assert (waiting.code, get_step_statuses(waiting)["approve"]) == (4, "waiting"), waiting.err
    diff_arguments = waiting.json["questions"][0]["text"].rpartition("reviewgraph ")[2].split()
    assert diff_arguments[0] == "diff"
    assert "+++ b/frontend/app.js" in cli(repo.path, *diff_arguments).out
    assert repo.run_git("branch", "--list", "reviewgraph/*") == ""

    other_repo = Repo(tmp_path / "other_repo")
    other_repo.create_commit("Another start")
    state = {"REVIEWGRAPH_STATE_DIR": repo.path / ".git" / "reviewgraph"}
    usage_error = cli(other_repo.path, "approve", run_id, env=model.env | state)
    assert (usage_error.code, "another repository" in usage_error.err) == (2, True)

    result = cli(repo.path, "approve", run_id, "--format", "json", env=model.env)
    assert (result.code, set(get_step_statuses(result).values())) == (0, {"passed"})
    assert "1 passed" in get_steps_by_name(result)["integrate"]["result"]
    changed = repo.run_git("diff", "--name-only", "main", result.json["branch"]).split()
    assert changed == [path for files in files_by_step.values() for path in files]
    assert [
        len(list_step_requests(model, name)) for name in ("plan", *files_by_step, "verify")
    ] == [1, 1, 1, 1, 2]
    page = cli(repo.path, "show", "--format", "html").out
    assert "frontend/app.js" in page and "Keep this feature?" in page


def test_audit_example_runs_agent_per_module_and_merges_results(cli, repo, model):
    modules = [f"pkg/m{number:02}.py" for number in range(28)] + ["pkg/é it's.py"]
    repo.create_commit("Modules", dict.fromkeys([*modules, "tests/test_x.py"], "x = 1\n"))

    def generate_reply(request):
        step, _, path = get_step_name(request).partition(": ")
        if step == "merge":
            return make_submit_call(summary="One cause in <b>two</b> modules.")
        problem = {"path": path, "line": 1, "problem": "bare except"}
        has_problem = path in (modules[3], modules[-1])
        return make_submit_call(result=[problem] if has_problem else [])

    model.script = generate_reply
    result = cli(repo.path, "run", EXAMPLES / "audit.yml", env=model.env)

    assert result.code == 0, result.out + result.err
    assert "One cause in <b>two</b> modules." in result.out and "No file was changed" in result.out
    assert len(model.requests) == len(modules) + 1
    merged = list_step_requests(model, "merge")[0].task
    assert "- pkg/m03.py:1: bare except\n- pkg/é it's.py:1: bare except" in merged
    assert "<b>two" not in cli(repo.path, "show", "--format", "html").out
