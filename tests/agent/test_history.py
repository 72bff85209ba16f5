from tests.agent.runner import reply_by_turn
from tests.model_server import (
    make_error_response,
    make_no_credit_response,
    make_submit_call,
    make_tool_call,
)

VALID_ANSWER = make_submit_call(verdict="good")
READ = make_tool_call("read", path="pkg/util.py")
PRINT_TIME = make_tool_call("run", command="date +'took %s.%N'")


def test_resume_restores_conversation_without_repeating_calls(agent, model, api):
    first_replies = (PRINT_TIME, make_tool_call("write", path="new.py", content="x"), VALID_ANSWER)
    assert (
        agent.start_run(
            reply_by_turn(*first_replies, make_no_credit_response()), rejection_reasons=["No."]
        ).status
        == "incomplete"
    )
    failed_body = model.requests[-1].body
    agent.options["rejection_reasons"] = ["No, in other words."]
    assert (
        agent.resume_run(reply_by_turn(*first_replies, make_submit_call(verdict="bad"))).status
        == "complete"
    )
    assert [request.body for request in model.requests] == [failed_body]
    assert (agent.read_file("new.py"), agent.usage.calls) == (b"x", 4)


def test_rerun_uses_cached_replies_despite_different_timings(agent, model, api):
    script = reply_by_turn(READ, PRINT_TIME, VALID_ANSWER)
    agent.start_run(script, rejection_reasons=["1 failed in 0.12s"])
    agent.repo.run_git("commit", "--amend", "-m", "Reworded")
    run = agent.start_run(
        script, rejection_reasons=["1 failed in 3.40s"], settings={"max_tokens": 0}
    )
    assert (run.status, model.requests) == ("complete", [])
    assert (agent.usage.calls, agent.usage.reused_calls, agent.usage.tokens) == (0, 4, 0)
    agent.start_run(script, settings={"fresh": True})
    assert len(model.requests) == 3


def test_new_commit_invalidates_only_turns_that_read_changed_files(agent, model):
    script = reply_by_turn(make_tool_call("run", command="cat app.py"), READ, VALID_ANSWER)
    agent.start_run(script)
    agent.repo.create_commit("elsewhere", {"other.py": ""})
    agent.start_run(script)
    assert model.requests == []
    agent.repo.create_commit("read", {"pkg/util.py": "def double(x):\n    return x * 3\n"})
    agent.start_run(script)
    assert [request.turn for request in model.requests] == [3]
    agent.repo.create_commit("only a number differs", {"app.py": "RATE = 3\n"})
    agent.start_run(script)
    assert [request.turn for request in model.requests] == [2, 3]


def test_cache_is_not_used_after_failed_step_or_for_another_model(agent, model):
    agent.start_run(reply_by_turn(READ, make_error_response(400)))
    agent.start_run(reply_by_turn(READ, VALID_ANSWER))
    assert len(model.requests) == 2
    agent.start_run(reply_by_turn(READ, VALID_ANSWER), settings={"model": "other"})
    assert len(model.requests) == 2


def test_conversation_restarts_after_two_rejections(agent, model):
    agent.start_run(reply_by_turn(READ, make_error_response(400)))
    agent.resume_run()
    assert [request.turn for request in model.requests] == [2]
    assert agent.resume_run(reply_by_turn(VALID_ANSWER)).status == "complete"
    assert [request.turn for request in model.requests] == [1]
