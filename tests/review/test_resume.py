import os
import signal
import threading

from tests.model_server import make_submit_call, make_tool_call
from tests.review.sample_project import (
    BUGGY_LINE,
    FUNCTION_HEADER,
    get_lens_name,
    make_candidate,
    make_edits,
    make_repro,
    make_shop_repo,
    make_verdict_reply,
)

QUOTES = {
    "correctness": BUGGY_LINE,
    "security": "RATE = 2",
    "performance": "LIMIT = 3",
    "tests": "LAST = 4",
}


def get_repository_state(repo):
    commands = (
        "status --porcelain",
        "ls-files --stage",
        "config --local -l",
        "worktree list",
        "stash list",
        "branch -av",
        "diff",
    )
    return [repo.run_git(*command.split()) for command in commands]


def test_resume_after_kill_repeats_no_model_call_and_preserves_step_results(tmp_path, cli, model):
    repo = make_shop_repo(tmp_path / "shop")
    repo.write_files(
        {
            "shop.py": FUNCTION_HEADER + BUGGY_LINE + "RATE = 2\nLIMIT = 3\nLAST = 4\n",
            "notes.txt": "untracked",
        }
    )
    initial_state = get_repository_state(repo)
    blocked, killed, answered = threading.Semaphore(0), threading.Event(), []

    def answer_request(request):
        if request.role == "other":
            return make_submit_call(groups=[])
        lens = (
            get_lens_name(request)
            if request.role == "finder"
            else request.task.split("About ")[1].split()[0]
        )
        # Block the first lenses at an earlier stage, so that steps finish in a new order.
        if not killed.is_set() and request.turn == 2 and (request.role, lens) in blocked_requests:
            blocked.release()
            killed.wait(60)
            return "This reply is never received."
        answered.append((request.role, lens, request.turn))
        if request.turn == 1:
            return make_tool_call("read", path="shop.py")
        if request.role == "finder":
            return make_submit_call(
                findings=[make_candidate(quote=QUOTES[lens], title=f"About {lens}")]
            )
        if lens == "correctness":
            return make_verdict_reply(reason=lens, repro=make_repro(), fix=make_edits())
        return make_verdict_reply(reason=lens, quotes=[{"path": "shop.py", "quote": QUOTES[lens]}])

    blocked_requests = {
        ("finder", "correctness"),
        ("finder", "security"),
        ("verifier", "performance"),
        ("verifier", "tests"),
    }
    model.script = answer_request
    process = cli.start_process(repo.path, "review", env=model.env)
    assert all(blocked.acquire(timeout=60) for _ in blocked_requests)
    os.kill(process.pid, signal.SIGKILL)
    cli.wait_for_process(process)
    killed.set()
    assert get_repository_state(repo) == initial_state

    result = cli(repo.path, "resume", "--format", "json", env=model.env)
    assert result.code == 0
    assert len(answered) == len(set(answered)) == 16
    assert {
        (*finding["lenses"], finding["evidence"]["reason"]) for finding in result.json["findings"]
    } == {(lens, lens) for lens in QUOTES}
    assert get_repository_state(repo) == initial_state
