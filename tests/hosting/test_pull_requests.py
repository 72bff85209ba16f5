"""Opening a pull request for a branch."""

import pytest

from reviewgraph.errors import ReviewgraphError, UsageError
from reviewgraph.git.repository import Repository
from reviewgraph.hosting.github.pull_requests import check_project_access, open_pull_request
from tests.hosting.http_handler import InjectedError
from tests.hosting.local_github import run_git
from tests.repos import Repo


def test_open_pull_request_is_idempotent_and_never_force_pushes(pull_request):
    github, clone = pull_request.github, Repo(pull_request.clone)
    github.permissions.add("contents")
    github.injected_errors["pulls/create"] = InjectedError(502, takes_effect=True)
    clone.run_git("checkout", "-qb", "migrated")
    commit = clone.create_commit("Migrate", {"new.py": ""})
    repository = Repository.from_checkout(pull_request.clone)
    for _ in range(2):
        url = open_pull_request(repository, "migrated", "long\n" * 99, "x" * 70_000)
        assert url.endswith("/acme/shop/pull/2")
    assert len(github.pulls) == 2
    clone.run_git("commit", "--amend", "-m", "Other")
    with pytest.raises(ReviewgraphError, match="push"):
        open_pull_request(repository, "migrated", "Title", "")
    assert run_git(github.bare, "rev-parse", "migrated") == commit


def test_check_project_access_rejects_invalid_token(pull_request, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", "expired")
    with pytest.raises(UsageError, match="Bad credentials"):
        check_project_access(Repository.from_checkout(pull_request.clone))
