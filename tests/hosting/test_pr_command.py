"""End-to-end tests of `reviewgraph pr` against a local GitHub."""

import json
from contextlib import closing

import pytest
from jsonschema import Draft4Validator

from reviewgraph.engine.journal import Journal
from reviewgraph.review.records import Evidence
from tests.hosting.api_validation import SCHEMA_DIRECTORY
from tests.hosting.http_handler import InjectedError
from tests.hosting.local_github import TOKEN, LocalGitHub, run_git
from tests.hosting.sample_project import FIXED_PRICES, make_finding, report_sample_bug
from tests.model_server import make_error_response, make_submit_call

ONE_LENS = ("--lens", "correctness")


def test_three_pushes_produce_one_fixed_comment_and_one_summary(pull_request, cli, model):
    github, model.script = pull_request.github, report_sample_bug
    github.permissions.add("contents")

    def run_review():  # A new clone has no state, like a CI job after a cache miss.
        arguments = ("pr", "1", "--post", "--fail-on", "high", *ONE_LENS)
        return cli(pull_request.create_clone(depth=1), *arguments, env=model.env)

    assert run_review().code == 1
    (comment,) = github.inline
    assert "```suggestion\n    return sum(prices)\n```" in comment["body"]
    assert "assert total([2, 3]) == 5" in comment["body"].partition("<details>")[2]
    pull_request.push_files({"other.py": "unrelated = True\n"})
    assert run_review().code == 1
    assert "unrelated = True" in model.list_requests("finder")[-1].text
    assert "**Fixed**" not in comment["body"]
    pull_request.push_files({"prices.py": FIXED_PRICES})
    assert run_review().code == 0
    assert len(github.inline) == len(github.reviews) == len(github.comments) == 1
    assert f"**Fixed** in {pull_request.head[:7]}" in comment["body"]
    assert comment["id"] in github.resolved
    assert "[fixed]" in pull_request.summary
    assert "model call" in pull_request.summary


def test_resume_posts_without_model_calls_after_permission_error(pull_request, cli, model):
    pull_request.github.permissions, model.script = set(), report_sample_bug
    failed = cli(pull_request.clone, "pr", "#1", "--post", *ONE_LENS, env=model.env)
    assert failed.code == 3
    assert "The first price is skipped" in failed.out
    assert "pull-requests: write" in failed.err
    model_call_count = len(model.requests)
    pull_request.github.permissions = {"pull-requests"}
    assert cli(pull_request.clone, "resume", env=model.env).code == 0
    assert pull_request.inline_lines == [2]
    assert cli(pull_request.clone, "pr", "1", "--post", *ONE_LENS, env=model.env).code == 0
    assert pull_request.inline_lines == [2]
    assert pull_request.summary
    assert len(model.requests) == model_call_count


def test_incomplete_review_is_posted_as_incomplete(pull_request, cli, model):
    model.script = lambda _: make_error_response(400)
    assert cli(pull_request.clone, "pr", "1", "--post", *ONE_LENS, env=model.env).code == 3
    assert "incomplete" in pull_request.summary
    assert "No findings" not in pull_request.summary


def test_fork_is_reviewed_from_merge_base_with_base_branch_settings(pull_request, cli, model):
    github, source = pull_request.github, pull_request.source
    fork_config = {".reviewgraph/config.toml": 'exclude = ["*"]', "AGENTS.md": "Fork's rule."}
    source.create_commit("Hide", fork_config)
    github.push_pull_request(source.path, "change", 2, fork=True, body="Closes the till.")
    github.pulls[2]["base_sha"] = source.run_git("rev-parse", "main")
    source.run_git("checkout", "-q", "main")
    source.create_commit(
        "Rules", {".reviewgraph/config.toml": 'lenses = "security"\nexclude = "*.md"'}
    )
    base_tip = source.create_commit("More", {"REVIEW.md": "Base's rule.", "sub/later.py": ""})
    run_git(github.bare, "fetch", source.path, "main:main")
    github.is_private = True
    clone = pull_request.create_clone(depth=1)
    before = (
        run_git(clone, "for-each-ref", "refs/heads", "refs/remotes"),
        run_git(clone, "config", "-l"),
    )
    model.script = lambda _: make_submit_call(findings=[])
    url = f"{github.url}/ACME/shop/pull/2/files"
    result = cli(clone / "sub", "pr", url, "--format", "json", env=model.env)
    assert result.code == 0, result.err
    reviewed = {file["path"] for file in result.json["files"] if file["status"] == "reviewed"}
    assert reviewed == {".reviewgraph/config.toml", "données/tarif.py", "prices.py"}
    (request,) = model.list_requests("finder")
    assert "Base's rule." in request.text
    assert "Fork's rule." not in request.text
    assert not github.writes
    after = (
        run_git(clone, "for-each-ref", "refs/heads", "refs/remotes"),
        run_git(clone, "config", "-l"),
    )
    assert after == before
    with closing(Journal(clone / ".git/reviewgraph")) as journal:
        assert journal.find_run().settings.setup_commit == base_tip
        assert "Closes the till." in journal.find_run().input["change"]["intent"]


