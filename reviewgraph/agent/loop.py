"""The agent loop: request a reply, execute its tool calls, and stop at a valid `submit`."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from typing import Any, cast

from reviewgraph.agent.history import History, Turn
from reviewgraph.agent.limits import LimitTracker
from reviewgraph.agent.schemas import ToolCallError, get_json_schema, parse_arguments
from reviewgraph.agent.task import AgentTask
from reviewgraph.agent.tools import ToolExecutor, format_tool_output
from reviewgraph.engine.node import Node
from reviewgraph.llm.client import open_client
from reviewgraph.llm.endpoint import find_endpoint
from reviewgraph.llm.errors import (
    ContextOverflowError,
    NoAnswerError,
    RequestRejectedError,
    abbreviate_text,
)
from reviewgraph.llm.messages import InitialPrompt, Json, ModelRequest
from reviewgraph.llm.tool_schemas import build_tool_definition
from reviewgraph.records import Commit, Record, compute_digest
from reviewgraph.text.masking import mask_secrets, replace_invalid_utf8

SUBMIT_DESCRIPTION = "Give your answer and end your work. Only this call counts as an answer."


@asynccontextmanager
async def open_conversation[A: Record | Json](
    node: Node, task: AgentTask, answer_schema: type[A] | Json, name: str = ""
) -> AsyncIterator[Conversation[A]]:
    """Open a conversation about `task`, in which `submit` takes `answer_schema` as its arguments.

    `name` distinguishes the conversations of one step. If the block exits normally, the replies
    are cached for later runs. After a NoAnswerError from the loop or the block, `resume` restarts
    the conversation; after any other error it continues from the last stored turn.
    """
    conversation: Conversation[A] = Conversation(node, task, answer_schema, name)
    try:
        yield conversation
    except NoAnswerError as error:
        conversation.history.abandon_turns(str(error))
        raise
    if conversation.is_answered:
        conversation.history.cache_replies()


class Conversation[A: Record | Json]:
    """A sequence of model turns that ends with an answer of type `A`."""

    def __init__(self, node: Node, task: AgentTask, answer_schema: Any, name: str) -> None:
        self._node = node
        self._answer_schema = answer_schema
        self._tools = ToolExecutor(node, task)
        submit = build_tool_definition("submit", SUBMIT_DESCRIPTION, get_json_schema(answer_schema))
        self._prompt = InitialPrompt(
            task.role.model or node.settings.model,
            (*self._tools.definitions, submit),
            *(
                mask_secrets(replace_invalid_utf8(text))
                for text in (task.instructions, task.shared_prefix, task.task)
            ),
        )
        self.history = History(node, name, find_endpoint(node.settings), self._prompt, task.commit)
        self.limit_tracker = LimitTracker(task.role.limits, self.history)
        self.is_answered = False

    @property
    def commit(self) -> Commit:
        """The commit that contains the model's changes so far."""
        return self.history.commit

    @property
    def denied_paths(self) -> tuple[str, ...]:
        """The paths that the model tried to change without permission."""
        paths = (path for turn in self.history.turns for path in turn.denied_paths)
        return tuple(dict.fromkeys(paths))

    async def request_answer(self) -> A:
        """Run turns until the model submits a valid answer, and return that answer."""
        self.is_answered = False
        try:
            while True:
                turn = await self._get_next_turn()
                await self._execute_tool_calls(turn)
                if (answer := self._parse_submission(turn)) is not None:
                    self.is_answered = True
                    return answer
        except NoAnswerError as error:
            self.history.abandon_turns(str(error))  # The caller may catch it inside its block.
            raise

    async def reject_answer(self, reason: str) -> A:
        """Reject the last answer, send `reason` to the model, and return its next answer."""
        tree = await self._tools.resolve_tree_id(self.commit)
        self._reject_submission(format_tool_output(reason), tree)
        self.limit_tracker.extend_turn_limit()
        return await self.request_answer()

    async def _get_next_turn(self) -> Turn:
        """Return the next turn from a checkpoint, from the reply cache, or from the model."""
        history = self.history
        if not history.restore_turn():
            note = self.limit_tracker.check_limits()
            if not history.reuse_cached_reply(note):
                await self._request_turn(note)
        return history.turns[-1]

    async def _request_turn(self, note: str) -> None:
        history, prompt = self.history, self._prompt
        if note and not history.turns:
            prompt = replace(prompt, task=f"{prompt.task}\n\n{note}")
        self._node.set_note(f"turn {len(history.turns) + 1}: asking {prompt.model}")
        client = await self._node.context.get_resource(open_client)
        save_reply = partial(history.add_turn, note)
        while True:
            request = ModelRequest(
                prompt,
                history.build_exchanges(note),
                requires_tool_call=bool(note),
                remaining_seconds=self.limit_tracker.remaining_seconds,
            )
            try:
                return await client.request_reply(self._node, request, save_reply)
            except (ContextOverflowError, RequestRejectedError) as error:
                if not (isinstance(error, ContextOverflowError) and history.compact_results()):
                    history.record_rejection(str(error))
                    raise

    async def _execute_tool_calls(self, turn: Turn) -> None:
        for index, call in enumerate(turn.reply.calls):
            if call.name == "submit" or index in turn.results:
                continue
            self._node.set_note(abbreviate_text(f"{call.name} {call.arguments}", 80))
            started = time.monotonic()
            result = await self._tools.execute_call(call, turn.commit, index)
            turn.seconds += time.monotonic() - started
            turn.call_digests.append(compute_digest(call.name, call.arguments, turn.commit))
            turn.commit = result.commit
            turn.denied_paths += result.denied_paths
            if result.is_malformed_call:
                turn.malformed_call_count += 1
            if turn.malformed_call_count == len(turn.reply.calls):
                turn.validation_error = abbreviate_text(result.text)
            if result.subtask:
                turn.subtask_turns += result.subtask.turns
                turn.subtask_tokens += result.subtask.tokens
            self.history.record_result(index, result.text, result.command_tree)

    def _parse_submission(self, turn: Turn) -> A | None:
        """Return the answer that `turn` submits, if it is valid. Reject an invalid one."""
        submissions = {call.arguments for call in turn.reply.calls if call.name == "submit"}
        if not submissions or turn.reply.refusal:
            return None
        try:
            if len(submissions) > 1:
                raise ToolCallError("Call `submit` once, with the whole answer.")
            return cast(A, parse_arguments(self._answer_schema, submissions.pop()))
        except ToolCallError as error:
            turn.validation_error = abbreviate_text(str(error))
            self._reject_submission(format_tool_output(f"Not accepted. {error}"))
            return None

    def _reject_submission(self, reason: str, tree: str | None = None) -> None:
        """Record `reason` as the result of the last turn's `submit` calls."""
        turn = self.history.turns[-1]
        for index in range(len(turn.reply.calls)):
            if index not in turn.results:
                self.history.record_result(index, reason, tree)
