"""Prove a slowdown: run one workload on base and head at two sizes, and compare the cost.

The cost is a count that the workload prints, or else CPU time, which varies less under load than
wall-clock time. Each timing is the minimum of its runs, because noise only increases it.
"""

import asyncio
import math
import re
from collections import defaultdict
from contextlib import suppress

from reviewgraph.git.commits import EditError
from reviewgraph.git.edits import add_files
from reviewgraph.records import Commit
from reviewgraph.review.evidence.case import Proof
from reviewgraph.review.evidence.execution import format_output
from reviewgraph.review.records import Measurement, Side, Trial, Workload
from reviewgraph.workspace.workspace import Workspace

_MIN_TIME_RATIO = 3
_MIN_TIME_DIFFERENCE_SECONDS = 0.1
_MIN_WORK_RATIO = 2
_MIN_WORK_DIFFERENCE = 10
_BASE_CPU_LIMIT_SECONDS = 10
_ROUND_COUNT = 3
_STARTUP_SIZE = 1
"""The input size at which a run measures only the command's startup time."""
_WORK_COUNT = re.compile(r"^work: *(\d{1,18})\s*$", re.MULTILINE)


class _InvalidWorkloadError(Exception):
    """The workload cannot be measured. The message is feedback for the verifier."""


async def prove_slowdown(
    workspace: Workspace, base: Commit, head: Commit, workload: Workload
) -> Proof:
    """Check that `workload` is clearly more expensive on `head` than on `base`.

    The proof has measurements if the workload ran on both commits, even if `head` is not slower.
    """
    sizes = workload.sizes
    if len(sizes) != 2 or not 0 < sizes[0] < sizes[1] or "{size}" not in workload.command:
        return Proof.from_rejection_reason(
            "Give two positive sizes, the smaller first, and put `{size}` in the command."
        )
    repository = workspace.repository
    try:
        commits: dict[Side, Commit] = {
            "base": await asyncio.to_thread(add_files, repository, base, workload.files),
            "head": await asyncio.to_thread(add_files, repository, head, workload.files),
        }
        return await _WorkloadBenchmark(workspace, commits, workload).compare_commits()
    except (_InvalidWorkloadError, EditError) as error:
        return Proof(proved=False, rejection_reason=str(error))


