import threading

import pytest

from tests.model_server import (
    make_error_response,
    make_no_credit_response,
    make_rate_limit_response,
    make_submit_call,
    make_tool_call,
)
from tests.repos import make_change
from tests.review.sample_project import (
    BUGGY_LINE,
    FUNCTION_HEADER,
    get_lens_name,
    make_candidate,
    make_edits,
    make_model_script,
    make_repro,
    make_shop_repo,
    make_verdict_reply,
)

REPRODUCED_VERDICT = make_verdict_reply(repro=make_repro(), fix=make_edits())
TRACED_VERDICT = make_verdict_reply(quotes=[{"path": "shop.py", "quote": BUGGY_LINE}])


@pytest.fixture
def repo(tmp_path):
    return make_shop_repo(tmp_path / "shop")


@pytest.fixture
def run_review(cli, model, repo):
    def run_command(*args, repo=repo):
        return cli(repo.path, "review", "--format", "json", *args, env=model.env)

    return run_command


def test_verifier_starts_before_slowest_lens_finishes(run_review, model):
    verifier_started, wait_results = threading.Event(), []

    def answer_request(request):
        if request.role == "verifier":
            verifier_started.set()
        elif get_lens_name(request) == "tests":
            wait_results.append(verifier_started.wait(60))
        return make_model_script(REPRODUCED_VERDICT)(request)

    model.script = answer_request
    assert len(run_review().json["findings"]) == 1
    assert wait_results == [True]


def test_duplicates_from_three_lenses_merge_and_distinct_bug_remains(run_review, model):
    crash = make_candidate(
        title="Infinite prices crash", claim="An OverflowError escapes.", severity="high"
    )

    def answer_request(request):
        if request.role == "finder":
            lens = get_lens_name(request)
            return make_submit_call(
                findings=[crash if lens == "tests" else make_candidate(title=f"A {lens} worry")]
            )
        if request.role == "verifier":
            return TRACED_VERDICT if "Infinite" in request.task else REPRODUCED_VERDICT
        return make_error_response(400)  # the deduplication step's model call

    model.script = answer_request
    result = run_review()
    assert (result.code, len(model.list_requests("other"))) == (0, 1)
    assert [finding["lenses"] for finding in result.json["findings"]] == [
        ["correctness", "performance", "security"],
        ["tests"],
    ]


def test_model_group_is_merged_with_both_titles(run_review, model):
    other = make_candidate(title="Nearest cent is ignored", claim="Truncation.")
    model_script = make_model_script(TRACED_VERDICT, make_candidate(), other)
    model.script = lambda request: (
        make_submit_call(groups=[[1, 2, 2, 9]])
        if request.role == "other"
        else model_script(request)
    )
    (finding,) = run_review().json["findings"]
    assert finding["also"] == ["shop.py:3: Prices round down"]


def test_model_group_is_split_when_fix_does_not_pass_other_repro(run_review, model):
    other = make_candidate(title="Prices round down too", claim="115% off 5 cents gives 0, not -1.")
    floor_verdict = make_verdict_reply(
        repro=make_repro("import shop\nassert shop.discounted(5, 115) == -1"),
        fix=make_edits(new="    return cents * (100 - percent) // 100\n"),
    )
    model_script = make_model_script(
        lambda request: floor_verdict if "115%" in request.task else REPRODUCED_VERDICT,
        make_candidate(),
        other,
    )
    model.script = lambda request: (
        make_submit_call(groups=[[1, 2]]) if request.role == "other" else model_script(request)
    )
    findings = run_review("--lens", "correctness").json["findings"]
    assert [(finding["fix"]["tested"], finding["also"]) for finding in findings] == [(True, [])] * 2
    assert len(model.list_requests("other")) == 1


def test_findings_with_same_tested_fix_merge_without_model_call(run_review, model):
    other = make_verdict_reply(
        repro=make_repro("import shop\nassert shop.discounted(9, 1) == 9"), fix=make_edits()
    )
    duplicate = make_candidate(title="A cent goes missing", claim="Truncation.")
    model.script = make_model_script(
        lambda request: other if "Truncation" in request.task else REPRODUCED_VERDICT,
        make_candidate(),
        duplicate,
    )
    assert len(run_review("--lens", "correctness").json["findings"]) == 1
    assert not model.list_requests("other")


def test_broken_test_merges_into_finding_that_fixes_it(run_review, model, tmp_path):
    test = "import shop\ndef test_it():\n    assert shop.discounted(5, 5) == 5\n"
    model.script = make_model_script(REPRODUCED_VERDICT)
    result = run_review(
        "--lens", "correctness", repo=make_shop_repo(tmp_path / "tested", {"test_shop.py": test})
    )
    (finding,) = result.json["findings"]
    assert finding["fix"]["tested"]
    assert "test_it" in finding["also"][0]


@pytest.mark.parametrize("reply", [make_rate_limit_response(), "Looks real to me."])
def test_review_is_incomplete_after_verifier_failure_until_resumed(
    run_review, cli, repo, model, reply
):
    model.script = make_model_script(reply)
    result = run_review()
    assert (result.code, result.json["status"]) == (3, "incomplete")
    assert (len(result.json["unverified"]), result.json["findings"]) == (1, [])
    model.script = make_model_script(REPRODUCED_VERDICT)
    resumed = cli(repo.path, "resume", "--format", "json", env=model.env)
    assert (resumed.code, len(resumed.json["findings"]), len(model.list_requests("finder"))) == (
        0,
        1,
        4,
    )


