"""The client's resources."""

import asyncio
from contextlib import closing

import pytest

from reviewgraph.cluster.client import execute_cluster_run
from reviewgraph.engine.journal import Journal
from reviewgraph.engine.local import create_run
from reviewgraph.errors import UsageError
from reviewgraph.git.repository import Repository
from reviewgraph.records import Record
from reviewgraph.settings import Settings
from tests.repos import Repo


def test_repository_is_closed_when_cluster_run_ends(tmp_path, monkeypatch):
    clone, closed_repositories = Repo(tmp_path / "clone"), []
    monkeypatch.setattr(Repository, "close", lambda self: closed_repositories.append(self))
    run = create_run("review", "Title", "repository", Settings(), Record())
    run = run.model_copy(update={"temporal": "invalid/address"})  # Rejected before connecting.

    with closing(Journal(tmp_path / "state")) as journal, pytest.raises(UsageError, match="URL"):
        asyncio.run(
            execute_cluster_run(run, None, clone.path, journal, print, None, log_message=print)
        )

    assert len(closed_repositories) == 1
