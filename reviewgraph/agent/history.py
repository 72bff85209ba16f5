"""A conversation's turns: stored for `resume`, compacted to fit the context, and cached."""

import re
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, JsonValue

from reviewgraph.engine.node import Node
from reviewgraph.engine.records import TranscriptMessage
from reviewgraph.llm.endpoint import Endpoint
from reviewgraph.llm.messages import Exchange, InitialPrompt, ModelReply
from reviewgraph.records import Commit, Usage, compute_digest
from reviewgraph.text.masking import mask_secrets, truncate_middle

MAX_RESULTS_LENGTH = 240_000
COMPACTED_LENGTH = 400
COMPACTION_NOTICE = "\n[Shortened to save room. Make the call again if you need the rest.]"
_VOLATILE = re.compile(r"\bin \d+\.\d+m?s\b|\b0x[0-9a-f]{6,}\b|/tmp/(?:tmp\w+|pytest-of-[\w/-]+)")
_WORD = re.compile(r"\b[A-Za-z_]+\b")


def normalize_output(output: str) -> str:
    """Replace the durations, memory addresses and temporary paths in a command's `output`."""
    return _VOLATILE.sub("…", output)


class Turn(BaseModel):
    """A model reply and the results of its tool calls so far. The aliases are the stored names."""

    model_config = ConfigDict(defer_build=True, validate_by_name=True, serialize_by_alias=True)

    key: str
    """The reply's cache key: a digest of the request, including all previous turns."""
    note: str
    """The message that the loop appended to the request, such as a warning."""
    compacted_count: Annotated[int, Field(alias="compacted")]
    """The number of previous turns whose results were compacted in the request."""
    reply: ModelReply
    seconds: float
    commit: Commit
    """The commit after the tool calls that have results."""
    results: dict[int, str] = {}
    """The tool results, by call index."""
    result_digests: Annotated[dict[int, str], Field(alias="marks")] = {}
    """The digest that represents each result in the next turn's key."""
    digests_by_fingerprint: Annotated[dict[str, str], Field(alias="aliases")] = {}
    """Cache entries that give equivalent command output in a later run the same digest."""
    denied_paths: Annotated[list[str], Field(alias="refused")] = []
    subtask_turns: Annotated[int, Field(alias="lent_turns")] = 0
    subtask_tokens: Annotated[int, Field(alias="lent_tokens")] = 0
    malformed_call_count: Annotated[int, Field(alias="broken")] = 0
    validation_error: Annotated[str, Field(alias="invalid")] = ""
    """The reason that `submit` was not accepted, or that none of the calls could be parsed."""
    call_digests: Annotated[list[str], Field(alias="repeats")] = []
    """A digest of each call and the commit that it ran on, for detecting repetition."""


