"""Execute tool calls. The model's files are a commit, and every change creates a new commit."""

import asyncio
from functools import cache
from typing import Any, NamedTuple

from reviewgraph.agent.reading import normalize_path, read_path, search_files
from reviewgraph.agent.schemas import ToolCallError, get_json_schema, parse_arguments
from reviewgraph.agent.task import AgentTask, SubtaskResult
from reviewgraph.agent.tool_arguments import (
    BUILT_IN_TOOLS,
    EditArguments,
    ReadArguments,
    RevisionArguments,
    RunArguments,
    SearchArguments,
    WriteArguments,
)
from reviewgraph.engine.node import Node
from reviewgraph.errors import ReviewgraphError
from reviewgraph.git.commits import EditError
from reviewgraph.git.edits import apply_edits, write_file
from reviewgraph.git.repository import Repository
from reviewgraph.llm.messages import Json, ToolCall
from reviewgraph.llm.tool_schemas import build_tool_definition
from reviewgraph.paths import matches_patterns
from reviewgraph.records import Commit, Edit
from reviewgraph.source.preservation import apply_command_changes
from reviewgraph.text.formatting import format_list
from reviewgraph.text.masking import MASK, make_excerpt
from reviewgraph.workspace.workspace import Workspace, open_workspace

MAX_CALLS_PER_TURN = 24
MAX_RESULT_LENGTH = 28_000
MAX_OUTPUT_LENGTH = 12_000
COMMAND_TIMEOUT_SECONDS = 120


class ToolResult(NamedTuple):
    """The text to return to the model, and the commit after the call."""

    text: str
    commit: Commit
    denied_paths: tuple[str, ...] = ()
    command_tree: str | None = None
    """The tree that a command ran on, if the text is a command's output."""
    subtask: SubtaskResult | None = None
    is_malformed_call: bool = False
    """Whether the call named an unavailable tool or had invalid arguments."""


def format_tool_output(text: str, limit: int = MAX_RESULT_LENGTH) -> str:
    """Return `text` masked, truncated to `limit` characters, and never empty."""
    return make_excerpt(text, limit) or "(no output)"


def is_path_writable(writable: tuple[str, ...] | None, path: str) -> bool:
    """Return whether `path` matches a path or pattern in `writable`. None allows every path."""
    if writable is None or path in writable:
        return True
    # Anchor plain names: as a pattern, `util.py` would also match every `*/util.py`.
    patterns = (entry if "/" in entry or "*" in entry else f"/{entry}" for entry in writable)
    return matches_patterns(tuple(patterns), path)


