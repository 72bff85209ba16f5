import threading
from itertools import count

import pytest

from reviewgraph.llm import concurrency
from reviewgraph.llm.providers.openai import OpenAITransport
from tests.agent.runner import reply_by_turn
from tests.model_server import (
    HANG_UP,
    RawResponse,
    Reply,
    make_error_response,
    make_no_credit_response,
    make_rate_limit_response,
    make_submit_call,
    make_tool_call,
)

VALID_ANSWER = make_submit_call(verdict="good")
TASKS = [f"Task {number}." for number in range(40)]
LARGE_PREFIX = "a line of the change\n" * 1000
TIMEOUT_SECONDS = 30


def reply_in_sequence(*replies):
    remaining = iter(replies)
    return lambda _: next(remaining)


def require_four_concurrent_requests():
    barrier = threading.Barrier(4, timeout=TIMEOUT_SECONDS)

    def choose_reply(_):
        barrier.wait()
        return VALID_ANSWER

    return choose_reply


def test_transient_errors_are_retried_and_not_counted_as_usage(agent, api):
    script = reply_in_sequence(
        *(
            make_error_response(503),
            make_rate_limit_response(),
            HANG_UP,
            RawResponse("<html>Sign in</html>"),
        ),
        make_tool_call("read", path="app.py"),
        *(
            RawResponse({"error": {"message": "busy"}}),
            RawResponse('{"id', headers={"Content-Length": 99}),
        ),
        *(
            RawResponse({"choices": [], "output": None}),
            RawResponse([{"error": {"message": "busy"}}], 500),
        ),
        VALID_ANSWER,
    )
    assert (agent.start_run(script).status, agent.usage.calls) == ("complete", 2)


def test_retry_after_is_respected_up_to_maximum_delay(agent, model):
    agent.start_run(reply_in_sequence(make_rate_limit_response(0.2), VALID_ANSWER))
    assert model.requests[1].started - model.requests[0].ended >= 0.2
    assert (
        "rate-limiting"
        in agent.start_run(
            reply_in_sequence(make_rate_limit_response(3600)), settings={"fresh": True}
        ).error
    )


@pytest.mark.parametrize(
    "reply", [make_error_response(500, "Out of \x1b[2Jorder."), make_rate_limit_response()]
)
def test_run_ends_when_endpoint_always_fails(agent, model, reply):
    run = agent.start_run(lambda _: reply, tasks=TASKS, settings={"jobs": 4})
    assert run.status == "incomplete"
    assert model.url in run.error
    assert "\x1b" not in run.error
    assert len(model.requests) <= 6 * len(TASKS)


def test_queued_calls_are_not_sent_after_circuit_opens(agent, model):
    run = agent.start_run(
        lambda _: make_rate_limit_response(3600), tasks=TASKS, settings={"jobs": 1}
    )
    assert (run.status, len(model.requests)) == ("incomplete", 8)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"settings": {"request_timeout": 0.1}}, "did not reply within 0.1 seconds"),
        ({"limits": {"seconds": 0.1}}, "The model gave no answer within its time limit."),
    ],
)
def test_request_fails_after_timeout(agent, options, cause):
    finished = threading.Event()
    run = agent.start_run(lambda _: finished.wait(TIMEOUT_SECONDS) and VALID_ANSWER, **options)
    finished.set()
    assert cause in run.error


def test_timeout_of_first_request_prevents_further_requests(agent, model, monkeypatch):
    # Count in the client: under load, a request can time out before it reaches the server.
    finished, sent_requests = threading.Event(), []
    send_request = OpenAITransport.send_request

    async def record_request(transport, request, output_limit):
        sent_requests.append(request)
        return await send_request(transport, request, output_limit)

    monkeypatch.setattr(OpenAITransport, "send_request", record_request)
    settings = {"request_timeout": 0.1, "jobs": 1}
    run = agent.start_run(
        lambda _: finished.wait(TIMEOUT_SECONDS) and VALID_ANSWER, tasks=TASKS, settings=settings
    )
    finished.set()
    assert (run.status, len(sent_requests)) == ("incomplete", 1)
    assert "did not reply within 0.1 seconds" in run.error
    assert len(model.requests) <= 1


def test_prose_only_model_gets_lower_output_limit_and_ends_run(agent, model):
    long_prose = Reply(text="and so on " * 5000, truncation_reason="length")
    run = agent.start_run(
        lambda _: long_prose, tasks=TASKS, prefix="The diff.", settings={"jobs": 1}
    )
    assert run.status == "incomplete"
    assert len(model.requests) < 20
    later = [request for request in model.requests if request.turn > 1]
    assert {request.body["max_completion_tokens"] for request in later} == {2048}
    assert not any("and so on" in request.text for request in later)


def test_no_credit_stops_all_calls_and_resume_sends_remaining_ones(agent, model):
    run = agent.start_run(
        reply_in_sequence(VALID_ANSWER, VALID_ANSWER, make_no_credit_response()),
        tasks=TASKS,
        settings={"jobs": 1},
    )
    assert (run.status, len(model.requests)) == ("incomplete", 3)
    assert "out of credit" in run.error
    assert agent.resume_run(lambda _: VALID_ANSWER).status == "complete"
    assert len(model.requests) == len(TASKS) - 2