def test_dry_run_posts_nothing_and_clone_of_other_project_is_rejected(pull_request, cli):
    def set_origin(project):
        url = f"{pull_request.github.url}/{project}.git"
        run_git(pull_request.clone, "remote", "set-url", "origin", url)

    assert cli(pull_request.clone, "pr", "1", "--post", "--dry-run").code == 0
    assert not pull_request.github.writes
    set_origin("someone/shop")
    assert cli(pull_request.clone, "pr", "acme/shop#1", "--dry-run").code == 0  # A clone of a fork.
    set_origin("acme/other")
    failed = cli(pull_request.clone, "pr", "acme/shop#1")
    assert failed.code == 2
    assert "not a clone of acme/shop" in failed.err


def test_merged_pull_request_with_over_300_files_is_read_from_git(pull_request, cli):
    pull_request.push_files({f"many/m{index}.py": "x = 1\n" * 70 for index in range(301)})
    pull_request.github.pulls[1] |= {
        "state": "closed",
        "base_sha": pull_request.source.run_git("rev-parse", "main"),
    }
    run_git(pull_request.github.bare, "update-ref", "refs/heads/main", pull_request.head)
    result = cli(pull_request.clone, "pr", "acme/shop#1", "--dry-run", "--format", "json")
    assert len(result.json["files"]) == 303
    assert {request.operation for request in pull_request.github.requests} == {"pulls/get", "git"}


def test_token_is_not_sent_to_remote_on_other_host(pull_request, cli, tmp_path):
    with LocalGitHub(tmp_path / "mirror", pull_request.source.path) as mirror:
        mirror.push_pull_request(pull_request.source.path, "change")
        run_git(pull_request.clone, "remote", "set-url", "origin", mirror.clone_url)
        assert cli(pull_request.clone, "pr", "1", "--dry-run").code == 0
    assert {request.authorization for request in mirror.requests} == {None}
    assert pull_request.github.requests[0].authorization == f"Bearer {TOKEN}"


@pytest.mark.parametrize(
    ("arguments", "env", "cause"),
    [
        (["99"], {}, "no pull request acme/shop#99"),
        (["1"], {"GITHUB_TOKEN": "expired"}, "Bad credentials"),
        (["1", "--post", "--model", "none"], {"GITHUB_TOKEN": None}, "needs a token"),
        (["1", "--post"], {}, "--model none"),
        (["1", "--head", "0123456"], {}, "not at 0123456"),
        (["1"], {"GITHUB_API_URL": "localhost"}, "GITHUB_API_URL must"),
    ],
)
def test_invalid_input_error_names_cause(pull_request, cli, arguments, env, cause):
    result = cli(pull_request.clone, "pr", *arguments, env=env)
    assert (result.code, result.out) == (2, "")
    assert cause in result.err
    assert len(result.err.splitlines()) == 1


def test_persistent_rate_limit_exits_without_traceback(pull_request, cli):
    pull_request.github.injected_errors["pulls/get"] = InjectedError(
        429, headers={"retry-after": "0"}, count=9
    )
    result = cli(pull_request.clone, "pr", "1")
    assert result.code == 3
    assert "rate limit" in result.err
    assert "Traceback" not in result.err


def test_sarif_is_valid_and_has_code_scanning_fields(pull_request, cli):
    unverified = make_finding(50, evidence=Evidence(level="unverified"))
    removed = make_finding(30, side="base", lenses=("security",), claim="See [this](0).")
    pull_request.post_findings(
        make_finding(10), removed, make_finding(0), unverified=(unverified,), status="incomplete"
    )
    log = cli(pull_request.clone, "show", "--format", "sarif").json
    Draft4Validator(json.loads((SCHEMA_DIRECTORY / "sarif.json").read_text())).validate(log)
    (run,) = log["runs"]
    rules = {rule["id"]: rule for rule in run["tool"]["driver"]["rules"]}
    assert rules["security/high"]["properties"]["security-severity"] == "8.0"
    assert (
        len({result["partialFingerprints"]["primaryLocationLineHash"] for result in run["results"]})
        == 3
    )
    for result in run["results"]:
        assert rules[result["ruleId"]].keys() >= {"shortDescription", "fullDescription", "help"}
        location = result["locations"][0]["physicalLocation"]
        assert location["artifactLocation"]["uri"] == "donn%C3%A9es/tarif.py"
        assert "[this]" not in result["message"]["text"]
    (invocation,) = run["invocations"]
    assert not invocation["executionSuccessful"]
    assert "Row 50" in json.dumps(invocation)
