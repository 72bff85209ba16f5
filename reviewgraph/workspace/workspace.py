"""Run commands and tests on any commit, each in a clean worktree in the sandbox."""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from reviewgraph.engine.journal import Journal
from reviewgraph.engine.node import RunContext
from reviewgraph.engine.shared_tasks import SharedTasks
from reviewgraph.git.command import encode_paths
from reviewgraph.git.pool import WorktreePool
from reviewgraph.git.repository import Repository
from reviewgraph.records import Commit, compute_digest
from reviewgraph.sandbox.base import MB, CannotRunError, ResourceLimits, Sandbox, Unconfined
from reviewgraph.sandbox.selftest import select_sandbox
from reviewgraph.sandbox.temporary_directory import create_temporary_directory
from reviewgraph.settings import Settings
from reviewgraph.workspace import artifacts
from reviewgraph.workspace.command import CommandContext, CommandRequest
from reviewgraph.workspace.environment.build_cache import BuildCache
from reviewgraph.workspace.environment.discovery import ProjectEnvironment, find_environment
from reviewgraph.workspace.testing import diagnosis
from reviewgraph.workspace.testing.detection import find_runner, list_test_files
from reviewgraph.workspace.testing.identity import TestId
from reviewgraph.workspace.testing.results import Execution, TestReport
from reviewgraph.workspace.testing.runners import SIMPLE_NODE_COMMAND, TestRunner
lazy from reviewgraph.workspace.environment.setup import install_environment

MIN_SETUP_TIMEOUT = 1800
MAX_VARIABLE_LENGTH = 30_000
IGNORED_FILES = ".ignored-files"
"""An artifact name that requests the NUL-separated paths of the git-ignored files that a command
created. `keep_changes` does not commit those files."""


@asynccontextmanager
async def open_workspace(context: RunContext) -> AsyncIterator[Workspace]:
    """Yield a workspace for the repository and settings of the run in `context`."""
    user_repository = await asyncio.to_thread(Repository.from_checkout, context.root)
    with closing(user_repository):
        repository = user_repository.bind_run(context.run.id)
        async with Workspace(repository, context.run.settings, context.journal) as workspace:
            yield workspace


