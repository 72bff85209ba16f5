"""Posting omits no finding and duplicates no comment, including after API errors."""

import random
import time

import pytest
from markdown_it import MarkdownIt

from reviewgraph.hosting.github import client
from reviewgraph.hosting.markers import FindingMarker, decode_marker, encode_marker
from reviewgraph.review.records import Evidence, FileStatus, Fix, Suggestion, Trial
from tests.hosting.http_handler import InjectedError
from tests.hosting.local_github import BOT_LOGIN, TOKEN
from tests.hosting.sample_project import (
    REPRO,
    TABLE_PATH,
    make_finding,
    make_reproduced_finding,
    make_table,
)

PATCH = "--- a/x\n+++ b/x\n+import decimal\n"


@pytest.fixture(autouse=True)
def sleep_delays(monkeypatch):
    """The delays that the client requested, in seconds. The client does not sleep."""
    delays = []
    clock = type("Clock", (), {"time": time.time, "sleep": delays.append})
    monkeypatch.setattr(client, "time", clock)
    return delays


def make_fix(start=None, end=None, text="row = 1"):
    suggestion = Suggestion(start_line=start, end_line=end, text=text) if start else None
    return Fix(tested=True, edits=(), patch=PATCH, suggestion=suggestion)


def test_top_findings_are_inline_and_others_are_in_summary(pull_request):
    skipped = FileStatus(path="uv.lock", status="skipped", reason="lock file")
    unverified = make_finding(51, evidence=Evidence(level="unverified"))
    findings = [make_finding(20), make_finding(10), make_finding(30, side="base"), make_finding(50)]
    for _ in range(2):
        review = pull_request.post_findings(
            *findings, max_inline=2, unverified=(unverified,), files=(skipped,)
        )
    assert review.status == "complete"
    assert [posted["commit_id"] for posted in pull_request.github.reviews] == [pull_request.head]
    assert [(comment["line"], comment["side"]) for comment in pull_request.github.inline] == [
        (10, "RIGHT"),
        (30, "LEFT"),
    ]
    for text in ("Customers get row_20", "Customers get row_50", "Row 51", "lock file", "Run "):
        assert text in pull_request.summary
    assert "Customers get row_10" not in pull_request.summary
    assert pull_request.github.inline[0]["html_url"] in pull_request.summary


def test_suggestion_is_replaced_by_patch_unless_it_fits_in_hunk(pull_request):
    pull_request.post_findings(
        make_finding(10, fix=make_fix(9, 11, "a = '```'\n")),
        make_finding(30, fix=make_fix()),
        make_finding(50, end_line=58, fix=make_fix(50, 58)),
    )
    with_suggestion, with_import, outside_hunk = pull_request.github.inline
    assert (with_suggestion["start_line"], with_suggestion["line"]) == (9, 11)
    (suggestion,) = (
        token for token in MarkdownIt().parse(with_suggestion["body"]) if token.info == "suggestion"
    )
    assert suggestion.content == "a = '```'\n\n"
    assert (outside_hunk["start_line"], outside_hunk["line"]) == (50, 53)
    for comment in (with_import, outside_hunk):
        assert "```suggestion" not in comment["body"]
        assert PATCH in comment["body"]


def test_removed_code_of_renamed_file_is_anchored_at_new_path(pull_request):
    pull_request.push_files({TABLE_PATH: None, "tarif.py": make_table([10])})
    pull_request.post_findings(make_finding(10, side="base"))
    assert [(comment["path"], comment["side"]) for comment in pull_request.github.inline] == [
        ("tarif.py", "LEFT")
    ]


@pytest.mark.parametrize(("rejected_lines", "expected_lines"), [({30}, [10, 50]), ({10, 30}, [])])
def test_finding_moves_to_summary_when_anchor_is_rejected(
    pull_request, rejected_lines, expected_lines
):
    pull_request.github.rejected_lines = rejected_lines
    review = pull_request.post_findings(make_finding(10), make_finding(30), make_finding(50))
    assert review.status == "complete"
    assert pull_request.inline_lines == expected_lines
    assert len(pull_request.github.reviews) == bool(expected_lines)
    for line in {10, 30, 50} - set(expected_lines):
        assert f"Customers get row_{line}" in pull_request.summary


