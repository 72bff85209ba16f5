"""The records that the journal stores for runs and steps."""

import re
from typing import Any, Literal, NamedTuple

from pydantic import Field, JsonValue, model_validator

from reviewgraph.errors import BudgetLimit
from reviewgraph.records import Record, Usage
from reviewgraph.settings import Settings

type RunKind = Literal["review", "migrate", "flow"]
type RunStatus = Literal["running", "complete", "incomplete", "waiting", "interrupted", "failed"]

_LEGACY_BUDGET_ERROR = re.compile(r"The budget is spent\. Raise --max-(cost|tokens)")


class StepName(NamedTuple):
    """A step's name, such as ("find", "security: app/views.py") or ("make", "a.py", 2)."""

    stage: str
    subject: str = ""
    round: int = 0

    def __str__(self) -> str:
        label = f"{self.stage} {self.subject}".strip()
        return f"{label} (round {self.round})" if self.round else label


class Checkout(Record):
    """The checkout in which a run was started."""

    git_dir: str
    """Relative to the state directory. It differs for each linked worktree."""
    branch: str
    """Empty on a detached HEAD."""
    head: str


class Run(Record):
    """One execution of a pipeline, with its settings, input and result."""

    id: str
    kind: RunKind
    title: str
    repository: str
    """The identity of the repository that the run belongs to."""
    settings: Settings
    input: JsonValue
    created: float
    status: RunStatus = "running"
    result: JsonValue = None
    """The pipeline's result; while the run waits for approval, its partial result."""
    error: str = ""
    yes: bool = False
    """Whether the run was started with --yes, which also applies to `resume`."""
    temporal: str = ""
    """The address of the cluster that executes the run. Empty for a local run."""
    remote: str = ""
    """The git remote through which this clone reaches the cluster's workers."""
    checkout: Checkout | None = None
    """None for a run that 0.1.0 stored."""


class Step(Record):
    """The status, timing and model usage of one step."""

    key: str
    name: StepName
    status: Literal["running", "done", "failed"]
    started: float
    ended: float | None = None
    note: str = ""
    """One line with the step's progress, result or error."""
    usage: Usage = Usage()
    exceeded_limit: BudgetLimit | None = Field(default=None, exclude_if=lambda limit: limit is None)
    """The budget setting that prevented a model call in the latest attempt, if any."""

    @model_validator(mode="before")
    @classmethod
    def _derive_exceeded_limit(cls, values: Any) -> Any:
        """Set `exceeded_limit` for a step stored by 0.1.0, which has it only in `note`."""
        if isinstance(values, dict) and (
            match := _LEGACY_BUDGET_ERROR.search(str(values.get("note")))
        ):
            return {"exceeded_limit": f"max_{match[1]}"} | values
        return values


class ApprovalRequest(Record):
    """A request for the user's approval, which the run needs in order to continue."""

    name: str
    text: str


class Decision(Record):
    """The user's response to a request for approval."""

    approved: bool
    reason: str = ""


APPROVED_BY_YES = Decision(approved=True, reason="--yes")


class TranscriptMessage(Record):
    """One entry of a step's transcript."""

    role: Literal["system", "user", "assistant", "tool"]
    text: str
