import pytest

from tests.repos import make_change


@pytest.fixture
def run_review(cli, tmp_path):
    """A function that reviews the change from `base` to `head` with no model, and returns JSON."""

    def review_change(base, head, *options):
        repo = make_change(tmp_path / "project", base, head)
        result = cli(repo.path, "review", "main", "--format", "json", *options)
        assert result.code == 0, result.err
        return result.json

    return review_change
