import click
import pytest

from bench import cache, speed
from bench.endpoint import serve_model
from bench.process import find_reviewgraph_executable
from bench.review_speed import create_ratio_row
from bench.runner import BenchmarkRunner, ReviewConfig
from bench.synthetic_model import SyntheticModel
from bench.token_usage import compute_line_coverage, estimate_billed_tokens
from tests.model_server import Request, make_submit_call
from tests.repos import make_change
from tests.workspaces import make_venv


def create_request(text, start_time, end_time):
    body = {"messages": [{"role": "user", "content": text}]}
    return Request("chat", body, {}, len(text), start_time, end_time)


@pytest.mark.parametrize(
    ("token_count", "start_time", "price_factor"),
    [(12_800, 2, 0.1), (12_800, 1, 1.25), (512, 2, 1)],
)
def test_prefix_is_discounted_only_if_long_enough_and_already_cached(
    token_count, start_time, price_factor
):
    text = "x" * (4 * token_count - len("[]"))
    first, second = create_request(text, 0, 2), create_request(text, start_time, 4)
    second_cost = estimate_billed_tokens([second, first]) - estimate_billed_tokens([first])
    assert second_cost == token_count * price_factor


def test_cached_prefix_ends_at_first_difference():
    requests = [create_request("a" + "x" * 51_197, 0, 1), create_request("b" + "x" * 51_197, 2, 3)]
    assert estimate_billed_tokens(requests) == 2 * 12_800 * 1.25


def test_target_is_compared_before_rounding():
    results = [create_ratio_row("", value, "", 4, 0.5).result for value in (2, 2.01)]
    assert results == ["0.50x, met", "0.50x, **missed**"]


def test_benchmarks_that_need_peers_exist():
    assert speed.BENCHMARKS.keys() >= speed.BENCHMARKS_WITH_PEERS


def test_measurement_fails_unless_every_finding_is_reproduced(tmp_path, monkeypatch):
    make_venv(tmp_path / "environment")
    monkeypatch.setattr(cache, "ensure_virtualenv", lambda _: tmp_path / "environment")
    trees = ({"src/click/__init__.py": f"A_LONG_ENOUGH_NAME = {value}\n"} for value in (100, 200))
    script = SyntheticModel(make_change(tmp_path / "repo", *trees).path, reports_findings=True)
    runner = BenchmarkRunner(tmp_path, find_reviewgraph_executable(), repeat_count=1)
    options = ("--lens=security", "--fresh")
    config = ReviewConfig("reviewgraph", "small", with_findings=True, options=options)
    with serve_model(script) as model:
        result = runner.time_reviewgraph(config, script, model)
    assert result.reproduced_titles == {"Stand-in 0 in src/click/__init__.py"}
    assert compute_line_coverage(["A_LONG_ENOUGH_NAME = 200", "unseen"], result.requests) == 0.5

    def answer_unsure(request):
        return (
            script(request)
            if request.role == "finder"
            else make_submit_call(reason="", verdict="unsure")
        )

    with (
        serve_model(answer_unsure) as model,
        pytest.raises(click.ClickException, match=r"reproduced set\(\), expected"),
    ):
        runner.time_reviewgraph(config, script, model)