class Workspace:
    """Runs commands and tests on the commits of `repository`. Use it as an async context manager.

    The sandbox and the environment are initialized on first use. Reports of the full test suite
    are cached in `journal`, if there is one.
    """

    def __init__(
        self, repository: Repository, settings: Settings, journal: Journal | None = None
    ) -> None:
        self.repository, self.settings, self._journal = repository, settings, journal
        self.max_concurrency = min(settings.jobs, settings.test_jobs or os.process_cpu_count() or 1)
        """The maximum number of concurrent commands."""
        self._pool = WorktreePool(repository, self.max_concurrency)
        self.shared_tasks = SharedTasks()
        self._exit_stack = AsyncExitStack()
        self.unusable_reports: dict[Commit, TestReport] = {}
        """The reports of full suite runs that had a `problem`, by commit."""

    async def __aenter__(self) -> Workspace:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.shared_tasks.close()
        await self._exit_stack.aclose()

    async def get_unavailable_reason(self) -> str | None:
        """Return the sandbox or environment error message, or None if commands can run."""
        try:
            await self._get_context_and_cache()
        except CannotRunError as error:
            return str(error)
        return None

    async def get_sandbox(self) -> Sandbox:
        """Return the sandbox. Raise `CannotRunError` if none passes its self-test."""
        if not self.settings.sandbox:
            return Unconfined()
        return await self.shared_tasks.run_once(
            "sandbox", lambda: select_sandbox(self._temporary_directory)
        )

    async def get_environment(self) -> ProjectEnvironment:
        """Return the project's environment, including the packages of a successful `setup`."""
        if self.settings.setup and not await self.get_unavailable_reason():
            context, _ = await self._get_context_and_cache()
            return context.environment
        return await self._discover_environment()

    async def get_runner(self, commit: Commit) -> TestRunner | None:
        """Return the configured or detected test runner at `commit`, or None if there is none."""

        async def detect_runner() -> TestRunner | None:
            python = (await self.get_environment()).python
            command = self.settings.test
            return await asyncio.to_thread(find_runner, self.repository, commit, command, python)

        return await self.shared_tasks.run_once(("runner", commit), detect_runner)

    async def run_command(
        self,
        commit: Commit,
        command: str,
        *,
        timeout: float = 120,
        keep_changes: bool = False,
        trace: bool = False,
        stdin: str | bytes | None = None,
        network: bool = False,
        variables: Mapping[str, str] = frozendict(),
        artifact_names: Sequence[str] = (),
        readable: Sequence[Path] = (),
    ) -> Execution:
        """Run the shell `command` in a clean worktree of `commit`.

        `keep_changes` commits the files that the command changed. `trace` records which Python
        files it executed. `artifact_names` are files to read from $REVIEWGRAPH_OUT afterwards.
        `readable` lists additional host paths to mount read-only.
        """
        if trace:
            variables = {**variables, "REVIEWGRAPH_TRACE": "1"}
        if SIMPLE_NODE_COMMAND.fullmatch(command) and (runner := await self.get_runner(commit)):
            command = runner.add_report_arguments(command)
        limits = self._build_limits(timeout)
        request = CommandRequest(command, limits, stdin, network, variables, readable)
        return await self._execute_request(commit, request, keep_changes, artifact_names)

    async def run_tests(
        self,
        commit: Commit,
        *,
        selected_tests: Sequence[TestId] = (),
        coverage: bool | Collection[str] = False,
        fail_fast: bool = False,
        timeout: float | None = None,
        rerun: bool = False,
    ) -> TestReport:
        """Run `selected_tests` on `commit`, or the full suite if none are selected.

        `coverage` is True to trace all files, or the paths to trace, which is much faster. The full
        suite runs once per tree and environment, unless `rerun` or `fail_fast` is set.
        """
        if not self.settings.run_tests:
            return diagnosis.DISABLED
        context, _ = await self._get_context_and_cache()
        runner = await self.get_runner(commit)
        if not runner:
            return await self._get_no_tests_report(commit)
        tests = () if runner.command_id in selected_tests else selected_tests
        variables = {"REVIEWGRAPH_SUITE": "first" if fail_fast else "all"}
        if coverage:
            paths = "" if coverage is True else "\n".join(sorted(coverage))
            variables["REVIEWGRAPH_COVER"] = paths if len(paths) < MAX_VARIABLE_LENGTH else ""
        command = runner.build_suite_command(sorted({test.file for test in tests}))
        limits = self._build_limits(timeout or self.settings.test_timeout)
        request = CommandRequest(command, limits, variables=variables, selected_tests=tests)

        async def run_suite() -> TestReport:
            execution = await self._execute_request(commit, request)
            files = (
                () if execution.ok else await asyncio.to_thread(self.repository.list_files, commit)
            )
            return diagnosis.build_report(runner, execution, files, has_selection=bool(tests))

        if tests or fail_fast or rerun:
            return await run_suite()
        tree = await asyncio.to_thread(self.repository.get_tree_id, commit)
        fingerprint = context.environment.compute_fingerprint()
        environment_key = context.sandbox.name, fingerprint, limits.memory_bytes
        key = compute_digest("complete test run", tree, command, variables, environment_key)
        report = await self.shared_tasks.run_once(
            (key, limits.timeout), lambda: self._run_suite_cached(key, run_suite)
        )
        if report.no_tests:
            return await self._get_no_tests_report(commit)
        if report.problem and not (coverage or timeout):
            self.unusable_reports[commit] = report
        return report

    async def _get_no_tests_report(self, commit: Commit) -> TestReport:
        files = await asyncio.to_thread(list_test_files, self.repository, commit)
        return diagnosis.UNDETECTED if files else diagnosis.NO_TESTS

    async def _run_suite_cached(
        self, key: str, run_suite: Callable[[], Awaitable[TestReport]]
    ) -> TestReport:
        """Return the journal's report for `key`, or else call `run_suite` and store its report."""
        if self._journal and not self.settings.fresh and (cached := self._journal.read_cache(key)):
            return TestReport.model_validate(cached)
        report = await run_suite()
        if report.interrupted:  # An external kill, as by the OOM killer, rarely happens twice.
            report = await run_suite()
        if self._journal and not report.problem:
            self._journal.write_cache(key, report.model_dump(mode="json"))
        return report

    async def _execute_request(
        self,
        commit: Commit,
        request: CommandRequest,
        keep_changes: bool = False,
        artifact_names: Sequence[str] = (),
    ) -> Execution:
        """Lease a worktree of `commit`, run `request` in it and read the artifacts."""
        context, build_cache = await self._get_context_and_cache()
        async with (
            self._pool.lease_worktree(commit) as worktree,
            context.create_command_directory() as command_directory,
        ):
            worktree_path, output_directory = worktree.path.resolve(), command_directory / "out"
            await build_cache.prepare_go_cache(request, worktree_path, output_directory)
            result = await context.run_request(request, worktree_path, command_directory)
            if keep_changes:
                commit = await asyncio.to_thread(worktree.create_snapshot)
            root = context.get_worktree_target(worktree_path)
            events = await asyncio.to_thread(artifacts.read_events, output_directory)
            await build_cache.schedule_compilation(events, worktree.commit, root)
            execution = await asyncio.to_thread(
                artifacts.build_execution,
                result,
                commit,
                output_directory,
                root,
                events,
                artifact_names,
            )
            if keep_changes and IGNORED_FILES in artifact_names:
                ignored_paths = await asyncio.to_thread(worktree.list_ignored_files)
                execution.artifacts[IGNORED_FILES] = encode_paths(ignored_paths)
            return execution

    async def _get_context_and_cache(self) -> tuple[CommandContext, BuildCache]:
        return await self.shared_tasks.run_once("context", self._create_context_and_cache)

    async def _create_context_and_cache(self) -> tuple[CommandContext, BuildCache]:
        repository, settings = self.repository, self.settings
        sandbox, environment = await asyncio.gather(
            self.get_sandbox(), self._discover_environment()
        )
        cache_directory = repository.state_dir / "caches"
        (cache_directory / "bytecode").mkdir(parents=True, exist_ok=True)
        context = CommandContext(
            sandbox,
            environment,
            checkout=repository.root,
            private_paths=(repository.git_dir, repository.state_dir),
            cache_directory=cache_directory,
            temporary_directory=self._temporary_directory,
        )
        if settings.setup:
            commit = settings.setup_commit or await asyncio.to_thread(repository.create_snapshot)
            limits = self._build_limits(max(MIN_SETUP_TIMEOUT, settings.test_timeout))
            environment = await install_environment(
                context, self._pool, repository, commit, settings.setup, limits
            )
            context = replace(context, environment=environment)
        build_cache = BuildCache(context, repository)
        self._exit_stack.push_async_callback(build_cache.close)
        return context, build_cache

    async def _discover_environment(self) -> ProjectEnvironment:
        return await self.shared_tasks.run_once(
            "environment",
            lambda: asyncio.to_thread(find_environment, self.repository, self.settings),
        )

    @cached_property
    def _temporary_directory(self) -> Path:
        return self._exit_stack.enter_context(create_temporary_directory())

    def _build_limits(self, timeout: float) -> ResourceLimits:
        return ResourceLimits(timeout=timeout, memory_bytes=self.settings.memory_mb * MB)
