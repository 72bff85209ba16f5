"""The stored input and results of a flow run. Aliases preserve the stored field names."""

from typing import Annotated, Literal, Self

from pydantic import Field, JsonValue

from reviewgraph.flow.spec import AgentSpec, Flow, StepKind
from reviewgraph.migrate.result import Migration
from reviewgraph.records import Commit, PipelineResult, Record, Severity
from reviewgraph.review.records import Review

MAX_RESULT_CHARS = 200_000

type FlowStepStatus = Literal[
    "passed", "failed", "skipped", "blocked", "waiting", "incomplete", "pending"
]
UNFINISHED_STATUSES: tuple[FlowStepStatus, ...] = ("waiting", "incomplete", "pending")


class FlowRequest(Record):
    """The complete input of a flow run, so that `resume` never rereads the user's files."""

    flow: Flow
    agents: dict[str, AgentSpec]
    """Keyed by the name that the flow uses."""
    inputs: dict[str, JsonValue]
    base: Commit
    snapshot_parent: Annotated[Commit | None, Field(alias="uncommitted_on")]
    """The parent of `base`, if `base` is a snapshot of uncommitted work."""
    diff_bases: Annotated[dict[str, Commit], Field(alias="since")]
    """By step name, the base of the diff for a gate or a review that does not start at `base`."""
    branch: str
    fail_on: Severity | None
    notes: tuple[str, ...] = ()
    """Notes on the uncommitted files that `base` omits."""

    @property
    def commits(self) -> tuple[Commit, ...]:
        """The commits to pin: a run may wait for weeks on a snapshot that no branch contains."""
        return (self.base, *self.diff_bases.values())


class StepOutcome(Record):
    """The outcome of a step, or of one of its `for_each` items."""

    status: FlowStepStatus = "passed"
    result: JsonValue = None
    reason: str = ""
    failure_count: Annotated[int, Field(alias="faults")] = 0
    """The number of failing checklist items, tests or findings. It ranks a loop's rounds."""
    commit: Commit | None = None
    """The commit with the step's changes, or None if it changed no file."""
    item_labels: Annotated[tuple[str, ...], Field(alias="items")] = ()
    """With `for_each`, one label per entry of `result`."""
    notes: tuple[str, ...] = ()
    reviews: tuple[Review, ...] = ()
    migrations: tuple[Migration, ...] = ()
    secrets: tuple[str, ...] = Field(default=(), exclude_if=lambda values: not values)
    """The values that are masked in a command's `result`. Reports never include them."""
    unmasked_result: JsonValue = Field(default=None, exclude_if=lambda value: value is None)
    """With `secrets`, the result as the command printed it. Only later commands receive it."""

    @property
    def exact_result(self) -> JsonValue:
        return self.unmasked_result if self.secrets else self.result

    def mark_failed(self, reason: str, failure_count: int = 1) -> Self:
        """Return a copy with the status `failed`."""
        return self.model_copy(
            update={"status": "failed", "reason": reason, "failure_count": failure_count}
        )


class StepResult(StepOutcome):
    """A step's outcome together with its definition, as the flow's result lists it."""

    name: str
    kind: StepKind
    needs: tuple[str, ...]
    round: int = 0
    """The round that produced this result, or 0 outside a loop."""
    allow_failure: bool = False


class RoundFailure(Record):
    """A step failure that started another round of a loop."""

    round: int
    step: str
    reason: str
    target_results: Annotated[dict[str, str], Field(alias="tried")]
    """The results of the steps in `loop.to`, in the round that failed."""


class LoopResult(Record):
    """The rounds of a group of steps that repeat together."""

    steps: tuple[str, ...]
    rounds: int
    selected_round: Annotated[int, Field(alias="kept")]
    """The round whose results and changes the flow uses."""
    abort_reason: Annotated[str, Field(alias="gave_up")] = ""
    """The reason that the loop ended without passing. Its best round is then selected."""
    round_failures: Annotated[tuple[RoundFailure, ...], Field(alias="setbacks")] = ()


class StepChange(Record):
    """The changes that one job contributed to the flow's result."""

    name: str
    base: Commit
    head: Commit


class FlowResult(PipelineResult):
    base: Commit
    head: Commit | None = None
    branch: str | None = None
    inputs: dict[str, JsonValue]
    steps: tuple[StepResult, ...]
    loops: tuple[LoopResult, ...] = ()
    changes: tuple[StepChange, ...] = ()
    needs_person: tuple[str, ...] = ()
    """The reasons for a manual review. If not empty, a complete run exits with code 1."""
    notes: tuple[str, ...] = ()
    failures: tuple[str, ...] = ()
    """The reasons that the run is incomplete."""
