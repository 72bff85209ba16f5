"""Helpers that let synchronous tests use a real `Workspace` on a real repository."""

import asyncio
import shutil
import venv
from collections.abc import Awaitable, Callable
from contextlib import closing
from importlib.metadata import distribution
from pathlib import Path

from reviewgraph.git.repository import Repository
from reviewgraph.settings import Settings
from reviewgraph.workspace.testing.results import Execution, TestReport
from reviewgraph.workspace.workspace import Workspace

# The suite starts pytest in the sandbox hundreds of times, and a third of each start is garbage
# collection. The unraisableexception plugin forces several collections.
DISABLE_GC = """\
import atexit, gc; gc.disable(); atexit.register(gc.freeze)
import os; os.environ["PYTEST_ADDOPTS"] = "-p no:unraisableexception"
"""


def run_in_workspace[T](
    repo, scenario: Callable[[Workspace], Awaitable[T]], journal=None, **settings
) -> T:
    """Open a workspace on `repo` with `settings`, and return `await scenario(workspace)`."""

    async def main():
        with closing(Repository.from_checkout(repo.path)) as repository:
            async with Workspace(repository, Settings(**settings), journal) as workspace:
                return await scenario(workspace)

    return asyncio.run(main())


def run_command(repo, command, settings=None, **options) -> Execution:
    """Run `command` on the HEAD of `repo` in a new workspace."""

    async def run_on_head(workspace: Workspace):
        return await workspace.run_command(repo.run_git("rev-parse", "HEAD"), command, **options)

    return run_in_workspace(repo, run_on_head, **settings or {})


def run_suite(repo, settings=None, **options) -> TestReport:
    """Run the tests on the HEAD of `repo` in a new workspace."""

    async def run_on_head(workspace: Workspace):
        return await workspace.run_tests(repo.run_git("rev-parse", "HEAD"), **options)

    return run_in_workspace(repo, run_on_head, **settings or {})


def stringify_keys(values_by_test):
    return {str(test): value for test, value in values_by_test.items()}


def make_venv(path):
    """Create an empty virtual environment at `path`, and return its site-packages directory."""
    venv.create(path, symlinks=True)
    return next(Path(path).glob("lib/python*/site-packages"))


def make_pytest_venv(path):
    """Create a virtual environment at `path` with only pytest, and return `path`.

    With the plugins of reviewgraph's environment, pytest takes twice as long to start.
    """
    site = make_venv(path)
    for name in ("pytest", "pluggy", "iniconfig", "packaging", "pygments"):
        installed = distribution(name)
        for entry in {file.parts[0] for file in installed.files} - {"..", "__pycache__"}:
            source = installed.locate_file(entry)
            (shutil.copytree if source.is_dir() else shutil.copy2)(source, site / entry)
    (site / "disable_gc.pth").write_text(DISABLE_GC)
    return path
