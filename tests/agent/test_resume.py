import os
import signal
import threading
from collections import Counter

from tests.model_server import make_submit_call, make_tool_call
from tests.repos import make_change


def test_resume_after_sigkill_repeats_no_answered_call(tmp_path, cli, model):
    repo = make_change(tmp_path / "repo", {"app.py": "RATE = 1\n"}, {"app.py": "RATE = 2\n"})
    lenses = ("--lens", "correctness", "--lens", "security")
    both_in_flight, killed = threading.Barrier(3, timeout=120), threading.Event()

    def choose_reply(request):
        if request.turn == 1:
            return make_tool_call("read", path="app.py")
        if not killed.is_set():
            both_in_flight.wait()
            killed.wait(120)
        return make_submit_call(findings=[])

    model.script = choose_reply
    process = cli.start_process(repo.path, "review", *lenses, env=model.env)
    both_in_flight.wait()
    os.killpg(process.pid, signal.SIGKILL)
    cli.wait_for_process(process)
    killed.set()

    resumed = cli(repo.path, "resume", "--format", "json", env=model.env)
    assert (resumed.code, resumed.json["usage"]["calls"]) == (0, 4)
    request_counts = Counter((request.turn, request.text) for request in model.requests)
    assert (
        sorted((turn, times) for (turn, _), times in request_counts.items())
        == [(1, 1)] * 2 + [(2, 2)] * 2
    )

    second_run = cli(repo.path, "review", *lenses, "--format", "json", env=model.env)
    assert (second_run.code, second_run.json["usage"]["reused_calls"], len(model.requests)) == (
        0,
        4,
        6,
    )
