"""Jobs: the work of one step, or of one `for_each` item, with all templates rendered.

A job's JSON is part of its step key, so aliases preserve the stored field names.
"""

from typing import Annotated, Any, Literal

from pydantic import Field

from reviewgraph.engine.records import StepName
from reviewgraph.flow.result import RoundFailure
from reviewgraph.flow.spec import AgentSpec
from reviewgraph.migrate.spec import Spec
from reviewgraph.patches.gate import GateRequest
from reviewgraph.patches.records import Patch
from reviewgraph.records import Commit, Record, Severity


class StepJob(Record):
    """The fields that all kinds of job have."""

    name: StepName
    start: Commit
    """The commit that the job runs on."""
    retries: int


class AgentJob(StepJob):
    kind: Literal["agent"] = "agent"
    agent: AgentSpec
    shared_prompt: Annotated[str, Field(alias="shared")]
    """The flow's instructions and notes, which all of its agents receive."""
    task: str
    result_schema: Annotated[dict[str, Any] | None, Field(alias="shape")]
    writes: tuple[str, ...] | None
    previous_patch: Annotated[Patch | None, Field(alias="earlier")] = None
    """The patch from this job's previous run, which the agent continues from."""
    round_failures: Annotated[tuple[RoundFailure, ...], Field(alias="setbacks")] = ()
    integration_error: Annotated[str, Field(alias="clash")] = ""
    """The reason that `previous_patch` could not be integrated."""


class CommandJob(StepJob):
    kind: Literal["command"] = "command"
    script: str
    variables: Annotated[dict[str, str], Field(alias="values")]
    """The shell variables that replace the command's `{{ ... }}` references in `script`."""
    result_schema: Annotated[dict[str, Any] | None, Field(alias="shape")]
    writes: tuple[str, ...] | None
    timeout: float | None
    secrets: tuple[str, ...] = Field(default=(), exclude_if=lambda values: not values)
    """Secrets printed by previous commands. They are masked in the output even without a label."""


class GateJob(StepJob):
    kind: Literal["gate"] = "gate"
    gate: GateRequest


class ReviewJob(StepJob):
    kind: Literal["review"] = "review"
    base: Commit
    trusted_commit: Annotated[Commit, Field(alias="trusted")]
    """The source of lenses and guidelines, so that a step cannot change how it is reviewed."""
    intent: str
    guideline: str
    lenses: tuple[str, ...]
    fail_on: Severity | None


class MigrationJob(StepJob):
    kind: Literal["migrate"] = "migrate"
    spec: Spec


AnyJob = Annotated[
    AgentJob | CommandJob | GateJob | ReviewJob | MigrationJob, Field(discriminator="kind")
]