@pytest.mark.parametrize(("status", "takes_effect"), [(502, True), (0, True), (500, False)])
def test_write_is_not_duplicated_after_transient_error(pull_request, status, takes_effect):
    for operation in ("pulls/create-review", "issues/create-comment", "pulls/list-files"):
        pull_request.github.injected_errors[operation] = InjectedError(
            status, takes_effect=takes_effect
        )
    assert pull_request.post_findings(make_finding(10)).status == "complete"
    assert pull_request.inline_lines == [10]
    assert len(pull_request.github.reviews) == len(pull_request.github.comments) == 1


def test_client_waits_for_rate_limit_as_headers_specify(pull_request, sleep_delays):
    reset_headers = {"x-ratelimit-remaining": "0", "x-ratelimit-reset": str(int(time.time()) + 200)}
    pull_request.github.injected_errors = {
        "pulls/list-files": InjectedError(429, headers={"retry-after": "7"}),
        "pulls/create-review": InjectedError(
            403, "You have exceeded a secondary rate limit", count=2
        ),
        "issues/create-comment": InjectedError(403, headers=reset_headers),
    }
    assert pull_request.post_findings(make_finding(10)).status == "complete"
    assert sleep_delays[:3] == [7, 60, 120]
    assert 120 < sleep_delays[3] <= 201
    assert pull_request.inline_lines == [10]
    assert pull_request.summary


def test_abuse_limit_422_is_retried_without_dropping_comments(pull_request, sleep_delays):
    pull_request.github.injected_errors["pulls/create-review"] = InjectedError(
        422, "was submitted too quickly"
    )
    pull_request.post_findings(make_finding(10), make_finding(30))
    assert sleep_delays == [60]
    assert pull_request.inline_lines == [10, 30]


@pytest.mark.parametrize("status", [422, 500])
def test_anchors_use_local_diff_when_github_diff_fails(pull_request, status):
    message = "Sorry, this diff is taking too long to generate."
    pull_request.github.injected_errors["pulls/list-files"] = InjectedError(
        status, message, count=99
    )
    assert pull_request.post_findings(make_finding(10)).status == "complete"
    assert pull_request.inline_lines == [10]
    assert pull_request.summary


def test_post_resumes_after_long_rate_limit(pull_request, sleep_delays):
    pull_request.github.injected_errors["issues/create-comment"] = InjectedError(
        429, headers={"retry-after": "3000"}
    )
    run = pull_request.create_run(make_finding(10), make_finding(30), max_inline=1)
    failed = pull_request.publish_run(run)
    assert failed.status == "incomplete"
    assert "rate limit" in failed.failures[0]
    assert not sleep_delays
    assert pull_request.publish_run(run).status == "complete"
    assert pull_request.inline_lines == [10]
    assert "Customers get row_30" in pull_request.summary


def test_previous_comments_are_read_from_paginated_minimal_responses(pull_request):
    github = pull_request.github
    github.page_size, github.omit_placeholder_fields = 1, True
    for _ in range(2):
        github.add_comment(github.inline, "reader", body="Hm.", line=1, pull_request_url="1")
        github.add_comment(github.comments, "reader", body="Hm.", issue_url="1")
    pull_request.post_findings(make_finding(10), make_reproduced_finding())
    github.resolved[github.inline[-1]["id"]] = "maintainer"
    review = pull_request.post_findings(make_finding(10), make_reproduced_finding())
    assert len(review.findings) == 1
    assert pull_request.inline_lines == [1, 1, 2, 10]
    assert len(github.comments) == 3


@pytest.mark.parametrize("limit", [65_536, 20_000])
def test_long_text_is_truncated_to_body_limit(pull_request, limit):
    pull_request.github.max_body_length = limit
    random_text = random.Random(0).randbytes(40_000).hex()
    large_finding = make_reproduced_finding(
        REPRO | {"files": [{"path": "t.py", "content": random_text}]}, severity="critical"
    )
    other_findings = [make_finding(line, claim="表" * 1000) for line in range(100, 500)]
    review = pull_request.post_findings(
        large_finding, make_finding(10, claim=random_text), *other_findings
    )
    assert review.status == "complete"
    assert pull_request.inline_lines == [2, 10]
    assert "Row 100 is wrong" in pull_request.summary
    assert "402 findings" in pull_request.summary
    assert "Shortened to fit" in pull_request.summary
    assert ("Row 499 is wrong" in pull_request.summary) == (limit == 65_536)


