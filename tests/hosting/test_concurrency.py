"""Concurrent runs and multiple jobs on one pull request."""

from reviewgraph.hosting.github.client import GitHubClient
from tests.hosting.sample_project import TABLE_PATH, make_finding, make_table


def test_concurrent_runs_post_one_comment_per_finding_and_one_summary(pull_request, monkeypatch):
    reworded = make_finding(10, title="Other words", claim="Quite new.")
    pending_runs = {
        "reviews": pull_request.create_run(reworded, make_finding(50), make_finding(20))
    }
    create_resource = GitHubClient.create_resource

    def create_after_other_run(client, path, *arguments):
        if other_run := pending_runs.pop(path.rpartition("/")[2], None):
            pull_request.publish_run(other_run)
        return create_resource(client, path, *arguments)

    monkeypatch.setattr(GitHubClient, "create_resource", create_after_other_run)
    review = pull_request.post_findings(make_finding(10), make_finding(30), make_finding(40))
    assert review.status == "complete"
    assert sorted(pull_request.inline_lines) == [10, 30, 50]
    assert sorted(finding.start_line for finding in review.findings) == [10, 20, 30, 40, 50]
    assert "5 findings" in pull_request.summary

    pull_request.github.comments.clear()
    pending_runs["comments"] = pull_request.create_run(make_finding(20))
    assert pull_request.post_findings(make_finding(40)).status == "complete"
    assert "Customers get row_20" in pull_request.summary
    assert "Customers get row_40" in pull_request.summary


def test_jobs_have_separate_summaries_and_findings(pull_request):
    pull_request.post_findings(make_finding(10), make_finding(20), lens="correctness")
    (first_summary,) = pull_request.summaries
    leak = make_finding(10, lenses=("security",), title="A rate leaks", claim="Anyone can read it.")
    assert pull_request.post_findings(leak, lens="security").findings == (leak,)
    assert pull_request.inline_lines == [10, 10]
    assert pull_request.summaries[0] == first_summary
    assert "not checked by this run" in pull_request.summaries[1]
    # The commit is the same, so a model that misses them has not shown that they are fixed.
    assert len(pull_request.post_findings(lens="correctness").findings) == 2
    assert len(pull_request.summaries) == 2
    assert pull_request.inline_lines == [10, 10]


def test_run_against_previous_base_does_not_replace_newer_summary(pull_request):
    parent = pull_request.head
    pull_request.push_files({"notes.txt": "unrelated\n"})
    outdated_run = pull_request.create_run(make_finding(10))
    pull_request.set_base(parent)
    pull_request.post_findings()
    pull_request.publish_run(outdated_run)
    assert "No findings" in pull_request.summary
    assert not pull_request.inline_lines


def test_maintainer_run_reuses_action_threads_without_editing_them(pull_request):
    pull_request.post_findings(make_finding(10), make_finding(30))
    pull_request.github.login = "maintainer"
    pull_request.push_files({TABLE_PATH: make_table([10])})
    assert len(pull_request.post_findings(make_finding(10)).findings) == 1
    assert pull_request.inline_lines == [10, 30]
    assert "[closed" in pull_request.summary
