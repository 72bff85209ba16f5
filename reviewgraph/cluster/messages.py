"""The records that the client and the workers exchange through a run's log.

Logs outlive a release, so each alias is a stored JSON field name that must not change.
"""

from typing import Annotated, Literal

from pydantic import Field, JsonValue

from reviewgraph.engine.records import (
    ApprovalRequest,
    Decision,
    Run,
    RunStatus,
    Step,
    StepName,
    TranscriptMessage,
)
from reviewgraph.records import Commit, Record


class ExecutionParameters(Record):
    """The part of an execution request that every workflow of the run receives."""

    run_id: Annotated[str, Field(alias="run")]
    serial: int
    """The request's serial number. Each `resume`, `approve` and `reject` increments it."""
    decisions: dict[str, Decision]
    auto_approve: Annotated[bool, Field(alias="yes")]
    """Whether to approve every approval request, even when no client is following the run."""


class ExecutionRequest(Record):
    """The client's request to start or continue a run."""

    parameters: Annotated[ExecutionParameters, Field(alias="terms")]
    run: Run


class ExecutionResult(Record):
    """The status and result with which the root workflow answers an execution request."""

    serial: int
    """The serial number of the request, or 0 if the client created this record."""
    status: RunStatus
    result: JsonValue = None
    error: str = ""


class CallResult(Record):
    """The return value or error of a call.

    An error is returned instead of raised, to keep its message out of the workflow history.
    """

    kind: Literal["done", "failed", "usage", "waiting"]
    value: JsonValue = None
    error: str = ""


class RemoteCall(Record):
    """A call of a step function or a pipeline that another process executes."""

    parameters: Annotated[ExecutionParameters, Field(alias="terms")]
    key: str
    name: StepName
    function_name: Annotated[str, Field(alias="function")]
    """In the form `module:function`."""
    argument: Annotated[JsonValue, Field(alias="value")]
    failure_count: Annotated[int, Field(alias="failures")] = 0
    """How many times a call with this key has already failed in the calling pipeline."""
    completed_calls: Annotated[dict[str, CallResult], Field(alias="outcomes")] = Field(
        default_factory=dict
    )
    """The results of the pipeline's calls by call id, when its workflow continues as new."""


class ApprovalEvent(Record):
    """An approval request, with its decision if it was approved automatically."""

    request: Annotated[ApprovalRequest, Field(alias="question")]
    decision: Decision | None


class WorkflowEvent(Record):
    """A notification from a workflow to the client. One of the optional fields is set."""

    run_id: Annotated[str, Field(alias="run")]
    approval: Annotated[ApprovalEvent | None, Field(alias="asked")] = None
    client_step: Annotated[RemoteCall | None, Field(alias="errand")] = None
    """A step that only the client can execute."""
    execution_result: Annotated[ExecutionResult | None, Field(alias="ending")] = None


class StepCheckpoint(Record):
    """The state and transcript messages that a running step saved under one name."""

    state: JsonValue
    messages: tuple[TranscriptMessage, ...]


class StepProgress(Record):
    """A step's current record, with its result if it has finished."""

    step: Step
    result_json: Annotated[str | None, Field(alias="result")]
    checkpoints: Annotated[dict[str, StepCheckpoint], Field(alias="turns")]
    """The checkpoints that changed since the previous entry, by name."""


class LogEntry(Record):
    """The content of one commit in a writer's log."""

    timestamp: Annotated[float, Field(alias="written")]
    previous_commit: Annotated[Commit | None, Field(alias="previous")] = None
    request: Annotated[ExecutionRequest | None, Field(alias="order")] = None
    payloads: Annotated[dict[str, str], Field(alias="parcels")]
    """The content of payloads by digest."""
    steps: tuple[StepProgress, ...] = ()
    events: Annotated[tuple[WorkflowEvent, ...], Field(alias="news")] = ()