def test_findings_are_posted_in_summary_while_review_is_pending(pull_request):
    pull_request.github.has_pending_review = True
    pull_request.post_findings(make_finding(10))
    assert "Customers get row_10" in pull_request.summary
    assert "pending review" in pull_request.summary
    pull_request.github.has_pending_review = False
    pull_request.post_findings(make_finding(10))
    assert pull_request.inline_lines == [10]
    assert "Customers get row_10" not in pull_request.summary


def test_review_is_posted_on_reviewed_commit_after_new_push(pull_request):
    reviewed_head, run = pull_request.head, pull_request.create_run(make_finding(10))
    pull_request.push_files({TABLE_PATH: make_table()})
    pull_request.publish_run(run)
    assert [comment["commit_id"] for comment in pull_request.github.inline] == [reviewed_head]
    assert f"newer head, {pull_request.head[:7]}" in pull_request.summary


def test_review_of_force_pushed_commit_posts_only_summary_until_superseded(pull_request):
    run = pull_request.create_run(make_finding(10))
    pull_request.source.run_git("reset", "--hard", "main")
    pull_request.push_files({TABLE_PATH: make_table([10])})
    pull_request.publish_run(run)
    assert not pull_request.inline_lines
    assert "Customers get row_10" in pull_request.summary
    pull_request.post_findings(make_finding(10))
    newer_summary = pull_request.summary
    pull_request.publish_run(run)
    assert pull_request.summary == newer_summary
    assert pull_request.inline_lines == [10]


@pytest.mark.parametrize("login", [BOT_LOGIN, "maintainer"])
def test_comments_are_not_duplicated_without_graphql(pull_request, login):
    pull_request.github.login = login
    pull_request.github.injected_errors["graphql"] = InjectedError(404, count=99)
    for _ in range(2):
        assert pull_request.post_findings(make_finding(10)).status == "complete"
    assert pull_request.inline_lines == [10]
    assert "GraphQL" in pull_request.summary


def test_post_fails_for_unknown_app_without_graphql(pull_request):
    pull_request.github.login = "own-app[bot]"
    pull_request.post_findings(make_finding(10))
    pull_request.github.injected_errors["graphql"] = InjectedError(404, count=99)
    assert pull_request.post_findings(make_finding(10)).status == "incomplete"
    assert pull_request.inline_lines == [10]


def test_marker_is_ignored_unless_it_starts_trusted_comment(pull_request):
    github = pull_request.github
    forged = encode_marker(FindingMarker(finding=make_finding(10), commit=pull_request.head))
    pull_request.post_findings(make_finding(30, title=forged, claim=f"\n{forged}"))
    github.add_comment(github.comments, "author", body=pull_request.summary, issue_url="1")
    github.comments.reverse()
    github.add_comment(github.inline, "author", body=forged, line=1, pull_request_url="1")
    github.add_comment(
        github.inline, BOT_LOGIN, body=f"Echo: {forged}", line=1, pull_request_url="1"
    )
    pull_request.post_findings(make_finding(10))
    assert pull_request.inline_lines == [30, 1, 1, 10]
    assert "Row 10" in pull_request.summary


def test_model_text_cannot_mention_users_or_inject_markup(pull_request):
    text = "@octocat ![x](http://127.0.0.1/x.png) <img src=x> </details> {a} <!-- x -->\n```\n@team"
    quote = "doc = '```python @name {0}```'"
    evidence = Evidence(level="reproduced", trials=(Trial(on="head", passed=False, output=text),))
    fields = {"title": text, "claim": text, "quote": quote, "evidence": evidence}
    pull_request.post_findings(
        make_finding(10, **fields), make_finding(20, **fields), notes=(text,)
    )
    for body in (pull_request.github.inline[0]["body"], pull_request.summary):
        blocks = MarkdownIt().parse(body.partition("\n")[2])
        tokens = [*blocks, *(child for block in blocks for child in block.children or ())]
        assert not [
            token
            for token in tokens
            if token.type == "image" or (token.type == "text" and "@" in token.content)
        ]
        markup = "".join(token.content for token in tokens if token.type.startswith("html"))
        assert "<img" not in markup
        assert "<!--" not in markup
        assert markup.count("<details>") == markup.count("</details>")
        assert f"{quote}\n" in [token.content for token in tokens if token.type == "fence"]


def test_marker_does_not_contain_secret(pull_request):
    pull_request.post_findings(
        make_reproduced_finding(REPRO | {"command": f"check {TOKEN}"}, claim=TOKEN)
    )
    body = pull_request.github.inline[0]["body"]
    assert TOKEN not in body + decode_marker(FindingMarker, body).model_dump_json()
