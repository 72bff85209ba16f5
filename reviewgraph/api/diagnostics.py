"""The checks of `doctor`: git, the settings, the endpoint, the sandbox and the project's tests."""

import asyncio
import shutil
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple, Unpack

from reviewgraph.api.calls import isolate_call
from reviewgraph.api.configuration import load_checkout_lenses, read_checkout_config
from reviewgraph.api.options import DiagnosticOptions, check_options, get_setting_overrides
from reviewgraph.api.session import open_session
from reviewgraph.engine.event_loop import run_coroutine
from reviewgraph.errors import ReviewgraphError
from reviewgraph.git.command import INSTALL_HINT, Git
from reviewgraph.git.repository import Repository
from reviewgraph.llm import endpoint
from reviewgraph.llm.health import probe_models
from reviewgraph.records import Commit
from reviewgraph.sandbox.base import CannotRunError
from reviewgraph.settings import Settings, load_settings
from reviewgraph.workspace.testing.diagnosis import NO_TESTS
from reviewgraph.workspace.testing.identity import TestId
from reviewgraph.workspace.workspace import Workspace

NONEXISTENT_TEST = TestId("no test has this name")


class Diagnostic(NamedTuple):
    """The result of one check."""

    name: str
    ok: bool
    detail: str
    """What the check detected, or the problem and how to fix it."""


@isolate_call
def run_diagnostics(
    *, repository: str | Path = ".", **options: Unpack[DiagnosticOptions]
) -> tuple[Diagnostic, ...]:
    """Check the installation and the repository. A failed check does not stop the others.

    If an endpoint is configured, this sends one small request to each model.
    """
    check_options(options, DiagnosticOptions)
    results, checkout, settings = [_check_git()], None, Settings()
    with ExitStack() as stack:
        if results[0].ok:
            try:
                session = stack.enter_context(open_session(repository))
                _, notes = session.repository.create_snapshot_with_notes()
            except ReviewgraphError as error:
                detail = f"{error} The sandbox check needs a repository."
                results.append(Diagnostic("repository", False, detail))
            else:
                checkout = session.repository
                detail = ". ".join([str(checkout.root), *notes])
                results.append(Diagnostic("repository", True, detail))
        try:
            config = read_checkout_config(checkout) if checkout else None
            settings = load_settings(get_setting_overrides(options), config)
        except ReviewgraphError as error:
            results.append(Diagnostic("settings", False, str(error)))
        else:
            results.append(_check_endpoint(settings))
            if checkout:
                results.append(_check_lenses(checkout))
        if checkout:
            results += run_coroutine(check_workspace(checkout, settings))
    return tuple(results)


async def check_workspace(repository: Repository, settings: Settings) -> list[Diagnostic]:
    """Check the sandbox, the environment and test collection. This runs `setup`, but no test."""
    async with Workspace(repository, settings) as workspace:
        try:
            sandbox = await workspace.get_sandbox()
        except CannotRunError as error:
            return [Diagnostic("sandbox", False, str(error))]
        detail = f"{sandbox.name} passed its self-test" if sandbox.confines else "disabled by you"
        results = [Diagnostic("sandbox", True, detail)]
        if problem := await workspace.get_unavailable_reason():
            return [*results, Diagnostic("environment", False, problem)]
        environment = await workspace.get_environment()
        toolchains = list(environment.toolchains)
        if python := environment.python:
            toolchains.insert(0, f"Python {python.version} from {python.origin} ({python.program})")
        detail = ", ".join(toolchains) or "the system's programs"
        results.append(Diagnostic("environment", True, detail))
        if not repository.find_commit("HEAD"):
            return [*results, Diagnostic("tests", False, str(NO_TESTS.problem))]
        snapshot = await asyncio.to_thread(repository.create_snapshot)
        return [*results, await _check_tests(workspace, snapshot)]


def _check_git() -> Diagnostic:
    if not shutil.which("git"):
        return Diagnostic("git", False, f"It is not on PATH. {INSTALL_HINT}")
    try:
        return Diagnostic("git", True, Git(Path("/")).check_version())
    except ReviewgraphError as error:
        return Diagnostic("git", False, str(error))


def _check_endpoint(requested: Settings) -> Diagnostic:
    try:
        settings = endpoint.resolve_model(requested)
    except ReviewgraphError as error:
        return Diagnostic("endpoint", False, str(error))
    if not settings.has_model:
        hint = f" {endpoint.ENDPOINT_SETUP_HINT}, to use one." if requested.has_model else ""
        return Diagnostic("endpoint", True, f"No model, so only analyzers and codemods run.{hint}")
    if problem := run_coroutine(probe_models(settings)):
        return Diagnostic("endpoint", False, problem)
    address = endpoint.find_endpoint(settings).address
    return Diagnostic("endpoint", True, f"{settings.model} responds at {address}")


def _check_lenses(repository: Repository) -> Diagnostic:
    try:
        lenses = load_checkout_lenses(repository)
    except ReviewgraphError as error:
        return Diagnostic("lenses", False, str(error))
    return Diagnostic("lenses", True, ", ".join(lens.name for lens in lenses))


async def _check_tests(workspace: Workspace, commit: Commit) -> Diagnostic:
    """Check that the test runner is installed and, for Python, that it can import the tests."""
    runner = await workspace.get_runner(commit)
    if not runner:
        return Diagnostic("tests", False, str(NO_TESTS.problem))
    if runner.supports_test_ids:
        report = await workspace.run_tests(commit, selected_tests=[NONEXISTENT_TEST], timeout=120)
        if report.problem:
            return Diagnostic("tests", False, report.problem)
        if report.failures:
            path, output = next(iter(report.failures.items()))
            cause = output.splitlines()[-1].removeprefix("E ").strip() if output else "no output"
            return Diagnostic("tests", False, f"{path} cannot be imported ({cause}). Fix the file.")
    elif program := runner.toolchain:
        toolchains = (await workspace.get_environment()).toolchains
        if program not in toolchains:
            return Diagnostic("tests", False, f"The tests need `{program}`. Add it to PATH.")
    return Diagnostic("tests", True, f"`{runner.command}`")
