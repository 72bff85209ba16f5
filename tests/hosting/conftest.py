import pytest

from tests.hosting.local_github import LocalGitHub
from tests.hosting.pull_request_driver import PullRequestDriver
from tests.hosting.sample_project import create_sample_repo


@pytest.fixture
def pull_request(tmp_path, monkeypatch):
    """Pull request 1 of the sample project, on a local GitHub that the environment points to."""
    source = create_sample_repo(tmp_path / "source")
    with LocalGitHub(tmp_path / "github", source.path, enterprise=True) as github:
        for name, value in github.env.items():
            monkeypatch.setenv(name, value)
        yield PullRequestDriver(source, github, tmp_path)