@pytest.mark.parametrize(
    ("reply", "hint"),
    [
        (make_error_response(401), "OPENAI_API_KEY"),
        (make_error_response(404, code="model_not_found"), "--model"),
        (make_error_response(400, "tinyllama does not support tools"), "cannot call tools"),
    ],
)
def test_invalid_key_or_model_is_usage_error(agent, model, reply, hint):
    run = agent.start_run(lambda _: reply, tasks=TASKS, settings={"jobs": 1})
    assert (run.status, len(model.requests)) == ("failed", 1)
    assert hint in run.error


def test_rejected_parameters_are_omitted_from_later_requests(agent, model):
    def choose_reply(request):
        if "max_completion_tokens" in request.body:
            return make_error_response(400, "Unknown parameter: max_completion_tokens")
        if request.body["max_tokens"] > 8192:
            return make_error_response(400, "max_tokens is too large")
        return VALID_ANSWER

    assert agent.start_run(choose_reply, tasks=TASKS[:3], settings={"jobs": 1}).status == "complete"
    assert len(model.requests) == 2 + 3


def test_concurrency_is_limited_to_jobs(agent, model):
    run = agent.start_run(
        require_four_concurrent_requests(), tasks=TASKS[:12], settings={"jobs": 4}
    )
    assert (run.status, model.peak) == ("complete", 4)


def test_concurrency_decreases_when_rate_limited(agent, model):
    server_slots, refusal_counter, saturated = threading.Semaphore(2), count(1), threading.Event()

    def choose_reply(_):
        if not server_slots.acquire(blocking=False):
            if next(refusal_counter) >= 14:
                saturated.set()
            return make_rate_limit_response()
        saturated.wait(TIMEOUT_SECONDS)
        server_slots.release()
        return VALID_ANSWER

    assert agent.start_run(choose_reply, tasks=TASKS, settings={"jobs": 16}).status == "complete"
    assert len(model.requests) < 2 * len(TASKS)


def test_started_conversations_have_priority_over_new_finders(agent, model):
    prefix = dict.fromkeys(TASKS, "The change.") | {"Verify.": ""}
    script = reply_by_turn(make_tool_call("unknown"), VALID_ANSWER)
    agent.start_run(script, tasks=list(prefix), prefix=prefix, settings={"jobs": 1})
    assert [request.task for request in model.requests].index("Verify.") == 1
    assert [request.turn for request in model.requests].index(2) < 5


def test_first_request_with_large_prefix_precedes_its_siblings(agent, model, monkeypatch):
    monkeypatch.setattr(concurrency, "CACHE_WARMUP_SECONDS", TIMEOUT_SECONDS)
    agent.start_run(
        lambda _: VALID_ANSWER, tasks=TASKS[:4], prefix=LARGE_PREFIX, settings={"api": "responses"}
    )
    first, *others = model.requests
    assert first.items[1]["content"][0]["prompt_cache_breakpoint"] == {"mode": "explicit"}
    assert len(others) == 3
    for other in others:
        assert other.started > first.ended
        assert other.body | {"input": 0} == first.body | {"input": 0}
        assert other.items[1]["content"][0] == first.items[1]["content"][0]


@pytest.mark.parametrize(
    ("prefix", "seconds"),
    [("small", 2 * TIMEOUT_SECONDS), (LARGE_PREFIX, 0.05)],
    ids=["small", "large"],
)
def test_siblings_run_concurrently_for_small_prefix_or_after_warmup(
    agent, monkeypatch, prefix, seconds
):
    monkeypatch.setattr(concurrency, "CACHE_WARMUP_SECONDS", seconds)
    assert (
        agent.start_run(require_four_concurrent_requests(), tasks=TASKS[:4], prefix=prefix).status
        == "complete"
    )


def test_calls_are_sent_until_token_budget_is_exhausted(agent, model):
    run = agent.start_run(lambda _: VALID_ANSWER, tasks=TASKS, settings={"max_tokens": 6000})
    assert "--max-tokens" in run.error
    assert 4000 < agent.usage.tokens <= 6000
    first_call_count = len(model.requests)
    assert agent.resume_run(max_tokens=1_000_000).status == "complete"
    assert first_call_count + len(model.requests) == len(TASKS)


def test_maximum_length_replies_do_not_exceed_cost_budget(agent):
    def choose_reply(request):
        return Reply([VALID_ANSWER], usage={"output": request.body["max_completion_tokens"]})

    prices = {"scripted": {"input": 10, "output": 50}}
    run = agent.start_run(choose_reply, tasks=TASKS, settings={"max_cost": 2, "prices": prices})
    assert "--max-cost" in run.error
    limits = {(step.status, step.exceeded_limit) for step in agent.journal.list_steps(run.id)}
    assert limits == {("done", None), ("failed", "max_cost")}
    assert 1.9 < agent.usage.cost <= 2


def test_missing_usage_is_estimated(agent, model):
    agent.start_run(lambda _: Reply([VALID_ANSWER], usage=None), prefix=LARGE_PREFIX)
    assert agent.usage.input_tokens == pytest.approx(model.requests[0].size / 4, rel=0.2)
    assert (agent.usage.unpriced_calls, agent.usage.cost) == (1, 0)


def test_cached_input_costs_less(agent, api):
    reply = Reply([VALID_ANSWER], usage={"input": 1_000_000, "cached": 900_000, "output": 1000})
    prices = {"scripted": {"input": 2, "output": 10, "cached": 0.2}}
    agent.start_run(lambda _: reply, settings={"prices": prices})
    assert agent.usage.cost == pytest.approx(0.2 + 0.18 + 0.01)
