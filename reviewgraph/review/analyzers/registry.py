"""Map analyzer names to step functions, and run them.

A tool that prints SARIF needs no code: give it a `name` and a `command` under `analyzers` in a
lens. To add a built-in analyzer:

1. Write `async def find_x(node: Node, job: AnalyzerJob) -> Analysis` in a new module of this
   package. `secrets.py` is the shortest example; `ruff.py` wraps a tool that prints SARIF.
2. Add it to `STEP_FUNCTIONS` below, and its name to `BUILT_IN_ANALYZERS` in `review/lens.py`.
3. List the name under `analyzers` in a lens, such as `lenses/correctness.md`.
"""

from reviewgraph.engine.records import StepName
from reviewgraph.engine.steps import StepFunction, execute_step
from reviewgraph.review.analyzers.commands import run_custom_command
from reviewgraph.review.analyzers.job import AnalyzerJob
from reviewgraph.review.analyzers.mutation.analyzer import find_test_gaps
from reviewgraph.review.analyzers.regressions.analyzer import RegressionJob, find_regression_causes
from reviewgraph.review.analyzers.regressions.suite import SuiteJob, run_suite
from reviewgraph.review.analyzers.ruff import run_ruff
from reviewgraph.review.analyzers.secrets import find_secrets
from reviewgraph.review.records import Analysis

STEP_FUNCTIONS: frozendict[str, StepFunction[AnalyzerJob, Analysis]] = frozendict(
    {
        "ruff": run_ruff,
        "secrets": find_secrets,
        "test-gaps": find_test_gaps,
    }
)
"""The built-in analyzers, except `broken-tests`, which has two steps and runs once per review."""


async def run_analyzer_step(job: AnalyzerJob) -> Analysis:
    """Run `job.analyzer` as one step. A `command` overrides the built-in of the same name."""
    analyzer = job.analyzer
    built_in = None if analyzer.command else STEP_FUNCTIONS.get(analyzer.name)
    name = StepName("analyze", f"{job.lens}: {analyzer.name}")
    return await execute_step(name, built_in or run_custom_command, job)


async def run_broken_tests_analyzer(job: SuiteJob) -> Analysis:
    """Run the `broken-tests` analyzer: run the suite, then find the cause of every failure."""
    suite = await execute_step(StepName("analyze", "the project's tests"), run_suite, job)
    analysis = Analysis()
    if suite.failures:
        name = StepName("analyze", f"{job.lens}: broken-tests")
        analysis = await execute_step(
            name, find_regression_causes, RegressionJob(job=job, suite=suite)
        )
    return analysis.model_copy(update={"notes": suite.notes, "tests": suite.summary})
