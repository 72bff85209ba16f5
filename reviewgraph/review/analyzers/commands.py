"""Run a command that prints SARIF on head and base, and report the results that are new."""

import asyncio
import json
import re
from collections.abc import Sequence
from functools import cache, partial

from reviewgraph.engine.node import Node
from reviewgraph.errors import ReviewgraphError
from reviewgraph.git.diff import FileDiff, compute_diff
from reviewgraph.records import Commit
from reviewgraph.review.analyzers.job import AnalyzerJob, report_candidates
from reviewgraph.review.analyzers.sarif import SarifResult, find_new_results, parse_results
from reviewgraph.review.records import Analysis, Evidence, Finding
from reviewgraph.sandbox.user_tools import (
    MountedCommand,
    expand_paths_in_batches,
    mount_first_program,
)
from reviewgraph.source.file import SourceFile
from reviewgraph.text.formatting import format_count
from reviewgraph.text.masking import make_excerpt, replace_invalid_utf8
from reviewgraph.workspace.workspace import Workspace, open_workspace

type Invocation = tuple[MountedCommand, Sequence[FileDiff]]
"""A command, and the files for its `{paths}`."""

_MAX_FINDINGS = 30
_TIMEOUT_SECONDS = 300
_MAX_ARGUMENT_LENGTH = 30_000


class _CommandError(Exception):
    """The command produced no results. The message follows "The analyzer X checked nothing: "."""


async def run_custom_command(node: Node, job: AnalyzerJob) -> Analysis:
    """Run the `command` that a lens defines for `job.analyzer`."""
    workspace = await node.context.get_resource(open_workspace)
    return await CommandAnalyzer(workspace, job).run_step(node)


