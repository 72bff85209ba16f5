"""An isolated environment for every test, and the `cli` fixture."""

import os
import sys
from pathlib import Path

import pytest

from tests.command import Command
from tests.workspaces import make_pytest_venv

pytest_plugins = ["tests.model_server"]

REMOVED_VARIABLE_PREFIXES = (
    *("OPENAI_", "GITHUB_", "GH_", "REVIEWGRAPH_", "GIT_", "XDG_", "RUNNER_", "TEMPORAL_"),
    *("FORCE_COLOR", "NO_COLOR", "TTY_", "COLUMNS", "LINES"),
)
GIT_CONFIG = "[user]\nname = Test\nemail = test@example.com\n[init]\ndefaultBranch = main\n"


def _set_home_directory(patch, home):
    (home / ".gitconfig").write_text(GIT_CONFIG)
    patch.setenv("HOME", str(home))


@pytest.fixture(scope="session", autouse=True)
def _clean_environment(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(REMOVED_VARIABLE_PREFIXES)]:
            patch.delenv(name)
        patch.setenv("GIT_CONFIG_NOSYSTEM", "1")
        patch.setenv("VIRTUAL_ENV", str(make_pytest_venv(tmp_path_factory.mktemp("venv"))))
        patch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
        patch.setenv("RUSTUP_HOME", os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup")))
        _set_home_directory(patch, tmp_path_factory.mktemp("home"))
        yield


@pytest.fixture(autouse=True)
def _isolated_home(_clean_environment, tmp_path_factory, monkeypatch):
    _set_home_directory(monkeypatch, tmp_path_factory.mktemp("home"))


@pytest.fixture
def cli(monkeypatch):
    """The CLI runner of tests/command.py, with flakiness reruns disabled: unit tests cover them."""
    monkeypatch.setattr("reviewgraph.review.evidence.determinism.MAX_RERUNS", 0)
    monkeypatch.setattr("reviewgraph.workspace.testing.regressions.EXTRA_RERUN_COUNT", 0)
    command = Command()
    yield command
    command.close()
