"""Benchmarks of `review` against its performance targets. They yield table rows."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from bench import changes, peers
from bench.changes import SIZES
from bench.endpoint import compute_delay, serve_model
from bench.repositories import commit_files
from bench.runner import BenchmarkRunner, Measurement, ReviewConfig, ToolName
from bench.synthetic_model import SyntheticModel, extract_finding_title
from bench.token_usage import compute_line_coverage, estimate_billed_tokens, estimate_input_tokens
from reviewgraph.settings import Settings

DELAY_SECONDS = 2
OCR_DEFAULT_JOBS = 8
REVIEWGRAPH_DEFAULT_JOBS = Settings().jobs


class ResultRow(NamedTuple):
    """The cells of one row in the speed tables."""

    label: str
    value: str
    reference: str = ""
    target: str = ""
    result: str = ""

    def annotate_reference(self, note: str) -> ResultRow:
        return self._replace(reference=f"{self.reference} ({note})")


def create_ratio_row(
    label: str,
    value: float,
    reference_name: str,
    reference: float,
    max_ratio: float | None,
    unit: str = "s",
) -> ResultRow:
    """Return a row that compares `value / reference` with the target `max_ratio`, if any."""

    def format_value(number: float) -> str:
        return f"{number:.2f} s" if unit == "s" else f"{number:,.0f} {unit}"

    target, result = "", f"{value / reference:.2f}x"
    if max_ratio is not None:
        target = f"{max_ratio:g}x"
        result += f", {_format_target_status(value <= reference * max_ratio)}"
    reference_text = f"{reference_name}: {format_value(reference)}"
    return ResultRow(label, format_value(value), reference_text, target, result)


def _format_target_status(is_met: bool) -> str:
    return "met" if is_met else "**missed**"


def _format_label(label: str, with_suite: bool) -> str:
    return f"{label}, with the suite" if with_suite else label


def _measure_all_tools(runner: BenchmarkRunner, size: str, with_suite: bool) -> list[Measurement]:
    """Return the measurements of reviewgraph, PR-Agent and open-code-review, in that order."""
    return [
        runner.measure_review(ReviewConfig("reviewgraph", size, with_suite=with_suite)),
        runner.measure_review(ReviewConfig("PR-Agent", size)),
        runner.measure_review(ReviewConfig("open-code-review", size)),
    ]


def measure_overhead(runner: BenchmarkRunner) -> Iterator[ResultRow]:
    """Compare wall times when the model replies immediately and reports no findings."""
    for with_suite in (False, True):
        for size, max_ratio in zip(SIZES, (0.25, 0.25, 0.5), strict=True):
            result, pr_agent, ocr = _measure_all_tools(runner, size, with_suite)
            label = _format_label(f"No delay, no findings: {size}", with_suite)
            row = create_ratio_row(label, result.seconds, "PR-Agent", pr_agent.seconds, max_ratio)
            yield row.annotate_reference(f"open-code-review: {ocr.seconds:.2f} s")


def measure_startup_and_memory(runner: BenchmarkRunner) -> Iterator[ResultRow]:
    """Compare start-up time and peak memory."""
    env = runner.create_env() | peers.get_pr_agent_env("") | peers.get_ocr_env("")
    executables = runner.executable, peers.get_pr_agent_executable(), peers.get_ocr_executable()
    result, pr_agent, ocr = (
        runner.measure_median(
            partial(runner.time_command, [executable, "--help"], runner.create_directory(), env)
        )
        for executable in executables
    )
    row = create_ratio_row("`--help`", result.seconds, "PR-Agent", pr_agent.seconds, 0.05)
    yield row.annotate_reference(f"open-code-review: {ocr.seconds:.2f} s")
    for size, with_suite in [*((size, False) for size in SIZES), ("large", True)]:
        result, pr_agent, ocr = _measure_all_tools(runner, size, with_suite)
        label = _format_label(f"Peak memory: {size}", with_suite)
        row = create_ratio_row(
            label, result.peak_memory_mb, "PR-Agent", pr_agent.peak_memory_mb, 0.5, "MB"
        )
        yield row.annotate_reference(f"open-code-review: {ocr.peak_memory_mb:.0f} MB")


def measure_latency(runner: BenchmarkRunner) -> Iterator[ResultRow]:
    """Compare wall times when every model call takes `DELAY_SECONDS`."""

    def compare_with_ocr(
        label: str, config: ReviewConfig, max_ratio: float | None, *ocr_options: str
    ) -> ResultRow:
        result = runner.measure_review(config)
        ocr = runner.measure_review(
            config._replace(tool="open-code-review", with_suite=False, options=ocr_options)
        )
        row = create_ratio_row(label, result.seconds, "open-code-review", ocr.seconds, max_ratio)
        counts = f"{len(result.requests)} calls, {len(result.reproduced_titles)} proved"
        ocr_counts = f"{len(ocr.requests)} calls, {len(ocr.script.commented_paths)} shown"
        return row._replace(value=f"{row.value} ({counts})").annotate_reference(ocr_counts)

    prefix = f"{DELAY_SECONDS} s a call, a finding a shard"
    large = ReviewConfig("reviewgraph", "large", DELAY_SECONDS, with_findings=True)
    for with_suite in (False, True):
        for size in SIZES:
            label = _format_label(f"{prefix}: {size}", with_suite)
            config = large._replace(change=size, with_suite=with_suite)
            yield compare_with_ocr(label, config, 0.5 if size == "large" else 1)
    jobs = OCR_DEFAULT_JOBS
    label = f"{prefix}: large, both {jobs} calls at once"
    yield compare_with_ocr(label, large._replace(options=(f"--jobs={jobs}",)), None)
    jobs = REVIEWGRAPH_DEFAULT_JOBS
    label = f"{prefix}: large, both {jobs} calls at once"
    yield compare_with_ocr(label, large, None, f"--concurrency={jobs}")


def measure_uneven_latency(runner: BenchmarkRunner) -> Iterator[ResultRow]:
    """Compare the wall time with the critical path of model calls that have different latencies."""
    config = ReviewConfig("reviewgraph", "large", "uneven", with_findings=True)
    result = runner.measure_review(config)
    get_delay = partial(compute_delay, delay="uneven")
    max_finder, max_verifier, max_fan_in = (
        max((get_delay(request) for request in result.requests if request.role == role), default=0)
        for role in ("finder", "verifier", "other")
    )
    chain_delays = [
        get_delay(result.script.finder_requests[title]) + get_delay(request)
        for request in result.requests
        if (title := extract_finding_title(request))
    ]
    critical_path = max(max_finder, *chain_delays) + max_fan_in
    row = create_ratio_row(
        "Uneven call times: large", result.seconds, "The calls' critical path", critical_path, 1.15
    )
    yield row.annotate_reference(f"with a barrier: {max_finder + max_verifier + max_fan_in:.2f} s")


def compare_billed_tokens(runner: BenchmarkRunner) -> Iterator[ResultRow]:
    """Compare billed input tokens, and the fraction of added lines that the model receives."""
    comparisons: list[tuple[ToolName, bool, float]] = [
        ("open-code-review", True, 0.5),
        ("PR-Agent, chunked", False, 2),
    ]
    for peer, with_findings, max_ratio in comparisons:
        tokens, peer_tokens = (
            estimate_billed_tokens(
                runner.measure_review(
                    ReviewConfig(tool, "large", DELAY_SECONDS, with_findings)
                ).requests
            )
            for tool in ("reviewgraph", peer)
        )
        label = f"Billed input: large, {'a finding a shard' if with_findings else 'no findings'}"
        yield create_ratio_row(label, tokens, peer, peer_tokens, max_ratio, "tokens")

    added_lines = changes.list_added_lines("large")

    def format_coverage(config: ReviewConfig) -> str:
        return f"{compute_line_coverage(added_lines, runner.measure_review(config).requests):.1%}"

    peer_configs = (
        ReviewConfig("PR-Agent", "large"),
        ReviewConfig("open-code-review", "large"),
        ReviewConfig("PR-Agent, chunked", "large", DELAY_SECONDS),
    )
    yield ResultRow(
        "Added lines that reach the model: large",
        format_coverage(ReviewConfig("reviewgraph", "large")),
        "; ".join(f"{config.tool}: {format_coverage(config)}" for config in peer_configs),
    )


def measure_repeated_review(runner: BenchmarkRunner) -> Iterator[ResultRow]:
    """Measure a second review of the same change, and a review after a one-file fix."""
    config = ReviewConfig("reviewgraph", "large", with_findings=True)
    repo = changes.clone_repository("large", runner.create_directory())
    script = SyntheticModel(repo, reports_findings=True)
    with serve_model(script) as model:
        first, second = (runner.time_reviewgraph(config, script, model) for _ in range(2))
        # Fix the finding in the largest shard. `time_reviewgraph` fails if it is still reported.
        title = max(script.finder_requests, key=lambda title: script.finder_requests[title].size)
        path, line = script.reported_lines.pop(title)
        script.fixed_line = f"{line} "
        text = (repo / path).read_text(encoding="utf-8").replace(line, script.fixed_line)
        commit_files(repo, "Fix one finding", {path: text.encode()})
        after_fix = runner.time_reviewgraph(config, script, model)
    yield ResultRow(
        "The same change again: large",
        f"{len(second.requests)} calls, {second.seconds:.2f} s",
        f"The first run: {len(first.requests)} calls, {first.seconds:.2f} s",
        "0 calls",
        _format_target_status(not second.requests),
    )
    yield create_ratio_row(
        "A one-file push that fixes a finding, which is gone: large",
        estimate_input_tokens(after_fix.requests),
        "The first run",
        estimate_input_tokens(first.requests),
        0.15,
        "tokens",
    )


def measure_scaling(runner: BenchmarkRunner) -> Iterator[ResultRow]:
    """Measure how the size of the change and of the repository affect time and memory."""
    single = runner.measure_review(ReviewConfig("reviewgraph", "large"))
    budget_options = ("--max-tokens=100000000", "--max-cost=1000")
    tenfold = runner.measure_review(ReviewConfig("reviewgraph", "tenfold", options=budget_options))
    label = "Ten copies of large"
    yield create_ratio_row(f"{label}: time", tenfold.seconds, "One copy", single.seconds, 10)
    yield create_ratio_row(
        f"{label}: memory", tenfold.peak_memory_mb, "One copy", single.peak_memory_mb, 10, "MB"
    )

    def time_cold_and_warm_runs(change: str) -> list[Measurement]:
        repo = changes.clone_repository(change, runner.create_directory())
        script = SyntheticModel(repo, reports_findings=True)
        config = ReviewConfig("reviewgraph", change, with_findings=True, options=("--fresh",))
        with serve_model(script) as model:
            return [runner.time_reviewgraph(config, script, model) for _ in range(2)]

    _, reference = time_cold_and_warm_runs("small")
    cold, warm = time_cold_and_warm_runs("crowded")
    extra_seconds = warm.seconds - reference.seconds
    yield ResultRow(
        "small with its proof, among 50,000 files, second run",
        f"{warm.seconds:.2f} s (first run: {cold.seconds:.2f} s)",
        f"Without those files: {reference.seconds:.2f} s",
        "+3 s",
        f"{extra_seconds:+.2f} s, {_format_target_status(extra_seconds <= 3)}",
    )


def measure_untuned_changes(runner: BenchmarkRunner) -> Iterator[ResultRow]:
    """Compare overhead on changes that were not used to optimize reviewgraph."""
    for name in changes.UNTUNED_CASES:
        result = runner.measure_review(ReviewConfig("reviewgraph", name))
        pr_agent = runner.measure_review(ReviewConfig("PR-Agent", name))
        label = f"No delay, no findings: {name}"
        yield create_ratio_row(label, result.seconds, "PR-Agent", pr_agent.seconds, 0.5)
