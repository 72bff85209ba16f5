"""Record the fixtures of the current storage format: `python -m tests.stored.record`.

Run it once for every new format.
"""

import os
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from reviewgraph.engine.journal import MIGRATIONS
from tests.command import Command
from tests.guards.scenarios import SCENARIOS
from tests.model_server import ModelServer
from tests.stored.restore import JOURNAL_PATH

UNAPPROVED_MIGRATION_ARGS = [
    argument for argument in SCENARIOS["migrate"].args if argument != "--yes"
]


def record_run(output_directory, scenario, *args):
    """Run `scenario` with `args`, and save its journal, its commits and the report from `show`."""
    output_directory.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as directory, ModelServer(scenario.script) as model:
        repo, cli = scenario.project(Path(directory)), Command()
        cli(repo.path, *args, env=model.env | {"VIRTUAL_ENV": sys.prefix})
        report = cli(repo.path, "show", "--format", "json").out
        # The run's commits are in the run store. Copy them so that one bundle contains everything.
        (run_store,) = repo.path.glob(".git/reviewgraph/runs-*.git")
        repo.run_git("fetch", "-q", run_store, "refs/reviewgraph/*:refs/reviewgraph/*")
        repo.run_git("bundle", "create", output_directory / "commits.bundle", "--all")
        with closing(sqlite3.connect(repo.path / JOURNAL_PATH)) as journal:
            statements = [*journal.iterdump(), f"PRAGMA user_version = {len(MIGRATIONS)};\n"]
        for name, text in (("report.json", report), ("journal.sql", "\n".join(statements))):
            (output_directory / name).write_text(text.replace(directory, "/project"))


if __name__ == "__main__":
    format_directory = Path(__file__).with_name(f"format-{len(MIGRATIONS)}")
    os.environ["XDG_CONFIG_HOME"] = os.devnull
    for name, scenario in SCENARIOS.items():
        record_run(format_directory / name, scenario, *scenario.args)
    record_run(format_directory / "waiting", SCENARIOS["migrate"], *UNAPPROVED_MIGRATION_ARGS)