class History:
    """The turns of one conversation, backed by the step's checkpoints and the reply cache."""

    def __init__(
        self, node: Node, name: str, endpoint: Endpoint, prompt: InitialPrompt, commit: Commit
    ) -> None:
        self.turns: list[Turn] = []
        self.compacted_count = 0
        self._node = node
        self._initial_commit = commit
        self._name = f"{name} {compute_digest(endpoint.api, commit)}"
        self._restart_count = int(str(node.load_checkpoint(self._name) or 0))
        self._uses_cache = not node.settings.fresh and not self._restart_count
        effort = node.settings.reasoning_effort
        self._initial_key = compute_digest(
            endpoint.address, endpoint.api, effort, prompt.prefix_key, prompt.task
        )
        messages = [
            TranscriptMessage(role="system", text=prompt.instructions),
            TranscriptMessage(role="user", text=prompt.user_message),
        ]
        node.save_checkpoint(self._format_checkpoint_name("start"), None, messages)

    @property
    def commit(self) -> Commit:
        """The commit after the latest turn."""
        return self.turns[-1].commit if self.turns else self._initial_commit

    def restore_turn(self) -> bool:
        """Append the next turn of a previous attempt at this step. Return whether there was one."""
        if state := self._node.load_checkpoint(self._format_checkpoint_name(len(self.turns))):
            self.turns.append(Turn.model_validate(state))
            self.compacted_count = self.turns[-1].compacted_count
        return bool(state)

    def reuse_cached_reply(self, note: str) -> bool:
        """Append a previous run's reply to the same request. Return whether there was one."""
        if cached := self._read_cache(self._compute_next_key(note)):
            self.add_turn(note, ModelReply.model_validate(cached), 0)
            self._node.add_usage(Usage(reused_calls=1))
        return bool(cached)

    def add_turn(self, note: str, reply: ModelReply, seconds: float) -> None:
        turn = Turn(
            key=self._compute_next_key(note),
            note=note,
            compacted_count=self.compacted_count,
            reply=reply,
            seconds=seconds,
            commit=self.commit,
        )
        self.turns.append(turn)
        self._save_last_turn()

    def record_result(self, call_index: int, result: str, tree: str | None = None) -> None:
        """Store a call's `result`. If it is a command's output, `tree` is the tree that it ran on.

        Output with the same tree, first line and set of words as in a previous run gets the same
        digest, so that differences in timing or order do not invalidate the cached replies.
        """
        turn = self.turns[-1]
        result_digest = compute_digest(result)
        if tree is not None:
            normalized = normalize_output(result)
            first_line = normalized.partition("\n")[0]
            words = sorted(set(_WORD.findall(normalized)))
            fingerprint = compute_digest(turn.key, call_index, tree, first_line, words)
            result_digest = str(self._read_cache(fingerprint) or compute_digest(normalized))
            turn.digests_by_fingerprint[fingerprint] = result_digest
        turn.results[call_index], turn.result_digests[call_index] = result, result_digest
        self._save_last_turn()

    def build_exchanges(self, note: str) -> tuple[Exchange, ...]:
        """Return the turns for the next request, compacting old results if they are too long."""
        if self._measure_compactable_length() > MAX_RESULTS_LENGTH:
            # Compacting to half the limit keeps the prefix stable, and so cached, for longer.
            while (
                self._measure_compactable_length() > MAX_RESULTS_LENGTH // 2
                and self.compacted_count < len(self.turns) - 1
            ):
                self.compacted_count += 1
        following_notes = [*(turn.note for turn in self.turns), note][1:]
        return tuple(
            _build_exchange(turn, following_notes[index], index < self.compacted_count)
            for index, turn in enumerate(self.turns)
        )

    def compact_results(self) -> bool:
        """Compact the results of all turns but the last; if that has no effect, of all turns.

        Return whether the total length decreased.
        """
        previous_length = self._measure_compactable_length()
        for turn_count in (len(self.turns) - 1, len(self.turns)):
            self.compacted_count = max(self.compacted_count, turn_count)
            if self._measure_compactable_length() < previous_length:
                return True
        return False

    def abandon_turns(self, reason: str) -> None:
        """Make the step's next attempt restart the conversation, and log `reason`.

        The existing turns remain in the transcript.
        """
        message = TranscriptMessage(role="system", text=reason)
        self._node.save_checkpoint(self._format_checkpoint_name("end"), None, [message])
        self._node.save_checkpoint(self._name, self._restart_count + 1)

    def record_rejection(self, reason: str) -> None:
        """Record that the server rejected the next request.

        A second rejection of the same turns abandons them, since they may be the cause.
        """
        name = self._format_checkpoint_name(f"{len(self.turns)} rejected")
        if self.turns and self._node.load_checkpoint(name):
            self.abandon_turns(reason)
        self._node.save_checkpoint(name, True)

    def cache_replies(self) -> None:
        """Write each turn's reply and result digests to the journal's cache, for later runs."""
        journal = self._node.context.journal
        for turn in self.turns:
            journal.write_cache(turn.key, turn.reply.model_dump(mode="json"))
            for fingerprint, result_digest in turn.digests_by_fingerprint.items():
                journal.write_cache(fingerprint, result_digest)

    def _read_cache(self, key: str) -> JsonValue:
        return self._node.context.journal.read_cache(key) if self._uses_cache else None

    def _compute_next_key(self, note: str) -> str:
        if not self.turns:
            return self._initial_key
        last = self.turns[-1]
        calls = [(call.name, call.arguments) for call in last.reply.calls]
        return compute_digest(
            last.key, last.reply.text, calls, sorted(last.result_digests.items()), note
        )

    def _measure_compactable_length(self) -> int:
        """Return the number of characters that compacting the remaining results would remove."""
        return sum(
            max(0, len(result) - COMPACTED_LENGTH)
            for turn in self.turns[self.compacted_count :]
            for result in turn.results.values()
        )

    def _format_checkpoint_name(self, suffix: str | int) -> str:
        return f"{self._name} {self._restart_count} {suffix}"

    def _save_last_turn(self) -> None:
        *previous_turns, turn = self.turns
        reply, messages, count = turn.reply, [], turn.compacted_count
        if count > (previous_turns[-1].compacted_count if previous_turns else 0):
            text = f"From here on, results up to turn {count} are shortened to save room."
            messages.append(TranscriptMessage(role="system", text=text))
        if turn.note:
            messages.append(TranscriptMessage(role="user", text=turn.note))
        calls = (f"{call.name} {call.arguments}" for call in reply.calls)
        reply_text = "\n".join(filter(None, [reply.text, reply.refusal, *calls]))
        messages.append(TranscriptMessage(role="assistant", text=mask_secrets(reply_text)))
        messages += [
            TranscriptMessage(role="tool", text=text) for _, text in sorted(turn.results.items())
        ]
        name = self._format_checkpoint_name(len(previous_turns))
        self._node.save_checkpoint(name, turn.model_dump(mode="json"), messages)


def _build_exchange(turn: Turn, note: str, is_compacted: bool) -> Exchange:
    results = [result for _, result in sorted(turn.results.items())]
    if is_compacted:
        results = [_compact_result(result) for result in results]
    if results and note:  # Some chat templates allow no user message after a tool result.
        results[-1], note = f"{results[-1]}\n\n{note}", ""
    return Exchange(turn.reply, tuple(results), note)


def _compact_result(result: str) -> str:
    if len(result) <= COMPACTED_LENGTH:
        return result
    return truncate_middle(result, COMPACTED_LENGTH) + COMPACTION_NOTICE
