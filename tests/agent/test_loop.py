import json

import pytest

from tests.agent.runner import Note, SampleAnswer, reply_by_turn
from tests.model_server import Call, Reply, make_overflow_response, make_submit_call, make_tool_call

VALID_ANSWER = make_submit_call(verdict="good")
READ = make_tool_call("read", path="app.py")


def test_tool_results_are_sent_before_answer_is_accepted(agent, model, api):
    first = Reply([READ, make_tool_call("search", pattern="def d.uble")], text="Let me look.")
    assert (
        agent.start_run(reply_by_turn(first, VALID_ANSWER), prefix="The change.").status
        == "complete"
    )
    assert agent.answers["Judge."] == SampleAnswer(verdict="good", extra=None)
    last = model.requests[-1]
    assert (last.api, last.task) == (api, "The change.\n\nJudge.")
    assert last.results == ["1\tRATE = 2", "pkg/util.py:1: def double(x):"]
    assert all(tool.get("function", tool)["strict"] for tool in last.body["tools"])
    assert agent.usage.input_tokens == sum(request.size // 4 for request in model.requests)
    for expected_text in (
        "Be brief.",
        "The change.",
        "Let me look.",
        "RATE = 2",
        '"verdict": "good"',
    ):
        assert expected_text in agent.transcript


def test_unambiguous_mistakes_in_answer_are_repaired(agent):
    agent.start_run(
        reply_by_turn(
            make_submit_call(verdict="Bad", notes='[{"text": "a", "more": 1}]', mood="sure")
        )
    )
    assert agent.answers["Judge."] == SampleAnswer(
        verdict="bad", notes=[Note(text="a")], extra=None
    )


@pytest.mark.parametrize(
    ("invalid_reply", "expected_reason"),
    [
        (make_submit_call(), "verdict: Field required"),
        (make_submit_call(verdict="good", notes=[{"text": None}]), "notes.0.text"),
        (Call("submit", '{"verdict": "go'), "not valid JSON"),
        (Call("submit", '{"verdict": "good", "extra": {"text": "\\ud800"}}'), "not valid JSON"),
        ([VALID_ANSWER, make_submit_call(verdict="bad")], "once"),
        ("It looks good to me.", "plain text is not read"),
    ],
)
def test_invalid_answer_is_rejected_with_reason(agent, model, invalid_reply, expected_reason):
    assert (
        agent.start_run(reply_by_turn(invalid_reply, make_submit_call(verdict="bad"))).status
        == "complete"
    )
    assert expected_reason in model.requests[1].messages[-1][1]
    assert agent.answers["Judge."].verdict == "bad"


def test_answer_is_validated_against_json_schema(agent, model, api):
    counts = {"type": "object", "additionalProperties": {"type": "integer"}}
    schema = {"type": "object", "properties": {"counts": counts}, "required": ["counts"]}
    agent.start_run(
        reply_by_turn(make_submit_call(counts={"a": "x"}), make_submit_call(counts={"a": 1})),
        schema=schema,
    )
    assert "counts.a" in model.requests[1].last_result
    assert agent.answers["Judge."] == {"counts": {"a": 1}}


@pytest.mark.parametrize(
    ("reply", "cause", "calls"),
    [
        ("No findings.", "prose", 3),
        (Reply(), "prose", 3),
        (Reply(refusal="I cannot help."), "refused: I cannot help.", 1),
        (Reply([VALID_ANSWER], truncation_reason="content_filter"), "content filter", 1),
        (Reply([VALID_ANSWER], truncation_reason="length"), "cut off", 3),
        (make_submit_call(verdict="fine"), "not valid", 3),
        (make_tool_call("read", line=1), "not valid", 3),
        (READ, "repeating", 4),
    ],
)
def test_invalid_replies_fail_step_and_resume_restarts_conversation(
    agent, model, api, reply, cause, calls
):
    run = agent.start_run(lambda _: reply)
    assert (run.status, len(model.requests), agent.answers) == ("incomplete", calls, {})
    assert cause in run.error
    assert agent.resume_run(reply_by_turn(VALID_ANSWER)).status == "complete"
    assert [request.turn for request in model.requests] == [1]
    assert cause in agent.transcript


def test_output_limit_doubles_after_truncated_reply(agent, model):
    agent.start_run(reply_by_turn(Reply(truncation_reason="length"), VALID_ANSWER))
    first, second = (request.body["max_completion_tokens"] for request in model.requests)
    assert second == 2 * first


@pytest.mark.parametrize(
    ("limits", "cause"),
    [
        ({"turns": 3}, "The model gave no answer within its limit of 3 turns."),
        ({"tokens": 3500}, "The model gave no answer within 3,500 tokens."),
    ],
)
def test_model_is_warned_before_limit_ends_conversation(agent, model, limits, cause):
    def choose_reply(request):
        return Reply([make_tool_call("search", pattern=f"x{request.turn}")], usage={"input": 1000})

    assert agent.start_run(choose_reply, limits=limits).error == cause
    first, _, last = model.requests
    assert "last turn" not in first.text
    assert "last turn" in last.last_result


def test_rejected_answer_extends_turn_limit(agent, model, api):
    run = agent.start_run(
        reply_by_turn(VALID_ANSWER), limits={"turns": 1}, rejection_reasons=["Prove it."] * 4
    )
    assert (run.status, len(model.requests)) == ("complete", 5)
    assert model.requests[1].last_result == "Prove it."


def make_paging_script(pages):
    def choose_reply(request):
        start = request.turn * 10
        return (
            VALID_ANSWER
            if request.turn > pages
            else make_tool_call("read", path="big.txt", start_line=start)
        )

    return choose_reply


def test_old_results_are_compacted_with_notice(agent, model):
    agent.repo.create_commit("big", {"big.txt": ("word " * 20 + "\n") * 1000})
    assert agent.start_run(make_paging_script(15)).status == "complete"
    results = model.requests[-1].results
    assert "Shortened" in results[0]
    assert "Go on with start_line" in results[-1]
    assert max(request.size for request in model.requests) < 280_000
    assert "are shortened" in agent.transcript


def test_context_overflow_compacts_results_and_retries(agent, model, api):
    agent.repo.create_commit("big", {"big.txt": ("word " * 20 + "\n") * 1000})
    run = agent.start_run(
        lambda request: (
            make_overflow_response() if request.size > 40_000 else make_paging_script(3)(request)
        )
    )
    assert run.status == "complete"
    assert ["Shortened" in result for result in model.requests[-1].results] == [True, True, False]


def test_oversized_initial_prompt_fails_without_retry(agent, model):
    assert "too long for the context" in agent.start_run(lambda _: make_overflow_response()).error
    assert len(model.requests) == 1


@pytest.mark.parametrize(("input_tokens", "status"), [(4096, "incomplete"), (100, "complete")])
def test_input_truncation_is_detected_from_token_count(agent, input_tokens, status):
    run = agent.start_run(
        lambda _: Reply([VALID_ANSWER], usage={"input": input_tokens}),
        prefix="total += price\n" * 4000,
    )
    assert run.status == status
    assert ("OLLAMA_CONTEXT_LENGTH" in run.error) == (status == "incomplete")


def test_secrets_reach_neither_the_model_nor_the_journal(agent, model):
    token = "ghp_" + "a1B2" * 9
    body = ["MIIEvQIBADANBgkqhkiG9w0BAQEFAASC" * 2] * 3
    key = "\n".join(["-----BEGIN PRIVATE KEY-----", *body, "-----END PRIVATE KEY-----"])
    agent.repo.create_commit("oops", {"env": f"A={token}\nB={model.key}\n", "id.pem": key})
    tool_calls = [
        make_tool_call("read", path="env"),
        make_tool_call("read", path="id.pem", start_line=3, end_line=3),
        make_tool_call("search", pattern="MIIE|ghp"),
        make_tool_call("run", command="cat env id.pem"),
    ]
    agent.start_run(
        reply_by_turn(tool_calls, VALID_ANSWER), prefix=token, rejection_reasons=[token]
    )
    exposed_text = json.dumps([request.body for request in model.requests]) + agent.transcript
    assert "id.pem:2" in exposed_text
    assert not any(secret in exposed_text for secret in (token, model.key, body[0]))