def test_file_status_is_failed_when_finders_fail(run_review, model):
    model.script = lambda request: make_no_credit_response()
    result = run_review()
    assert result.code == 3
    assert [(file["path"], file["status"]) for file in result.json["files"]] == [
        ("shop.py", "failed")
    ]


def test_candidates_are_verified_in_severity_order_within_budget(run_review, model, tmp_path):
    lines = [f"price_{n} = {n}\n" for n in range(500)]
    candidates = [
        make_candidate(quote=line, title=f"Fault {n}", severity="critical" if n == 499 else "low")
        for n, line in enumerate(lines)
    ]
    model.script = make_model_script(TRACED_VERDICT, *candidates)
    repo = make_shop_repo(
        tmp_path / "many", head={"shop.py": FUNCTION_HEADER + BUGGY_LINE + "".join(lines)}
    )
    result = run_review("--lens", "correctness", "--max-tokens", "80000", repo=repo)
    assert result.code == 3
    assert "Fault 499" in [finding["title"] for finding in result.json["findings"]]
    assert len(result.json["findings"]) + len(result.json["unverified"]) == 500


def test_verifier_gets_intent_but_no_finder_context_and_an_isolated_worktree(
    run_review, model, repo
):
    repo.create_commit("Favour the customer", {"shop.py": FUNCTION_HEADER + BUGGY_LINE + "\n"})
    file_edited, read_results = threading.Event(), []

    def answer_request(request):
        if request.role == "verifier":
            if request.turn == 1:
                return make_tool_call("run", command="echo scribble > shop.py")
            file_edited.set()
        elif get_lens_name(request) == "tests":
            if request.turn == 1:
                assert file_edited.wait(60)
                return make_tool_call("read", path="shop.py")
            read_results.append(request.last_result)
        return make_model_script(REPRODUCED_VERDICT)(request)

    model.script = answer_request
    assert run_review().json["findings"][0]["evidence"]["level"] == "reproduced"
    assert BUGGY_LINE.strip() in read_results[0]
    task = model.list_requests("verifier")[0].text
    assert "Favour the customer" in task
    assert "Your lens" not in task


def test_repository_guidelines_and_lenses_are_loaded(run_review, model, repo):
    repo.write_files(
        {
            "agents.md": b"\xef\xbb\xbfMoney is in cents.\r\n",
            "elsewhere/AGENTS.md": "Not for this change.",
            "db/001.sql": "drop table prices;\n",
            ".reviewgraph/lenses/sql.md": "---\r\npaths: ['*.sql']\r\n---\r\nHunt lost tables.\r\n",
            ".reviewgraph/lenses/tests.md": "---\nenabled: false\n---\n",
            ".gitignore": ".reviewgraph\nelsewhere\n",
        }
    )
    assert run_review().code == 0
    requests = {get_lens_name(request): request.text for request in model.list_requests("finder")}
    assert set(requests) == {"correctness", "performance", "security", "sql"}
    assert "drop table" in requests["sql"]
    assert "discounted" not in requests["sql"]
    assert all(
        "Money is in cents." in text and "Not for this" not in text for text in requests.values()
    )


def test_push_reruns_only_changed_shard_and_preserves_fingerprints(run_review, model, tmp_path):
    data = {f"données/{n}.txt": "".join(f"row {n}.{i}\n" for i in range(4000)) for n in range(4)}
    repo = make_shop_repo(tmp_path / "large", head=data)
    model_script = make_model_script(REPRODUCED_VERDICT, lens="performance")
    model.script = lambda request: (
        model_script(request) if "discounted" in request.text else make_submit_call(findings=[])
    )
    first = run_review("--lens", "performance", repo=repo).json
    prompts = "".join(request.text for request in model.list_requests("finder"))
    assert sum(line.startswith("+row ") for line in prompts.split("\n")) == 16000

    assert run_review("--lens", "performance", repo=repo).json["usage"]["calls"] == 0
    repo.create_commit("More", {"données/0.txt": data["données/0.txt"] + "row\n"})
    assert run_review("--lens", "performance", repo=repo).json["usage"]["calls"] == 1

    repo.create_commit("Shift", {"shop.py": "import os\n\n\n" + FUNCTION_HEADER + BUGGY_LINE})
    model_script = make_model_script(
        REPRODUCED_VERDICT, make_candidate(title="Reworded"), lens="performance"
    )
    (shifted,) = run_review("--lens", "performance", repo=repo).json["findings"]
    assert (shifted["start_line"], shifted["fingerprint"]) == (
        6,
        first["findings"][0]["fingerprint"],
    )


def test_idle_lens_skips_prose_unless_it_is_the_only_lens(run_review, model, tmp_path):
    repo = make_change(tmp_path / "prose", {"guide.md": "Old\n"}, {"guide.md": "New\n"})
    run_review(repo=repo)
    assert sorted(map(get_lens_name, model.requests)) == ["correctness", "security"]
    run_review("--lens", "performance", repo=repo)
    assert [get_lens_name(request) for request in model.requests[2:]] == ["performance"]
