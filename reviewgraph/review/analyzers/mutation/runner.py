"""Run the tests on mutants within a time budget, and return the mutants that survive."""

import asyncio
from collections import deque
from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple

from reviewgraph.records import Commit
from reviewgraph.review.analyzers.mutation.mutants import Mutant, apply_mutants
from reviewgraph.source.python_ast import Statement, get_header_lines
from reviewgraph.workspace.testing.identity import TestId
from reviewgraph.workspace.testing.results import TestReport
from reviewgraph.workspace.testing.selection import select_covering_tests
from reviewgraph.workspace.workspace import Workspace

_MAX_BATCHED_TESTS = 30
"""A mutant that more tests than this cover is run alone."""
_MAX_BATCH_SIZE = 12
_MIN_BUDGET_SECONDS = 3
_MAX_BUDGET_SECONDS = 300
_FAST_SUITE_SECONDS = 10


class _CoveredMutant(NamedTuple):
    mutant: Mutant
    tests: frozenset[TestId]
    """The passing tests that cover `mutant`. If empty (import-time code), the full suite runs."""

    @property
    def cost(self) -> int:
        """The number of tests to run, capped just above `_MAX_BATCHED_TESTS`."""
        return min(len(self.tests) or _MAX_BATCHED_TESTS + 1, _MAX_BATCHED_TESTS + 1)


type _FunctionMutants = list[_CoveredMutant]
"""The untried mutants of one function, cheapest first."""


class _RunBudget:
    """Allows `min_runs` runs, and more while `seconds` remain. Time spent queued does not count."""

    def __init__(self, seconds: float, min_runs: int) -> None:
        self.remaining_seconds = seconds
        self._guaranteed_runs = min_runs

    def reserve_run(self) -> bool:
        """Count one run, and return whether the budget allows it."""
        self._guaranteed_runs -= 1
        return self._guaranteed_runs >= 0 or self.remaining_seconds > 0


class MutationRunner:
    """Tests mutants in two stages: against their covering tests, then against the full suite.

    `suite_seconds`, the suite's duration without coverage, determines each stage's time budget.
    """

    def __init__(
        self, workspace: Workspace, head: Commit, coverage: TestReport, suite_seconds: float
    ) -> None:
        self._workspace = workspace
        self._head = head
        self._coverage = coverage.covered or {}
        self._passed = coverage.passed
        self._failing = coverage.failing
        self._suite_timeout = 2 * coverage.seconds + 3
        self._selection_timeout = suite_seconds + 3  # Many mutants cause an infinite loop.
        seconds = max(
            min(suite_seconds, _MAX_BUDGET_SECONDS) * workspace.max_concurrency, _MIN_BUDGET_SECONDS
        )
        is_fast = suite_seconds < _FAST_SUITE_SECONDS
        self._selection_budget = _RunBudget(seconds, min_runs=4 if is_fast else 2)
        self._confirmation_budget = _RunBudget(seconds, min_runs=5 if is_fast else 1)
        self.unchecked_count = 0
        """The number of functions not fully checked, because of the budget or `max_survivors`."""

    async def find_surviving_mutants(
        self, mutants_by_function: Iterable[list[Mutant]], max_survivors: int
    ) -> list[Mutant]:
        """Return every function's first mutant that passes its covering tests.

        Functions are tested round-robin, until `max_survivors` are found or the budget is spent.
        """
        queue = self._build_queue(mutants_by_function)
        survivors: list[Mutant] = []

        async def process_queue() -> None:
            budget = self._selection_budget
            while queue and len(survivors) < max_survivors and budget.reserve_run():
                batch = _pop_batch(queue)
                selection = sorted({test for first, *_ in batch for test in first.tests})
                mutants = [first.mutant for first, *_ in batch]
                fail_fast = len(batch) == 1 and bool(selection or not self._failing)
                report = await self._run_tests(mutants, selection, budget, fail_fast)
                for first, *remaining in batch:
                    if report.passed >= (first.tests or self._passed):
                        survivors.append(first.mutant)
                    elif remaining:
                        queue.append(remaining)

        await asyncio.gather(*(process_queue() for _ in range(self._workspace.max_concurrency)))
        self.unchecked_count += len(queue) + len(survivors[max_survivors:])
        return survivors[:max_survivors]

    async def confirm_survivors(self, mutants: Sequence[Mutant]) -> list[Mutant]:
        """Return the `mutants` that pass the full suite.

        Coverage attributes a cached value or a shared fixture to one test, and may miss a
        subprocess. Nearly all survivors are confirmed, so they run together and are bisected only
        if the suite fails.
        """
        if not mutants:
            return []
        budget = self._confirmation_budget
        if not budget.reserve_run():
            self.unchecked_count += len(mutants)
            return []
        report = await self._run_tests(mutants, (), budget, fail_fast=not self._failing)
        if report.passed and not report.problem and report.failing <= self._failing:
            return list(mutants)
        if len(mutants) == 1:
            return []
        middle = len(mutants) // 2
        first_half, second_half = await asyncio.gather(
            self.confirm_survivors(mutants[:middle]), self.confirm_survivors(mutants[middle:])
        )
        return first_half + second_half

    def _build_queue(self, mutants_by_function: Iterable[list[Mutant]]) -> deque[_FunctionMutants]:
        """Return `mutants_by_function` sorted by `cost`: low-cost mutants survive most often."""

        @cache
        def select_tests(path: str, statement: Statement) -> frozenset[TestId]:
            return self._passed & select_covering_tests(
                self._coverage, path, get_header_lines(statement)
            )

        functions = []
        for mutants in filter(None, mutants_by_function):
            covered_mutants = (
                _CoveredMutant(mutant, select_tests(mutant.function.source.path, mutant.statement))
                for mutant in mutants
            )
            functions.append(sorted(covered_mutants, key=lambda mutant: mutant.cost))
        return deque(sorted(functions, key=lambda mutants: mutants[0].cost))

    async def _run_tests(
        self,
        mutants: Sequence[Mutant],
        selection: Sequence[TestId],
        budget: _RunBudget,
        fail_fast: bool,
    ) -> TestReport:
        """Run `selection` (all tests if empty) with `mutants` applied, and charge `budget`."""
        files = apply_mutants(mutants)
        commit = await asyncio.to_thread(self._workspace.repository.commit_files, self._head, files)
        timeout = self._selection_timeout if selection else self._suite_timeout
        report = await self._workspace.run_tests(
            commit, selected_tests=selection, fail_fast=fail_fast, timeout=timeout
        )
        budget.remaining_seconds -= report.seconds
        return report


def _pop_batch(queue: deque[_FunctionMutants]) -> list[_FunctionMutants]:
    """Remove and return functions from `queue` whose next mutants have no test in common.

    Those mutants share one run, because starting the runner costs more than a few tests.
    """
    batch = [queue.popleft()]
    first = batch[0][0]
    if first.cost > _MAX_BATCHED_TESTS:
        return batch
    batch_tests = set(first.tests)
    for _ in range(len(queue)):
        mutants = queue.popleft()
        if (
            len(batch) < _MAX_BATCH_SIZE
            and mutants[0].cost <= _MAX_BATCHED_TESTS
            and batch_tests.isdisjoint(mutants[0].tests)
        ):
            batch.append(mutants)
            batch_tests |= mutants[0].tests
        else:
            queue.append(mutants)
    return batch
