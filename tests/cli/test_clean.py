"""`clean --older-than` and `clean --max-size`."""

import os
import sqlite3
import time
from contextlib import closing

import pytest

JSON = ("--format", "json")
DAY_SECONDS = 24 * 3600


def list_run_ids(cli, repo):
    return [run["run_id"] for run in cli(repo.path, "runs", *JSON).json]


def create_run(cli, repo, age_days):
    """Review 1 MB of incompressible uncommitted data, and backdate the run by `age_days`."""
    repo.write_files({"data.bin": b"\0" + os.urandom(1_000_000)})
    repo.run_git("add", "data.bin")  # An untracked file would be scanned for credentials.
    run_id = cli(repo.path, "review", "--model", "none", *JSON).json["run_id"]
    created = time.time() - age_days * DAY_SECONDS
    statement = (
        "UPDATE runs SET created = ?, record = json_set(record, '$.created', ?) WHERE id = ?"
    )
    with closing(sqlite3.connect(repo.state_dir / "journal.sqlite", autocommit=True)) as journal:
        journal.execute(statement, (created, created, run_id))
    return run_id


def test_older_than_removes_only_older_runs_and_environments(cli, change):
    _, recent_id = create_run(cli, change, 40), create_run(cli, change, 20)
    environments = change.state_dir / "environments"
    for name, age_days in (("old", 40), ("recent", 20)):
        (environments / name).mkdir(parents=True)
        os.utime(environments / name, (0, time.time() - age_days * DAY_SECONDS))

    assert "Removed 1 run" in cli(change.path, "clean", "--older-than", "30d").out

    assert list_run_ids(cli, change) == [recent_id]
    assert [path.name for path in environments.iterdir()] == ["recent"]


def test_max_size_removes_the_oldest_runs_and_their_commits(cli, change):
    run_ids = [create_run(cli, change, age_days) for age_days in (3, 2, 1)]
    assert "Removed 0 runs" in cli(change.path, "clean", "--max-size", "1GB").out

    output = cli(change.path, "clean", "--max-size", "1.9MB").out

    assert ("Removed 2 runs" in output, "over the limit" in output) == (True, False)
    assert list_run_ids(cli, change) == run_ids[2:]
    assert "over the limit" in cli(change.path, "clean", "--max-size", "0MB").out


@pytest.mark.parametrize(
    ("arguments", "expected_error"),
    [
        (("--older-than", "30"), "'30' is not a number with a unit: h, d, w."),
        (("--max-size", "1d"), "kB, MB, GB"),
        (("--all", "--older-than", "1d"), "cannot be combined"),
    ],
)
def test_invalid_limit_is_a_usage_error(cli, tmp_path, arguments, expected_error):
    result = cli(tmp_path, "clean", *arguments)
    assert (result.code, expected_error in result.err) == (2, True)