class CommandAnalyzer:
    """Runs `job.analyzer.command`. A built-in tool overrides the methods after `run_step`."""

    def __init__(self, workspace: Workspace, job: AnalyzerJob) -> None:
        self.workspace = workspace
        self.job = job
        self.read_source = cache(partial(SourceFile.from_commit, workspace.repository))

    async def run_step(self, node: Node) -> Analysis:
        """Report the results that the tool emits on head and not on base."""
        base, head = self.job.change.base, self.job.change.head
        files = await asyncio.to_thread(compute_diff, self.workspace.repository, base, head)
        selected_files = await asyncio.to_thread(self.select_files, files)
        if not selected_files:
            return Analysis()
        if reason := await self.workspace.get_unavailable_reason():
            return Analysis(notes=(reason,))
        invocations = await self.plan_invocations(selected_files)
        try:
            head_results = await self._collect_results(invocations, head)
        except _CommandError as error:
            message = f"The analyzer {self.job.analyzer.name} checked nothing: {error}"
            if node.settings.fail_on:  # A gate must not pass on a check that did not run.
                raise ReviewgraphError(message) from None
            return Analysis(notes=(message,))
        head_results = await asyncio.to_thread(
            self._exclude_unreviewed_results, head_results, files
        )
        if not head_results:
            return Analysis()
        try:
            base_results = await self._collect_results(invocations, base)
        except _CommandError:  # The change itself may add the tool or its configuration.
            added_lines = {file.path: file.added_lines for file in files}
            base_results = []
            head_results = [
                result
                for result in head_results
                if result.start_line in added_lines.get(result.path, ())
            ]
        new_results = await asyncio.to_thread(
            find_new_results,
            base_results,
            head_results,
            files,
            partial(self._get_start_line, base),
            partial(self._get_start_line, head),
        )
        return self._report_results(node, self.filter_results(new_results, base_results))

    def select_files(self, files: Sequence[FileDiff]) -> list[FileDiff]:
        """Return the changed `files` to check: the text files on head that are in `job.paths`."""
        paths = set(self.job.paths)
        return [
            file
            for file in files
            if file.path in paths and file.status != "deleted" and file.kind == "text"
        ]

    async def plan_invocations(self, files: Sequence[FileDiff]) -> list[Invocation]:
        """Return the commands that together check `files`."""
        command = self.job.analyzer.command or ""
        return [(mount_first_program(command, self.workspace.repository.root), files)]

    def filter_results(
        self, new_results: list[SarifResult], base_results: Sequence[SarifResult]
    ) -> list[SarifResult]:
        """Return the `new_results` to report."""
        return new_results

    def format_message(self, result: SarifResult) -> str:
        return result.message

    def is_error(self, result: SarifResult) -> bool:
        """Return whether `result` has medium severity rather than low."""
        return result.level == "error"

    def is_conclusive(self, result: SarifResult) -> bool:
        """Return whether `result` has the evidence level `traced` rather than `unverified`."""
        return True

    async def _collect_results(
        self, invocations: Sequence[Invocation], commit: Commit
    ) -> list[SarifResult]:
        results = []
        for tool, files in invocations:
            if commit == self.job.change.head:
                paths = [file.path for file in files]
            else:
                paths = [file.old_path for file in files if file.status != "added"]
            for command in expand_paths_in_batches(tool.command, paths, _MAX_ARGUMENT_LENGTH):
                results += await _run_tool(self.workspace, commit, tool._replace(command=command))
        return results

    def _exclude_unreviewed_results(
        self, results: Sequence[SarifResult], files: Sequence[FileDiff]
    ) -> list[SarifResult]:
        """Drop the `results` in skipped files, and in files that are empty or missing on head."""
        skipped_paths = {file.path for file in files}.difference(self.job.paths)
        return [
            result
            for result in results
            if result.path not in skipped_paths
            and self.read_source(self.job.change.head, result.path).text
        ]

    def _get_start_line(self, commit: Commit, result: SarifResult) -> str:
        return self.read_source(commit, result.path).get_line(result.start_line)

    def _report_results(self, node: Node, results: Sequence[SarifResult]) -> Analysis:
        findings = sorted(
            map(self._build_finding, sorted(results)),
            key=lambda finding: (finding.evidence.level != "traced", finding.severity == "low"),
        )
        notes = []
        if omitted := findings[_MAX_FINDINGS:]:
            name = self.job.analyzer.name
            notes.append(
                f"The analyzer {name} has {format_count(len(omitted), 'more new result')}."
            )
        return report_candidates(node, self.job, findings[:_MAX_FINDINGS], notes)

    def _build_finding(self, result: SarifResult) -> Finding:
        name = self.job.analyzer.name
        source = self.read_source(self.job.change.head, result.path)
        end_line = min(result.end_line, result.start_line + 10)
        message = make_excerpt(self.format_message(result), 1000).strip()
        return Finding(
            lenses=(self.job.lens,),
            path=replace_invalid_utf8(result.path),
            start_line=result.start_line,
            end_line=end_line,
            severity="medium" if self.is_error(result) else "low",
            title=make_excerpt(message.partition("\n")[0], 1000)[:120],
            claim=f"{name} reports {make_excerpt(result.rule, 200) or 'this'}: {message}",
            quote=source.quote_lines(result.start_line, end_line),
            evidence=Evidence(
                level="traced" if self.is_conclusive(result) else "unverified",
                reason=f"{name} reports it on head and not on base.",
            ),
        )


async def _run_tool(
    workspace: Workspace, commit: Commit, tool: MountedCommand
) -> list[SarifResult]:
    """Run `tool` on `commit`, and parse stdout. Raises _CommandError on timeout or bad SARIF."""
    execution = await workspace.run_command(
        commit,
        f'pwd -P >"$REVIEWGRAPH_OUT/root"\n(\n{tool.command}\n) >"$REVIEWGRAPH_OUT/sarif"',
        timeout=_TIMEOUT_SECONDS,
        artifact_names=("root", "sarif"),
        readable=tool.readable,
    )
    if execution.timed_out:
        raise _CommandError(f"it timed out after {_TIMEOUT_SECONDS} seconds.")
    root = execution.artifacts.get("root", b"/").decode(errors="replace").rstrip("\n")
    stdout = execution.artifacts.get("sarif", b"").decode("utf-8-sig", errors="replace")
    # Launchers such as `npm run` print a banner first.
    json_start = re.search(r"^\s*?(\{)", stdout, re.MULTILINE)
    try:
        log, _ = json.JSONDecoder().raw_decode(stdout, json_start.start(1) if json_start else 0)
        return parse_results(log, root)
    except ValueError, RecursionError:
        message = (
            f"it printed no usable SARIF and exited with code {execution.exit_code}. "
            "Check its `command` in the lens."
        )
        if output := " ".join(make_excerpt(execution.output.strip() or stdout, 300).split()):
            message += f" Output: {output}"
        raise _CommandError(message) from None
