"""Enforce a conversation's limits. The model receives one warning before a limit ends it."""

from collections import Counter

from reviewgraph.agent.history import History
from reviewgraph.agent.role import AgentLimits
from reviewgraph.llm.errors import TIME_LIMIT_MESSAGE, NoAnswerError, abbreviate_text
from reviewgraph.text.templates import render_prompt

MAX_INVALID_REPLIES = 3
MAX_REPEATED_CALLS = 3
TURNS_AFTER_REJECTION = 2


class LimitTracker:
    """Compares a conversation's turns, tokens and time, including subtasks, with its limits."""

    def __init__(self, limits: AgentLimits, history: History) -> None:
        self._limits = limits
        self._history = history
        self._max_turns = limits.turns
        self._rejection_index = 0

    @property
    def remaining_seconds(self) -> float:
        """The time left, not counting time spent waiting in the queue."""
        return self._limits.seconds - sum(turn.seconds for turn in self._history.turns)

    @property
    def turns_used(self) -> int:
        return sum(1 + turn.subtask_turns for turn in self._history.turns)

    @property
    def tokens_used(self) -> int:
        subtask_tokens = sum(turn.subtask_tokens for turn in self._history.turns)
        return sum(self._list_token_totals()) + subtask_tokens

    def compute_subtask_limits(self) -> AgentLimits | None:
        """Return the remaining limits minus one turn for the answer, or None if exhausted."""
        turns, tokens = self._max_turns - self.turns_used - 1, self._limits.tokens
        if tokens is not None:
            tokens -= self.tokens_used + max(self._list_token_totals(), default=0)
        if turns < 1 or self.remaining_seconds <= 0 or (tokens is not None and tokens < 1):
            return None
        return AgentLimits(turns=turns, seconds=self.remaining_seconds, tokens=tokens)

    def extend_turn_limit(self) -> None:
        """Allow at least `TURNS_AFTER_REJECTION` more turns, after an answer was rejected."""
        self._rejection_index = len(self._history.turns)
        self._max_turns = max(self._max_turns, self.turns_used + TURNS_AFTER_REJECTION)

    def check_limits(self) -> str:
        """Return a limit or invalid-reply warning for the next request, or an empty string.

        Raise `NoAnswerError` if the turn, time or token limit is exhausted, or if the model
        refused, repeated a call after a warning, or sent `MAX_INVALID_REPLIES` consecutive invalid
        replies.
        """
        turns, limits = self._history.turns, self._limits
        self._check_recent_replies()
        token_totals = self._list_token_totals()
        # The next call sends at least the previous call's input and output.
        next_tokens = token_totals[-1] if token_totals else 0
        remaining_tokens = (limits.tokens or float("inf")) - self.tokens_used - next_tokens
        if self.turns_used >= self._max_turns:
            raise NoAnswerError(
                f"The model gave no answer within its limit of {self._max_turns} turns."
            )
        if self.remaining_seconds <= 0:
            raise NoAnswerError(TIME_LIMIT_MESSAGE)
        if remaining_tokens < 0:
            raise NoAnswerError(f"The model gave no answer within {limits.tokens:,} tokens.")

        is_repeating = self._count_repeated_calls(len(turns)) >= MAX_REPEATED_CALLS
        if is_repeating and self._count_repeated_calls(len(turns) - 1) >= MAX_REPEATED_CALLS:
            raise NoAnswerError("The model kept repeating the same tool call, and gave no answer.")
        is_last = (
            self.turns_used == self._max_turns - 1
            or is_repeating
            or self.remaining_seconds < limits.seconds / 5
            or remaining_tokens < 2 * next_tokens
        )
        invalid_reply = turns[-1].reply if turns and not turns[-1].reply.calls else None
        if not (is_last or invalid_reply):
            return ""
        return render_prompt(
            "agent/note", invalid_reply=invalid_reply, is_repeating=is_repeating, is_last=is_last
        )

    def _list_token_totals(self) -> list[int]:
        counts = (turn.reply.tokens for turn in self._history.turns)
        return [tokens.input + tokens.output for tokens in counts if tokens]

    def _check_recent_replies(self) -> None:
        """Raise `NoAnswerError` on a refusal or `MAX_INVALID_REPLIES` invalid replies in a row."""
        turns = self._history.turns
        if turns and (refusal := turns[-1].reply.refusal):
            raise NoAnswerError(f"The model refused: {abbreviate_text(refusal)}")
        recent_turns = turns[-MAX_INVALID_REPLIES:]
        has_valid_call = any(
            turn.reply.calls and not turn.validation_error for turn in recent_turns
        )
        if len(recent_turns) < MAX_INVALID_REPLIES or has_valid_call:
            return
        last = recent_turns[-1]
        if last.validation_error:
            raise NoAnswerError(f"The model's answers were not valid. {last.validation_error}")
        if last.reply.is_truncated:
            raise NoAnswerError("The model's replies were cut off at the output limit.")
        text = abbreviate_text(last.reply.text)
        raise NoAnswerError(f"The model answered in prose instead of calling a tool: {text!r}")

    def _count_repeated_calls(self, end_index: int) -> int:
        """Return the highest number of turns that made the same call on the same commit.

        Only uncompacted turns after the last rejected answer and before `end_index` count.
        """
        start_index = max(self._history.compacted_count, self._rejection_index)
        turns = self._history.turns[start_index:end_index]
        counts = Counter(call for turn in turns for call in set(turn.call_digests))
        return max(counts.values(), default=0)
