"""The step in which the model or an external agent edits a module."""

import asyncio
from collections.abc import Iterable
from typing import Annotated

from pydantic import Field

from reviewgraph.agent.loop import open_conversation
from reviewgraph.agent.role import AgentLimits, Role
from reviewgraph.agent.task import AgentTask
from reviewgraph.engine.node import Node
from reviewgraph.git.edits import read_text
from reviewgraph.git.encoding import decode_text
from reviewgraph.git.renames import read_changes
from reviewgraph.git.repository import Repository
from reviewgraph.llm.errors import NoAnswerError
from reviewgraph.migrate.answers import Submission
from reviewgraph.migrate.drafts import (
    MAX_SUMMARY_CHARACTERS,
    check_ignored_files,
    restore_encoding_and_line_endings,
    validate_draft,
)
from reviewgraph.migrate.records import DraftPatch, ModuleTask, RoundResult
from reviewgraph.migrate.request import read_agent_variable
from reviewgraph.migrate.tool_output import find_agent_failure
from reviewgraph.patches.command_output import sanitize_output
from reviewgraph.patches.records import CheckFailure
from reviewgraph.patches.user_commands import run_user_command
from reviewgraph.records import Commit, Record
from reviewgraph.sandbox.user_tools import expand_paths
from reviewgraph.text.masking import (
    MASK,
    make_excerpt,
    mask_secrets,
    replace_invalid_utf8,
    truncate_middle,
)
from reviewgraph.text.templates import render_prompt
from reviewgraph.workspace.workspace import IGNORED_FILES, Workspace, open_workspace

# Stored runs and reports call the editor "maker".
EDITOR_ROLE = Role(
    name="maker", tools=("read", "search", "run", "edit", "write"), limits=AgentLimits(turns=40)
)
BLOCKED_CAUSE = "the maker answered `blocked`"
MAX_INLINED_CHARACTERS = 48_000
"""The maximum total size of the files in a prompt. The editor reads larger files with its tools."""
MAX_TASK_VARIABLE_CHARACTERS = 25_000
"""At four bytes per character, this is within the size limit of an environment variable."""
MIN_SECRET_LENGTH = 8
EMPTY_VALUES = ("no", "none", "null", "false", "n/a")
"""Values that models write in a field that should be empty."""


class EditorInput(Record):
    """The input of one editor round."""

    task: Annotated[ModuleTask, Field(alias="work")]
    commit: Commit
    """The commit of the best round so far."""
    failed_rounds: Annotated[tuple[RoundResult, ...], Field(alias="tried")]


async def run_editor(node: Node, editor_input: EditorInput) -> DraftPatch:
    """Run one round of the external agent if there is one, or else of the model."""
    workspace = await node.context.get_resource(open_workspace)
    task = editor_input.task
    agent_task = await asyncio.to_thread(_build_agent_task, workspace.repository, editor_input)
    if task.rules.agent:
        return await _run_external_agent(workspace, task.rules.agent, agent_task, task)
    return await _run_model(node, workspace.repository, agent_task, task)


async def _run_model(
    node: Node, repository: Repository, agent_task: AgentTask, task: ModuleTask
) -> DraftPatch:
    try:
        async with open_conversation(node, agent_task, Submission) as conversation:
            answer = await conversation.request_answer()
    except NoAnswerError as error:
        # Unlike a service error, this fails only the round, and the model's edits are retained.
        failure = CheckFailure(cause="the maker gave no answer", detail=str(error))
        return DraftPatch(
            commit=conversation.commit, rejected_paths=conversation.denied_paths, failure=failure
        )
    reason = sanitize_output(answer.blocked or "")
    if reason.lower() in EMPTY_VALUES:
        reason = ""
    node.set_note(f"blocked: {reason}" if reason else answer.summary)
    draft = DraftPatch(
        commit=conversation.commit,
        summary=make_excerpt(answer.summary, MAX_SUMMARY_CHARACTERS),
        rejected_paths=tuple(map(replace_invalid_utf8, conversation.denied_paths)),
        failure=CheckFailure(cause=BLOCKED_CAUSE, detail=reason) if reason else None,
        is_aborted=bool(reason),
        needs_callers=answer.needs_callers,
    )
    if draft.failure:
        return draft
    # The tools preserve an existing file's encoding and line endings, but cannot detect a rename.
    added_or_deleted = [
        path
        for path in await asyncio.to_thread(repository.list_changed_paths, task.start, draft.commit)
        if not (
            repository.find_entry(task.start, path) and repository.find_entry(draft.commit, path)
        )
    ]
    return await asyncio.to_thread(
        restore_encoding_and_line_endings, repository, task, task.start, draft, added_or_deleted
    )