class _WorkloadBenchmark:
    """Runs one workload on base and head, and accumulates its costs by side and input size."""

    def __init__(
        self, workspace: Workspace, commits: dict[Side, Commit], workload: Workload
    ) -> None:
        self._workspace = workspace
        self._commits = commits
        self._command = workload.command
        self._small_size, self._large_size = workload.sizes
        self._cpu_limits = {"base": _BASE_CPU_LIMIT_SECONDS, "head": _BASE_CPU_LIMIT_SECONDS}
        self._cpu_seconds: dict[tuple[Side, int], list[float]] = defaultdict(list)
        self._work_counts: dict[tuple[Side, int], list[int]] = defaultdict(list)
        self._sizes_over_limit: set[int] = set()
        """The sizes at which head reached its CPU limit."""

    async def compare_commits(self) -> Proof:
        """Compare by work count if the workload prints one on both commits, or else by CPU time."""
        await self._run_workload("base", self._large_size)
        base_seconds = self._cpu_seconds["base", self._large_size][0]
        self._cpu_limits["head"] = max(2, math.ceil(6 * base_seconds))
        await self._run_workload("head", self._large_size)
        if len(self._work_counts) == 2:
            return await self._compare_work_counts()
        return await self._compare_cpu_times()

    async def _compare_cpu_times(self) -> Proof:
        await asyncio.gather(
            self._run_on_base_and_head(self._small_size),
            self._measure_startup("base"),
            self._measure_startup("head"),
        )
        # Repeat only to confirm a slowdown, which must then hold in every round.
        round_count = _ROUND_COUNT - 1 if self._sizes_over_limit else _ROUND_COUNT
        for _ in range(round_count - 1):
            if self._is_head_slower():
                await self._run_on_base_and_head(self._large_size)
        measurements = tuple(
            Measurement(
                size=size,
                base=round(self._get_net_seconds("base", size), 3),
                head=round(self._get_net_seconds("head", size), 3),
                unit="CPU seconds",
                stopped=size in self._sizes_over_limit,
            )
            for size in (self._small_size, self._large_size)
        )
        requirement = (
            f"Head must take {_MIN_TIME_RATIO} times as long as base, and clearly longer than the "
            "command takes to start. Use a larger size or the input that hurts most, keep building "
            "the input cheap, or count the work (calls, queries) and print `work: N`."
        )
        return _build_proof(self._is_head_slower(), measurements, requirement)

    async def _compare_work_counts(self) -> Proof:
        sizes = self._small_size, self._large_size
        await asyncio.gather(*map(self._run_on_base_and_head, sizes))
        if len(self._work_counts) < 4:
            raise _InvalidWorkloadError("The workload must print `work: N` at both sizes.")
        small, large = (
            Measurement(
                size=size,
                base=max(self._work_counts["base", size]),
                head=min(self._work_counts["head", size]),
                unit="units of work",
            )
            for size in sizes
        )
        threshold = max(_MIN_WORK_RATIO * large.base, large.base + _MIN_WORK_DIFFERENCE)
        is_slower = large.head >= threshold and large.head > small.head
        requirement = (
            f"Head must do {_MIN_WORK_RATIO} times the work of base, at least "
            f"{_MIN_WORK_DIFFERENCE} more, and more at the larger size than at the smaller."
        )
        return _build_proof(is_slower, (small, large), requirement)

    def _get_net_seconds(self, side: Side, size: int) -> float:
        """Return the CPU time at `size`, without the startup time."""
        return max(min(self._cpu_seconds[side, size]) - self._estimate_startup_seconds(side), 0)

    def _estimate_startup_seconds(self, side: Side) -> float:
        """Return the time of the fastest completed run of any size, the tightest upper bound."""
        timings = [
            min(seconds)
            for (run_side, size), seconds in self._cpu_seconds.items()
            if run_side == side and not (side == "head" and size in self._sizes_over_limit)
        ]
        return min(timings) if timings else self._estimate_startup_seconds("base")

    def _is_head_slower(self) -> bool:
        base_seconds = self._get_net_seconds("base", self._large_size)
        head_seconds = self._get_net_seconds("head", self._large_size)
        # Startup time varies in proportion to its length, and the net time includes that variation.
        startup_seconds = max(map(self._estimate_startup_seconds, self._commits))
        noise_seconds = max(_MIN_TIME_DIFFERENCE_SECONDS, 0.75 * startup_seconds)
        return (
            head_seconds >= _MIN_TIME_RATIO * base_seconds
            and head_seconds - base_seconds >= noise_seconds
        )

    async def _run_on_base_and_head(self, size: int) -> None:
        await asyncio.gather(self._run_workload("base", size), self._run_workload("head", size))

    async def _measure_startup(self, side: Side) -> None:
        # If the workload rejects this size, the run at the smaller size gives the estimate.
        with suppress(_InvalidWorkloadError):
            await self._run_workload(side, _STARTUP_SIZE)

    async def _run_workload(self, side: Side, size: int) -> None:
        """Record the cost of a run on `side` at `size`. May raise _InvalidWorkloadError."""
        limit = self._cpu_limits[side]
        command = f"ulimit -t {limit}\n{self._command.replace('{size}', str(size))}"
        execution = await self._workspace.run_command(
            self._commits[side], command, timeout=30 + 6 * limit
        )
        # The kernel accounts CPU time in ticks, so under load it can kill before the limit.
        min_limit_fraction = 0.5 if execution.exit_code > 128 else 0.9
        is_over_limit = not execution.ok and execution.cpu_seconds >= limit * min_limit_fraction
        if is_over_limit and side == "head":
            self._sizes_over_limit.add(size)
        elif is_over_limit:
            raise _InvalidWorkloadError(
                f"Base takes over {limit} CPU seconds at size {size}. Use less."
            )
        elif execution.timed_out:
            raise _InvalidWorkloadError(
                f"The workload waits without end on {side} at size {size}. Waiting is not "
                "measured: count the calls that wait, and print `work: N`."
            )
        elif not execution.ok:
            raise _InvalidWorkloadError(
                f"The workload fails on {side} at size {size}:\n{format_output(execution)}"
            )
        self._cpu_seconds[side, size].append(execution.cpu_seconds)
        is_measured_size = size in (self._small_size, self._large_size)
        if is_measured_size and (counts := _WORK_COUNT.findall(execution.output)):
            self._work_counts[side, size].append(int(counts[-1]))


def _build_proof(is_slower: bool, measurements: tuple[Measurement, ...], requirement: str) -> Proof:
    rejection_reason = ""
    if not is_slower:
        costs = "; ".join(map(_format_measurement, measurements))
        rejection_reason = f"Head is not clearly slower: {costs}. {requirement}"
    return Proof(
        proved=is_slower,
        trials=(Trial(on="base", passed=True), Trial(on="head", passed=not is_slower)),
        measurements=measurements,
        rejection_reason=rejection_reason,
    )


def _format_measurement(measurement: Measurement) -> str:
    head = f"over {measurement.head:g}" if measurement.stopped else f"{measurement.head:g}"
    return (
        f"at size {measurement.size}, base {measurement.base:g} and head {head} {measurement.unit}"
    )