class ToolExecutor:
    """The tools of one conversation: the role's built-in tools and the task's extra tools."""

    def __init__(self, node: Node, task: AgentTask) -> None:
        self._node = node
        self._task = task
        self._extra_tools = {extra.name: extra for extra in task.extra_tools}
        # The order is fixed so that sibling steps' requests have the same prefix.
        self._built_in_names = [name for name in BUILT_IN_TOOLS if name in task.role.tools]
        self.definitions = [
            _build_built_in_definition(name, task.base is not None) for name in self._built_in_names
        ] + [
            build_tool_definition(extra.name, extra.description, get_json_schema(extra.arguments))
            for extra in task.extra_tools
        ]

    async def execute_call(self, call: ToolCall, commit: Commit, index: int) -> ToolResult:
        """Execute `call`, which is at `index` in its reply, on the files of `commit`."""
        try:
            if index >= MAX_CALLS_PER_TURN:
                raise ToolCallError(
                    f"Not carried out: make at most {MAX_CALLS_PER_TURN} calls at once."
                )
            result = await self._dispatch_call(call, commit)
        except (ToolCallError, EditError) as error:
            result = ToolResult(f"Error: {error}", commit)
        return result._replace(text=format_tool_output(result.text))

    async def resolve_tree_id(self, commit: Commit) -> str:
        return await asyncio.to_thread((await self._get_workspace()).repository.get_tree_id, commit)

    async def _get_workspace(self) -> Workspace:
        return await self._node.context.get_resource(open_workspace)

    async def _dispatch_call(self, call: ToolCall, commit: Commit) -> ToolResult:
        try:
            arguments = self._parse_call(call)
        except ToolCallError as error:
            return ToolResult(f"Error: {error}", commit, is_malformed_call=True)
        if extra := self._extra_tools.get(call.name):
            output = await extra.call(arguments)
            if isinstance(output, str):
                return ToolResult(output, commit)
            return ToolResult(output.text, output.commit, subtask=output)
        if isinstance(arguments, RunArguments):
            return await self._run_command(arguments, commit)
        repository = (await self._get_workspace()).repository
        if isinstance(arguments, EditArguments | WriteArguments):
            return await asyncio.to_thread(self._modify_file, repository, commit, arguments)
        return ToolResult(
            await asyncio.to_thread(self._read_or_search, repository, commit, arguments), commit
        )

    def _parse_call(self, call: ToolCall) -> Any:
        if extra := self._extra_tools.get(call.name):
            return parse_arguments(extra.arguments, call.arguments)
        if call.name not in self._built_in_names:
            names = ", ".join([*self._built_in_names, *self._extra_tools, "submit"])
            raise ToolCallError(f"You have no tool called {call.name}. Yours are: {names}.")
        return parse_arguments(BUILT_IN_TOOLS[call.name], call.arguments)

    def _select_base(self, arguments: RevisionArguments) -> Commit | None:
        """Return the base commit if `arguments` select it, and otherwise None."""
        if arguments.at == "base" and self._task.base is None:
            raise ToolCallError("This task has no base. Leave `at` out.")
        return self._task.base if arguments.at == "base" else None

    def _read_or_search(
        self, repository: Repository, commit: Commit, arguments: ReadArguments | SearchArguments
    ) -> str:
        commit = self._select_base(arguments) or commit
        if isinstance(arguments, ReadArguments):
            return read_path(repository, commit, arguments)
        try:
            return search_files(repository, commit, arguments)
        except ReviewgraphError as error:  # The pattern is invalid or too slow.
            raise ToolCallError(str(error)) from None

    def _modify_file(
        self, repository: Repository, commit: Commit, arguments: EditArguments | WriteArguments
    ) -> ToolResult:
        path = normalize_path(arguments.path)
        if not is_path_writable(self._task.writable, path):
            message = f"Refused: {self._describe_writable_paths()}, and not {path}."
            return ToolResult(message, commit, (path,))
        if isinstance(arguments, EditArguments):
            edit = Edit(path=path, old=arguments.old, new=arguments.new)
            return ToolResult(f"Edited {path}.", apply_edits(repository, commit, [edit]))
        return ToolResult(f"Wrote {path}.", write_file(repository, commit, path, arguments.content))

    async def _run_command(self, arguments: RunArguments, commit: Commit) -> ToolResult:
        workspace = await self._get_workspace()
        if reason := await workspace.get_unavailable_reason():
            raise ToolCallError(f"No command can be run here. {reason}")
        if "\0" in arguments.command or len(arguments.command.encode()) > 100_000:
            raise ToolCallError("A command must be under 100 kB, with no NUL character.")
        repository, target = workspace.repository, commit
        if base := self._select_base(arguments):
            target = await asyncio.to_thread(self._copy_new_files, repository, base, commit)
        execution = await workspace.run_command(
            target, arguments.command, timeout=COMMAND_TIMEOUT_SECONDS, keep_changes=base is None
        )
        status_line = (
            f"Stopped after {COMMAND_TIMEOUT_SECONDS} s."
            if execution.timed_out
            else f"Exit code {execution.exit_code}."
        )
        result = ToolResult("", commit)
        if base is None and execution.commit != commit:
            if execution.stop_reason:
                result = ToolResult("Its changes were discarded, as they may be partial.", commit)
            else:
                result = await asyncio.to_thread(
                    self._discard_disallowed_changes,
                    repository,
                    commit,
                    execution.commit,
                    arguments.command,
                )
        output = format_tool_output(execution.output.rstrip(), MAX_OUTPUT_LENGTH)
        text = "\n".join(filter(None, (status_line, output, result.text)))
        return result._replace(text=text, command_tree=await self.resolve_tree_id(target))

    def _copy_new_files(self, repository: Repository, base: Commit, commit: Commit) -> Commit:
        """Return `base` plus the files that the model created in `commit`, such as its scripts."""
        start = self._task.commit
        created_paths = [
            path
            for path in repository.list_changed_paths(start, commit)
            if repository.read_bytes(start, path) is None
        ]
        return repository.copy_paths(base, commit, created_paths) if created_paths else base

    def _discard_disallowed_changes(
        self, repository: Repository, before: Commit, after: Commit, command: str
    ) -> ToolResult:
        """Discard the changes in `before..after` that add `MASK` or are to non-writable paths."""
        changed = repository.list_changed_paths(before, after)
        denied_paths = tuple(
            path for path in changed if not is_path_writable(self._task.writable, path)
        )
        masked_paths = [
            path
            for path in changed
            if MASK in (repository.read_text(after, path) or "")
            and MASK not in (repository.read_text(before, path) or "")
        ]
        notes = []
        if denied_paths:
            reason = self._describe_writable_paths()
            notes.append(f"Changes to {format_list(denied_paths, 10)} were discarded: {reason}.")
        if masked_paths:
            notes.append(
                f"Changes to {format_list(masked_paths, 10)} were discarded: "
                f"{MASK} is not real code."
            )
        allowed_paths = sorted(set(changed).difference(denied_paths, masked_paths))
        try:
            after, is_restored = apply_command_changes(
                repository, before, after, allowed_paths, command
            )
        except EditError as error:
            notes.append(f"All of the command's changes were discarded: {error}")
            return ToolResult("\n".join(notes), before, denied_paths)
        if is_restored:
            notes.append(
                "The original encodings and line endings were restored. If the task is to "
                "convert them, end the command with `# convert line endings` or `# re-encode`."
            )
        return ToolResult("\n".join(notes), after, denied_paths)

    def _describe_writable_paths(self) -> str:
        allowed = format_list(self._task.writable or (), 10)
        return f"you may change only {allowed}" if allowed else "you may change no file"


@cache
def _build_built_in_definition(name: str, has_base: bool) -> Json:
    schema = dict(get_json_schema(BUILT_IN_TOOLS[name]))
    description = " ".join(schema.pop("description").split())
    properties = dict(schema["properties"])
    if (at_schema := properties.pop("at", None)) and has_base:
        properties["at"] = at_schema
    return build_tool_definition(name, description, schema | {"properties": properties})
