import asyncio
import sqlite3

import pytest

from reviewgraph.engine.budget import LocalBudget
from reviewgraph.engine.journal import Journal
from reviewgraph.engine.local import create_run, execute_local_run, get_run_lock
from reviewgraph.engine.node import Node
from reviewgraph.engine.records import ApprovalRequest, Decision, Step, StepName
from reviewgraph.engine.steps import execute_step, gather_branches, wait_for_approval
from reviewgraph.errors import OutOfBudgetError, ReviewgraphError, UsageError
from reviewgraph.records import PipelineResult, Record, Usage
from reviewgraph.settings import Settings

completed_inputs = []
failing_inputs = set()


class Numbers(Record):
    values: tuple[int, ...]


class Squares(PipelineResult):
    values: tuple[int, ...]


async def compute_square(node: Node, value: int) -> int:
    for _ in range(10 - value):  # Later steps finish first.
        await asyncio.sleep(0)
    if value in failing_inputs:
        raise ReviewgraphError("Injected failure.")
    completed_inputs.append(value)
    return value * value


async def compute_squares(numbers: Numbers) -> Squares:
    values = await gather_branches(
        execute_step(StepName("square"), compute_square, value) for value in numbers.values
    )
    await wait_for_approval(ApprovalRequest(name="publish", text="Publish?"))
    return Squares(values=values)


@pytest.fixture
def prepared_run(tmp_path):
    """A journal, an unstarted run, and a function that starts or resumes the run."""
    journal = Journal(tmp_path)
    run = create_run("flow", "squares", "here", Settings(), Numbers(values=(1, 2, 3, 3)))
    completed_inputs.clear()

    async def defer_approval(request):
        return None

    def run_pipeline():
        return asyncio.run(
            execute_local_run(
                run, compute_squares, tmp_path, journal, lambda _: None, defer_approval
            )
        )

    yield journal, run, run_pipeline
    journal.close()


def test_resume_after_failure_and_approval_repeats_no_step(prepared_run):
    journal, run, run_pipeline = prepared_run
    failing_inputs.add(2)
    assert (run_pipeline().status, journal.find_run().error) == ("incomplete", "Injected failure.")
    failing_inputs.clear()
    assert run_pipeline().status == "waiting"
    journal.save_decision(run.id, "publish", Decision(approved=True))
    assert run_pipeline().result == {"status": "complete", "values": [1, 4, 9, 9]}
    assert completed_inputs == [3, 1, 2]


def test_run_is_refused_while_its_lock_is_held(prepared_run):
    journal, run, run_pipeline = prepared_run
    with get_run_lock(journal, run.id), pytest.raises(UsageError, match="another process"):
        run_pipeline()


def test_journal_with_newer_schema_is_refused(tmp_path):
    Journal(tmp_path).close()
    database = sqlite3.connect(tmp_path / "journal.sqlite")
    database.execute("PRAGMA user_version = 999")
    database.close()
    with pytest.raises(UsageError, match="newer reviewgraph"):
        Journal(tmp_path)


def test_reservation_waits_for_in_flight_calls_and_fails_when_it_cannot_fit():
    async def exhaust_budget():
        budget = LocalBudget(Settings(max_tokens=100), Usage())
        await budget.reserve_usage("a", Usage(input_tokens=80))
        second = asyncio.create_task(budget.reserve_usage("b", Usage(input_tokens=80)))
        await asyncio.sleep(0)
        assert not second.done()
        await budget.settle_reservation("a", Usage(input_tokens=10))
        await second
        await budget.settle_reservation("b", Usage(input_tokens=20))
        with pytest.raises(OutOfBudgetError, match="--max-tokens") as raised:
            await budget.reserve_usage("c", Usage(input_tokens=80))
        assert raised.value.limit == "max_tokens"

    asyncio.run(exhaust_budget())


@pytest.mark.parametrize(
    ("note", "expected_limit"),
    [
        ("The budget is spent. Raise --max-cost (now 10) to go on.", "max_cost"),
        ("The budget is spent. Raise --max-tokens (now 0) to go on.", "max_tokens"),
        ("Unknown option --max-cost.", None),
    ],
)
def test_exceeded_limit_is_derived_from_note_of_legacy_step(note, expected_limit):
    stored = {"key": "k", "name": ["find", "", 0], "status": "failed", "started": 0, "note": note}
    assert Step.model_validate(stored).exceeded_limit == expected_limit
