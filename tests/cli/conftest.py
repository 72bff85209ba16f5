import pytest

from tests.review.sample_project import BUGGY_LINE, make_shop_repo, make_verdict_reply

LENS = "---\ndescription: Looks at prices.\n---\nFind wrong prices.\n"


@pytest.fixture
def change(tmp_path):
    """A change with one lens and no analyzers, so that a review starts no sandbox."""
    config_files = {
        ".reviewgraph/lenses/correctness.md": LENS,
        ".reviewgraph/config.toml": 'lenses = ["correctness"]\n',
    }
    return make_shop_repo(tmp_path / "shop", config_files, {"poetry.lock": "locked\n"})


@pytest.fixture
def traced():
    """A verifier's reply that produces a traced finding of medium severity, with no repro."""
    return make_verdict_reply(quotes=[{"path": "shop.py", "quote": BUGGY_LINE.strip()}])
