"""The contract that all API functions share, tested with `review_change`."""

import asyncio
import dataclasses
import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

import reviewgraph
from reviewgraph import (
    Cancellation,
    ReviewRun,
    RunEnded,
    RunStarted,
    StepUpdated,
    UsageError,
    list_runs,
    load_run,
    resume_run,
    review_change,
)
from reviewgraph.text.masking import MASK, mask_secrets
from tests.repos import make_change
from tests.review.sample_project import make_candidate, make_model_script


@pytest.fixture(autouse=True)
def _one_finding(model, traced):
    model.script = make_model_script(traced)


def get_signal_handlers():
    return {number: signal.getsignal(number) for number in signal.valid_signals()}


def is_verifier_start(event):
    return isinstance(event, StepUpdated) and event.step.name.stage == "verify"


def test_every_exported_name_resolves():
    assert all(getattr(reviewgraph, name).__name__ == name for name in reviewgraph.__all__)


def test_review_returns_a_frozen_record_that_load_run_reproduces(change):
    run = review_change(
        "main", repository=str(change.path), fail_on="medium", lenses=["correctness"]
    )
    assert isinstance(run, ReviewRun)
    assert (run.status, run.exit_code, run.usage.calls) == ("complete", 1, 2)
    assert [(finding.path, finding.start_line) for finding in run.findings] == [("shop.py", 3)]
    with pytest.raises(dataclasses.FrozenInstanceError):
        run.status = "failed"
    for format in ("terminal", "markdown", "json", "sarif", "html"):
        assert "Prices round down" in run.render_report(format)
    with pytest.raises(UsageError, match="not 'pdf'"):
        run.render_report("pdf")
    assert "Find wrong prices." in run.render_transcript(2)
    assert json.loads(run.render_report("json"))["run_id"] == run.id
    assert load_run(run.id[:4], repository=change.path) == run
    assert list_runs(repository=change.path) == (run,)


def test_review_has_no_side_effect_on_the_process(change, capfd, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    handlers, children = get_signal_handlers(), set(psutil.Process().children())
    observations = []

    def observe_process(_event):
        observations.append((get_signal_handlers(), Path.cwd(), threading.get_ident()))

    run = review_change(repository=change.path, on_progress=observe_process)
    run.render_report("html")
    observe_process(None)

    assert len(observations) > 2
    assert observations == [(handlers, tmp_path, threading.get_ident())] * len(observations)
    assert capfd.readouterr() == ("", "")
    assert set(psutil.Process().children()) <= children
    assert not [file for file in psutil.Process().open_files() if str(change.path) in file.path]


def test_progress_events_cover_the_run_and_each_step(change):
    events = []
    run = review_change(repository=change.path, on_progress=events.append, max_cost=3)
    assert events[0] == RunStarted(run.id, "review", run.title, 3, ())
    assert events[-1] == RunEnded(run.id)
    steps = [event.step for event in events[1:-1]]
    for status in ("running", "done"):
        stages = dict.fromkeys(step.name.stage for step in steps if step.status == status)
        assert list(stages) == ["plan", "find", "verify", "rank"]


def test_runs_in_two_repositories_share_no_state(change, model, traced, tmp_path):
    password = "q7Zp" + "x2Lw9Rt4Vb8K"
    other = make_change(tmp_path / "other", {}, {"db.py": f'password = "{password}"\n'})
    other.write_files({".reviewgraph/lenses/custom.md": "Find bugs."})
    masked_texts = []
    model.script = make_model_script(traced, make_candidate(title=f"Prints {password}"))
    first = review_change(
        repository=other.path,
        model="none",
        lenses=["custom"],
        on_progress=lambda _: masked_texts.append(mask_secrets(password)),
    )
    second = review_change(repository=change.path)

    assert (masked_texts[-1], mask_secrets(password)) == (MASK, password)
    assert f"Prints {password}" in second.render_report()
    assert (first.result.model, len(second.findings)) == (None, 1)
    assert [run.id for run in list_runs(repository=other.path)] == [first.id]
    assert [run.id for run in list_runs(repository=change.path)] == [second.id]


def test_reviews_run_concurrently_in_a_thread_and_in_an_event_loop(change):
    barrier = threading.Barrier(2, timeout=120)

    def run_review():
        return review_change(
            repository=change.path,
            on_progress=lambda event: isinstance(event, RunStarted) and barrier.wait(),
        )

    async def run_review_in_loop():
        return run_review()

    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(run_review)
        runs = [asyncio.run(run_review_in_loop()), future.result()]
    assert [len(run.findings) for run in runs] == [1, 1]


def test_cancelled_run_is_interrupted_and_resumes(change, model):
    cancellation = Cancellation()
    run = review_change(
        repository=change.path,
        cancellation=cancellation,
        on_progress=lambda event: is_verifier_start(event) and cancellation.cancel(),
    )
    assert (run.status, run.exit_code, run.findings) == ("interrupted", 130, ())
    resumed = resume_run(repository=change.path)
    assert (resumed.id, len(resumed.findings), len(model.list_requests("finder"))) == (run.id, 1, 1)


@pytest.mark.parametrize("error_class", [ZeroDivisionError, KeyboardInterrupt])
def test_exception_during_a_run_interrupts_it_and_propagates(change, error_class):
    def raise_error():
        raise error_class

    def handle_event(event):
        if is_verifier_start(event) and not loops:
            loops.append(asyncio.get_running_loop())
            if error_class is KeyboardInterrupt:
                loops[0].call_soon(raise_error)  # SIGINT usually arrives between two callbacks.
            else:
                raise_error()

    loops = []
    with pytest.raises(error_class):
        review_change(repository=change.path, on_progress=handle_event)
    assert load_run(repository=change.path).status == "interrupted"


def test_dry_run_returns_the_plan_and_stores_nothing(change, model):
    run = review_change(repository=change.path, dry_run=True)
    assert (run.id, run.status, run.result.shards[0].paths) == ("", "planned", ("shop.py",))
    assert (model.requests, list_runs(repository=change.path)) == ([], ())


def test_invalid_arguments_raise_before_the_run_starts(change, model, tmp_path):
    with pytest.raises(TypeError, match=r"'max_costs'\. Did you mean 'max_cost'"):
        review_change(repository=change.path, max_costs=1)
    with pytest.raises(UsageError, match="jobs"):
        review_change(repository=change.path, jobs=0)
    with pytest.raises(UsageError, match="not in a git repository"):
        review_change(repository=tmp_path)
    assert model.requests == []


async def ignore_event(event):
    pass


@pytest.mark.parametrize(
    ("arguments", "error_type", "expected_message"),
    [
        ({"yes": "false"}, TypeError, "`yes` must be True or False, not 'false'"),
        ({"on_progress": ignore_event}, TypeError, "must be a synchronous function"),
        ({"run_id": ""}, UsageError, "RUN cannot be empty"),
    ],
)
def test_ambiguous_argument_is_rejected(change, arguments, error_type, expected_message):
    with pytest.raises(error_type, match=expected_message):
        resume_run(repository=change.path, **arguments)
