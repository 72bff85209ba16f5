"""Comments that 0.1.0 posted are still recognised, and new markers have the same fields.

comments-1/ has a pull request and the comments of `pr 1 --post` in 0.1.0, with `max_inline = 1`:
one finding is inline, and one is stored in the summary's marker. Never edit those fixtures.
"""

import base64
import json
import re
import zlib
from pathlib import Path

import pytest

from tests.hosting.local_github import BOT_LOGIN, LocalGitHub
from tests.model_server import make_submit_call
from tests.repos import Repo
from tests.stored.restore import select_fields

FIXTURES = Path(__file__).with_name("comments-1")
RELEASED_COMMENTS = json.loads((FIXTURES / "comments.json").read_text())
RELEASED_INLINE_BODY = RELEASED_COMMENTS["inline"][0]["body"]
RELEASED_SUMMARY_BODY = RELEASED_COMMENTS["comments"][0]["body"]


def decode_marker(body):
    """Return the tag and the JSON payload of the marker at the start of `body`."""
    tag, encoded = re.match(r"<!-- reviewgraph:(\w+) ([A-Za-z0-9+/=]+) -->\n", body).groups()
    return tag, json.loads(zlib.decompress(base64.b64decode(encoded)))


INLINE_FINDING = decode_marker(RELEASED_INLINE_BODY)[1]["finding"]
SUMMARY_FINDING = decode_marker(RELEASED_SUMMARY_BODY)[1]["raised"][0]["finding"]


def report_both_findings(request):
    if request.role == "finder":
        fields = ("path", "quote", "title", "claim", "severity")
        findings = (INLINE_FINDING, SUMMARY_FINDING)
        return make_submit_call(
            findings=[{name: finding[name].strip() for name in fields} for finding in findings]
        )
    if request.role != "verifier":
        return make_submit_call(groups=[])
    if SUMMARY_FINDING["title"] in request.task:
        quote = {name: SUMMARY_FINDING[name] for name in ("path", "quote")}
        return make_submit_call(reason="By reading.", quotes=[quote], verdict="confirmed")
    repro = INLINE_FINDING["evidence"]["repro"]
    return make_submit_call(reason="It skips one.", repro=repro, verdict="confirmed")


@pytest.fixture
def source_repo(tmp_path):
    repo = Repo(tmp_path / "source")
    repo.run_git("fetch", "-q", "--update-head-ok", FIXTURES / "commits.bundle", "refs/*:refs/*")
    repo.run_git("checkout", "-q", "--force", "change")
    return repo


@pytest.fixture
def github(source_repo, tmp_path):
    with LocalGitHub(tmp_path / "github", source_repo.path) as server:
        server.push_pull_request(source_repo.path, "change")
        yield server


@pytest.fixture
def post_review(cli, model, github, tmp_path):
    def run_pr_command(script):
        model.script = script
        arguments = ("pr", "1", "--post", "--lens", "correctness", "--format", "json")
        result = cli(
            github.create_clone(tmp_path / "clone"), *arguments, env=model.env | github.env
        )
        assert result.code == 0, result.err
        return result.json

    return run_pr_command


@pytest.fixture
def released_comments(source_repo, github):
    """The comments of 0.1.0, followed by an unrelated push."""
    for collection, comments in RELEASED_COMMENTS.items():
        for fields in comments:
            github.add_comment(getattr(github, collection), BOT_LOGIN, **fields)
    source_repo.create_commit("Add notes", {"notes.txt": "unrelated\n"})
    github.push_pull_request(source_repo.path, "change")


def get_titles(findings):
    return [finding["title"] for finding in findings]


@pytest.mark.usefixtures("released_comments")
def test_released_comments_are_not_duplicated(github, post_review):
    report = post_review(report_both_findings)

    assert get_titles(report["findings"]) == get_titles([INLINE_FINDING, SUMMARY_FINDING])
    assert [comment["path"] for comment in github.inline].count(INLINE_FINDING["path"]) == 1
    (summary,) = github.comments
    assert summary["body"] != RELEASED_SUMMARY_BODY


@pytest.mark.usefixtures("released_comments")
def test_findings_in_released_markers_stay_open_when_the_model_misses_them(post_review):
    report = post_review(lambda _: make_submit_call(findings=[]))

    assert get_titles(report["findings"]) == get_titles([INLINE_FINDING, SUMMARY_FINDING])


@pytest.mark.usefixtures("released_comments")
def test_resolved_released_comment_stays_dismissed(github, post_review):
    github.resolved[github.inline[0]["id"]] = "maintainer"

    report = post_review(report_both_findings)

    assert get_titles(report["findings"]) == [SUMMARY_FINDING["title"]]
    assert get_titles(report["dropped"]) == [INLINE_FINDING["title"]]
    assert [comment["path"] for comment in github.inline].count(INLINE_FINDING["path"]) == 1


def test_new_markers_have_the_released_tags_and_fields(github, post_review):
    post_review(report_both_findings)

    (inline,), (summary,) = github.inline, github.comments
    for comment, released_body in (inline, RELEASED_INLINE_BODY), (summary, RELEASED_SUMMARY_BODY):
        tag, payload = decode_marker(comment["body"])
        expected_tag, expected_payload = decode_marker(released_body)
        if tag == "summary":
            expected_payload["started"] = payload["started"]
        assert tag == expected_tag
        assert select_fields(payload, expected_payload) == expected_payload
