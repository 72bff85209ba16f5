"""Helpers that restore a recorded run and compare its data with the current version's."""

import sqlite3
from contextlib import closing

from tests.repos import Repo

JOURNAL_PATH = ".git/reviewgraph/journal.sqlite"


def restore_run(fixture_directory, repo_path):
    """Return a new repository at `repo_path` with the commits and the journal of a recorded run."""
    repo = Repo(repo_path)
    bundle = fixture_directory / "commits.bundle"
    repo.run_git("fetch", "-q", "--update-head-ok", bundle, "refs/*:refs/*")
    repo.run_git("reset", "-q", "--hard")
    journal_path = repo_path / JOURNAL_PATH
    journal_path.parent.mkdir()
    with closing(sqlite3.connect(journal_path)) as journal:
        journal.executescript((fixture_directory / "journal.sql").read_text())
    return repo


def execute_sql(repo, statement, *parameters):
    """Execute `statement` on the journal of `repo`, and return the rows."""
    with closing(sqlite3.connect(repo.path / JOURNAL_PATH, autocommit=True)) as journal:
        return journal.execute(statement, parameters).fetchall()


def select_fields(actual, expected):
    """Return `actual` without the keys that `expected` lacks, at any depth."""
    if isinstance(actual, dict) and isinstance(expected, dict):
        return {key: select_fields(actual[key], expected[key]) for key in actual.keys() & expected}
    if isinstance(actual, list) and isinstance(expected, list) and len(actual) == len(expected):
        return list(map(select_fields, actual, expected, strict=True))
    return actual