async def _run_external_agent(
    workspace: Workspace, command: str, agent_task: AgentTask, task: ModuleTask
) -> DraftPatch:
    """Run the agent `command`, and discard its changes if it fails or writes a secret to a file."""
    repository, before = workspace.repository, agent_task.commit
    sections = f"{agent_task.instructions}\n\n{agent_task.shared_prefix}\n\n{agent_task.task}\n"
    prompt_text = mask_secrets(replace_invalid_utf8(sections))
    variables = {name: read_agent_variable(name) for name in task.grants.variables}
    task_variable = truncate_middle(prompt_text.replace("\0", ""), MAX_TASK_VARIABLE_CHARACTERS)
    execution = await run_user_command(
        workspace,
        before,
        command,
        task.module.paths,
        keep_changes=True,
        timeout=EDITOR_ROLE.limits.seconds,
        stdin=prompt_text.encode(),
        network=task.grants.network,
        variables=variables | {"REVIEWGRAPH_TASK": task_variable},
        artifact_names=("blocked", IGNORED_FILES),
    )
    output = replace_invalid_utf8(execution.output)
    blocked_file = execution.artifacts.get("blocked")
    reason = (blocked_file or b"").decode(errors="replace")
    paths = await asyncio.to_thread(repository.list_changed_paths, before, execution.commit)
    changes = await asyncio.to_thread(read_changes, repository, before, execution.commit, paths)
    for name, value in variables.items():
        if len(value) >= MIN_SECRET_LENGTH:
            output, reason = output.replace(value, MASK), reason.replace(value, MASK)
            if _adds_text(changes.values(), value):
                failure = CheckFailure(cause=f"the agent wrote the value of {name} into a file")
                return DraftPatch(commit=before, failure=failure, is_aborted=True)
    if blocked_file is not None:
        failure = CheckFailure(cause=BLOCKED_CAUSE, detail=sanitize_output(reason))
        return DraftPatch(commit=execution.commit, failure=failure, is_aborted=True)
    if error := find_agent_failure(execution):
        detail = sanitize_output(f"{output}\n[The agent {error}. Its changes were discarded.]")
        failure = CheckFailure(cause="the agent failed", detail=detail, command=command)
        return DraftPatch(commit=before, failure=failure)
    if _adds_text(changes.values(), MASK):
        detail = f"{MASK} in the task stands for a secret. Leave that text as the file has it."
        failure = CheckFailure(cause="the agent wrote a mask into a file", detail=detail)
        return DraftPatch(commit=before, failure=failure)
    if ignored_failure := check_ignored_files(task, execution):
        return DraftPatch(commit=before, failure=ignored_failure)
    summary = sanitize_output(output)[-MAX_SUMMARY_CHARACTERS:]
    draft = DraftPatch(commit=execution.commit, summary=summary)
    return await asyncio.to_thread(validate_draft, repository, task, before, draft, command)


def _adds_text(changes: Iterable[Iterable[bytes | None]], text: str) -> bool:
    """Return whether `text` occurs more often in the new content of a file than in the old."""
    counts = ([decode_text(content or b"").count(text) for content in pair] for pair in changes)
    return any(new_count > old_count for old_count, new_count in counts)


def _build_agent_task(repository: Repository, editor_input: EditorInput) -> AgentTask:
    task, commit = editor_input.task, editor_input.commit
    rules, module = task.rules, task.module
    diff = repository.format_patch(task.start, commit) if commit != task.start else ""
    checks = filter(None, (rules.done, *rules.checks))
    examples = _read_inlined_files(repository, task.base, rules.examples)
    return AgentTask(
        role=EDITOR_ROLE,
        instructions=render_prompt("migrate/editor", is_external=rules.agent is not None),
        shared_prefix=render_prompt("migrate/rules", rules=rules, examples=examples),
        task=render_prompt(
            "migrate/module",
            module=module,
            commands=[expand_paths(command, module.paths) for command in checks],
            failed_rounds=editor_input.failed_rounds,
            patch=truncate_middle(diff, MAX_INLINED_CHARACTERS // 4),
            files={} if rules.agent else _read_inlined_files(repository, commit, module.paths),
        ),
        commit=commit,
        base=task.start,
        writable=None if module.writable is None else (*module.paths, *module.writable),
    )


def _read_inlined_files(
    repository: Repository, commit: Commit, paths: Iterable[str]
) -> dict[str, str]:
    """Return the text of each path, or a placeholder if it exceeds the remaining size limit."""
    texts, remaining_characters = {}, MAX_INLINED_CHARACTERS
    for path in paths:
        if (text := read_text(repository, commit, path)) is None:
            continue
        if len(text) <= remaining_characters:
            texts[path] = text
            remaining_characters -= len(text)
        else:
            texts[path] = "[Too long to show here. Search and read it.]"
    return texts
