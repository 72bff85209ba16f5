import pytest

from reviewgraph.engine.local import create_run
from reviewgraph.engine.records import Step, StepName
from reviewgraph.migrate.result import BlockedModuleGroup, Migration, ModuleResult
from reviewgraph.patches.records import CheckFailure
from reviewgraph.records import Record, Usage
from reviewgraph.report.critical_path import compute_active_intervals, find_critical_path
from reviewgraph.report.formats import registry
from reviewgraph.report.model import Report
from reviewgraph.report.units import format_tokens_and_cost
from reviewgraph.settings import Settings


def build_step(stage, subject, started, ended):
    name = StepName(stage, subject)
    return Step(key=str(name), name=name, status="done", started=started, ended=ended)


def test_critical_path_follows_slowest_branch_and_excludes_idle_time():
    steps = [
        build_step("plan", "", 100, 101),
        build_step("make", "fast", 500, 502),
        build_step("make", "slow", 500, 505),
        build_step("check", "fast", 502, 505.01),
        build_step("check", "slow", 505.02, 509),
        build_step("branch", "", 509, 509),
    ]
    path = [step.key for step in find_critical_path(steps)]
    assert path == ["plan", "make slow", "check slow", "branch"]
    assert compute_active_intervals(steps)["branch"] == pytest.approx((9.99, 9.99))


def test_unknown_price_is_not_reported_as_free():
    assert (
        format_tokens_and_cost(Usage(input_tokens=5, unpriced_calls=1)) == "5 tokens, price unknown"
    )
    assert (
        format_tokens_and_cost(Usage(input_tokens=5, unpriced_calls=1, cost=2))
        == "5 tokens, over $2.00"
    )


def test_all_blocked_modules_are_listed_and_grouped_by_cause():
    failure = CheckFailure(
        cause="the check fails", detail="no module named six", command="mypy a.py"
    )
    modules = [
        ModuleResult(name="a.py", paths=("a.py",), status="blocked", failure=failure),
        ModuleResult(name="b.py", paths=("b.py",), status="blocked", failure=failure),
        ModuleResult(name="c.py", paths=("c.py",), status="blocked", reason="it needs a.py"),
        *(ModuleResult(name=f"m{n}.py", paths=(), status="migrated") for n in range(50)),
        ModuleResult(name="untested.py", paths=(), status="migrated", labels=("not exercised",)),
    ]
    causes = (BlockedModuleGroup(cause=failure.cause, modules=("a.py", "b.py")),)
    migration = Migration(task="t", model="m", base="0", modules=modules, causes=causes)
    run = create_run("migrate", "t", "", Settings(), Record())
    run = run.model_copy(update={"status": "complete", "result": migration.model_dump(mode="json")})
    text = registry.render_report("terminal", Report(run, None, None))
    assert "54 modules: 51 migrated, 3 blocked." in text
    assert "the check fails (2 modules)\n   a.py, b.py\n" in text
    assert "it needs a.py (1 module)\n   c.py\n" in text
    assert text.count("$ mypy a.py") == 1
    assert "untested.py" in text
    assert "m7.py" not in text
