"""Track the rounds of a loop: select the steps of the next round, and finally the best round."""

from collections import Counter
from collections.abc import Mapping

from reviewgraph.agent.history import normalize_output
from reviewgraph.flow.expressions import format_value
from reviewgraph.flow.graph import StepGraph
from reviewgraph.flow.references import uses_round_variable
from reviewgraph.flow.result import UNFINISHED_STATUSES, FlowRequest, LoopResult, RoundFailure
from reviewgraph.flow.spec import MAX_TOTAL_ROUNDS, LoopSpec
from reviewgraph.flow.steps import StepState
from reviewgraph.text.masking import truncate_middle

MAX_REASON_CHARS = 8000
MAX_TARGET_RESULT_CHARS = 2000


class RoundTracker:
    """The rounds of one group of steps. A group without a loop has a single round, numbered 0."""

    def __init__(self, request: FlowRequest, graph: StepGraph, group: tuple[str, ...]) -> None:
        self._steps, self._graph = request.flow.steps, graph
        self.group = group
        self.current_round = 1 if any(self._steps[name].loop for name in group) else 0
        self.selected_states: dict[str, StepState] = {}
        """The states that the flow uses after the loop ends."""
        self._selected_round = self.current_round
        self._round_failures: list[RoundFailure] = []
        self._abort_reason = ""
        self._restart_counts: Counter[str] = Counter()
        """How often the loop restarted from each step, and how often each approval was rejected."""
        self._states_by_round: dict[int, dict[str, StepState]] = {}

    def finish_round(self, all_states: Mapping[str, StepState]) -> list[str]:
        """Record the current round. Return the next round's steps, or [] if the loop ends."""
        states = self.selected_states = {name: all_states[name] for name in self.group}
        self._selected_round = self.current_round
        statuses = {name: state.outcome.status for name, state in states.items()}
        failed_loops = {
            name: loop
            for name, status in statuses.items()
            if status == "failed" and (loop := self._graph.find_loop(name))
        }
        if not failed_loops or any(status in UNFINISHED_STATUSES for status in statuses.values()):
            return []
        retryable_loops = {
            name: loop for name, loop in failed_loops.items() if self._has_rounds_left(name, loop)
        }
        was_rejected = any(self._steps[name].approval for name in failed_loops)
        is_stalled = not was_rejected and self._matches_previous_round(states)
        if was_rejected:
            # A rejection invalidates all earlier rounds, however many checks they passed.
            self._states_by_round = {}
        self._states_by_round[self.current_round] = states
        if not retryable_loops or is_stalled or self.current_round == MAX_TOTAL_ROUNDS:
            self._select_best_round()
            self._abort_reason = (
                "a round changed nothing"
                if retryable_loops and is_stalled
                else "no rounds are left"
            )
            return []
        if was_rejected:
            self._states_by_round = {}
        return self._start_next_round(retryable_loops, states)

    def get_round_failures(self, name: str) -> tuple[RoundFailure, ...]:
        """Return the failures that caused the step `name` to run again."""
        return tuple(
            failure
            for failure in self._round_failures
            if name in self._graph.list_downstream(failure.target_results)
        )

    def build_result(self) -> LoopResult:
        return LoopResult(
            steps=self.group,
            rounds=self.current_round,
            selected_round=self._selected_round,
            abort_reason=self._abort_reason,
            round_failures=tuple(self._round_failures),
        )

    def _has_rounds_left(self, name: str, loop: LoopSpec) -> bool:
        counted_steps = (name,) if self._steps[name].approval else loop.to
        return all(self._restart_counts[step] + 1 < loop.rounds for step in counted_steps)

    def _start_next_round(
        self, loops: Mapping[str, LoopSpec], states: Mapping[str, StepState]
    ) -> list[str]:
        """Record the failures of the steps in `loops`, and return the steps to run again."""
        for name, loop in loops.items():
            target_results = {
                target: truncate_middle(
                    format_value(states[target].outcome.result), MAX_TARGET_RESULT_CHARS
                )
                for target in loop.to
            }
            reason = truncate_middle(states[name].outcome.reason, MAX_REASON_CHARS)
            self._round_failures.append(
                RoundFailure(
                    round=self.current_round,
                    step=name,
                    reason=reason,
                    target_results=target_results,
                )
            )
        targets = [name for name in self.group if any(name in loop.to for loop in loops.values())]
        rejections = [name for name in loops if self._steps[name].approval]
        next_steps = [name for name in self._graph.list_downstream(targets) if name in self.group]
        for name in next_steps:
            if name in rejections or (name in targets and not rejections):
                self._restart_counts[name] += 1
            elif not self._steps[name].approval:
                # Restarting an outer loop, also after a rejection, resets the loops nested in it.
                self._restart_counts[name] = 0
        self.current_round += 1
        return next_steps

    def _select_best_round(self) -> None:
        """Select the round with the fewest failed steps, then the fewest failures.

        On a tie, the later round is selected.
        """

        def rank_round(number: int) -> tuple[int, int, int]:
            outcomes = [state.outcome for state in self._states_by_round[number].values()]
            failed_step_count = sum(outcome.status in ("failed", "blocked") for outcome in outcomes)
            return failed_step_count, sum(outcome.failure_count for outcome in outcomes), -number

        self._selected_round = min(self._states_by_round, key=rank_round)
        self.selected_states = self._states_by_round[self._selected_round]

    def _matches_previous_round(self, states: Mapping[str, StepState]) -> bool:
        """Return whether `states` have the previous round's fingerprint, so the loop stalled."""
        previous_states = self._states_by_round.get(self.current_round - 1)
        if previous_states is None:
            return False
        if any(uses_round_variable(self._steps[name]) for name in self.group):
            return False
        return self._compute_fingerprint(previous_states) == self._compute_fingerprint(states)

    def _compute_fingerprint(self, states: Mapping[str, StepState]) -> list[object]:
        """Return the values in `states` that must change for a round to count as progress."""
        fingerprint: list[object] = []
        for name, state in states.items():
            outcome = state.outcome
            fingerprint += [outcome.status, outcome.reason, outcome.commit]
            # The wording of a verdict, or of a summary of changes, varies without any progress.
            if self._steps[name].kind in ("agent", "command") and not outcome.commit:
                fingerprint.append(normalize_output(format_value(outcome.result)))
        return fingerprint
