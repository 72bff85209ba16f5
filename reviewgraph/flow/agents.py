"""Run an `agent` step: the agent loop with the user's role and result schema, and delegation."""

import asyncio
from dataclasses import replace

from reviewgraph.agent.loop import Conversation, open_conversation
from reviewgraph.agent.schemas import ToolCallError
from reviewgraph.agent.task import AgentTask, ExtraTool, SubtaskResult
from reviewgraph.engine.node import Node
from reviewgraph.flow.expressions import encode_json
from reviewgraph.flow.jobs import AgentJob
from reviewgraph.flow.model_schemas import DELEGATE_DESCRIPTION, SUMMARY_SCHEMA, Subtask
from reviewgraph.flow.result import MAX_RESULT_CHARS, StepOutcome
from reviewgraph.git.renames import find_required_refused_paths
from reviewgraph.git.repository import Repository
from reviewgraph.llm.errors import NoAnswerError
from reviewgraph.llm.messages import Json
from reviewgraph.records import Commit, compute_digest
from reviewgraph.text.formatting import format_list
from reviewgraph.text.masking import make_excerpt
from reviewgraph.text.templates import render_prompt
from reviewgraph.workspace.workspace import open_workspace

MAX_PATCH_CHARS = 30_000


async def run_agent(node: Node, job: AgentJob) -> StepOutcome:
    """Run the agent of `job`, and return its answer and the commit with its changes."""
    repository = (await node.context.get_resource(open_workspace)).repository
    commit, conflicting_patch = await asyncio.to_thread(_apply_previous_patch, repository, job)
    keeps_changes = job.agent.can_write or bool(job.writes)
    task = AgentTask(
        role=job.agent,
        instructions=render_prompt(
            "flow/agent", body=job.agent.body, writes=job.writes, keeps_changes=keeps_changes
        ),
        shared_prefix=job.shared_prompt,
        task=render_prompt("flow/task_history", job=job, conflicting_patch=conflicting_patch),
        commit=commit,
        writable=job.writes,
    )

    async def delegate_subtask(subtask: Subtask) -> SubtaskResult:
        return await _run_subtask(node, task, conversation, subtask)

    delegate_tool = ExtraTool("delegate", DELEGATE_DESCRIPTION, Subtask, delegate_subtask)
    main_task = replace(task, extra_tools=(delegate_tool,)) if job.agent.delegate else task
    schema = job.result_schema or SUMMARY_SCHEMA
    is_object = _is_object_schema(schema)
    answer_schema = {"type": "object"} | schema if is_object else _wrap_in_object(schema)
    conversation: Conversation[Json]
    async with open_conversation(node, main_task, answer_schema) as conversation:
        answer: Json = await conversation.request_answer()
        if len(encode_json(answer)) > MAX_RESULT_CHARS:
            raise NoAnswerError(f"The answer is over the limit of {MAX_RESULT_CHARS:,} characters.")
    head = conversation.commit if keeps_changes else job.start
    changed_paths = (
        await asyncio.to_thread(repository.list_changed_paths, job.start, head)
        if keeps_changes
        else ()
    )
    if missing_paths := await asyncio.to_thread(
        find_required_refused_paths, repository, job.start, head, conversation.denied_paths
    ):
        return StepOutcome().mark_failed(
            f"Its changes were discarded: they need {format_list(missing_paths)}, "
            "which `writes` excludes."
        )
    node.set_note(f"changed {format_list(changed_paths)}" if changed_paths else "answered")
    return StepOutcome(
        result=answer if is_object else answer["result"], commit=head if changed_paths else None
    )


def _is_object_schema(schema: Json) -> bool:
    return bool(schema["type"] == "object") if "type" in schema else "properties" in schema


def _wrap_in_object(schema: Json) -> Json:
    """Return an object schema with `schema` as its `result` property, as tool arguments require."""
    inner = {key: value for key, value in schema.items() if key != "$defs"}
    outer = {"type": "object", "properties": {"result": inner}, "required": ["result"]}
    return outer | {key: value for key, value in schema.items() if key == "$defs"}


def _apply_previous_patch(repository: Repository, job: AgentJob) -> tuple[Commit, str]:
    """Return the commit to start from, and the text of `job.previous_patch` if it conflicts."""
    if job.previous_patch is None:
        return job.start, ""
    base, head = job.previous_patch.base, job.previous_patch.head
    if commit := head if base == job.start else repository.apply_change(job.start, base, head):
        return commit, ""
    return job.start, make_excerpt(repository.format_patch(base, head), MAX_PATCH_CHARS)


async def _run_subtask(
    node: Node, parent_task: AgentTask, parent: Conversation[Json], subtask: Subtask
) -> SubtaskResult:
    """Run `subtask` in a new conversation, within the tools and remaining limits of `parent`.

    `parent_task` has no `delegate` tool, so a subtask cannot delegate further.
    """
    parent_tools = parent_task.role.tools
    tools = parent_tools if subtask.tools is None else subtask.tools
    if not set(tools) <= set(parent_tools):
        raise ToolCallError(f"You can pass on only your own tools: {', '.join(parent_tools)}.")
    if (limits := parent.limit_tracker.compute_subtask_limits()) is None:
        raise ToolCallError("Too little of your budget is left to share. Call `submit`.")
    task = replace(
        parent_task,
        role=parent_task.role.model_copy(update={"tools": tools, "limits": limits}),
        task=render_prompt("flow/subtask", task=subtask.task),
        commit=parent.commit,
    )
    turn = parent.history.turns[-1]
    name = f"subtask {compute_digest(turn.key, len(turn.results), subtask.task)}"
    conversation: Conversation[Json]
    try:
        async with open_conversation(node, task, SUMMARY_SCHEMA, name) as conversation:
            answer: Json = await conversation.request_answer()
        text, commit = answer["summary"], conversation.commit
    except NoAnswerError as error:
        text, commit = f"The subtask failed, and its changes were dropped. {error}", task.commit
    tracker = conversation.limit_tracker
    return SubtaskResult(text, commit, tracker.turns_used, tracker.tokens_used)
