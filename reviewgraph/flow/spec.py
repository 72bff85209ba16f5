"""The models of a flow file and an agent file.

Editors show these docstrings. After changing one, run `python -m reviewgraph.flow.schema`.
"""

from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, ConfigDict, Field, JsonValue, PositiveFloat, model_validator

from reviewgraph.agent.role import Role
from reviewgraph.migrate.spec import Spec, Text, Texts
from reviewgraph.records import Severity
from reviewgraph.settings import LOWERCASE_VALIDATOR, CommaSeparatedList
from reviewgraph.user_files import UserRecord

MAX_STEPS = 100
MAX_ITEMS = 500
MAX_LOOP_ROUNDS = 20
MAX_TOTAL_ROUNDS = 100
MAX_RETRIES = 5

type StepKind = Literal["agent", "command", "gate", "approval", "review", "migrate"]
STEP_KINDS: tuple[StepKind, ...] = get_args(StepKind.__value__)
type InputType = Literal["string", "number", "boolean", "list"]
_INPUT_TYPES: frozendict[type, InputType] = frozendict(
    {str: "string", int: "number", float: "number", bool: "boolean", list: "list"}
)


class AgentSpec(Role):
    """An agent file: settings in the front matter, and instructions in the body."""

    delegate: bool = False
    """Whether the agent may delegate a subtask to a new conversation."""

    @property
    def can_write(self) -> bool:
        return "edit" in self.tools or "write" in self.tools


class InputSpec(UserRecord):
    """An input that is set with `--input NAME=VALUE`."""

    description: str = ""
    default: JsonValue = None
    """The value if `--input` does not set one. An input without a default is required."""
    type: InputType | None = None
    """Defaults to the type of `default`, or to `string`."""

    @property
    def value_type(self) -> InputType:
        return self.type or _INPUT_TYPES.get(type(self.default), "string")

    @model_validator(mode="after")
    def _check_default_type(self) -> Self:
        if self.default is not None and _INPUT_TYPES.get(type(self.default)) != self.value_type:
            raise ValueError(f"the default is not a {self.value_type}")
        return self


class LoopSpec(UserRecord):
    """Reruns earlier steps when a step fails."""

    to: Texts = Field(min_length=1)
    """The earlier step, or steps, to restart from."""
    rounds: int = Field(ge=1, le=MAX_LOOP_ROUNDS)
    """The maximum number of rounds, including the first."""


class Guidance(UserRecord):
    """Text for the model that a flow, a step and a gate can have."""

    instructions: str = ""
    """Instructions on what to do."""
    notes: str = ""
    """Instructions on what to avoid."""


class GateSpec(Guidance):
    """A checklist that a model evaluates against the flow's changes."""

    checklist: Texts = Field(min_length=1, max_length=100)
    """The conditions to check. The gate passes if every reviewer passes every item."""
    reviewers: Literal[1, 2] = 1
    agent: Text | None = None
    """The agent that defines the reviewers' tools, model, limits and instructions."""
    base: Text | None = None
    """Evaluate all changes since this branch, not only those that the flow made."""


class ReviewSpec(UserRecord):
    """The settings of a `review` step."""

    base: Text | None = None
    """Review all changes since this branch."""
    lenses: CommaSeparatedList = ()
    fail_on: Annotated[Severity | None, LOWERCASE_VALIDATOR] = None
    """The step fails on a finding of at least this severity."""


def _normalize_gate(value: object) -> object:
    """Expand the short form of `gate`, which is only its checklist."""
    items = value.get("checklist") if isinstance(value, dict) else value
    if isinstance(items, list) and any(isinstance(item, dict) for item in items):
        raise ValueError("put quotes around an item that contains `: `")
    return {"checklist": value} if isinstance(value, str | list) else value


def _normalize_review(value: object) -> object:
    return {} if value is True else value


def _normalize_input(value: object) -> object:
    if not isinstance(value, dict | InputSpec | None):
        raise ValueError("write `{default: ...}` or `{description: ...}`")
    return value or {}


def _normalize_condition(value: object) -> object:
    return str(value).lower() if isinstance(value, bool) else value


def _check_loop(value: object) -> object:
    if isinstance(value, str | list) or (isinstance(value, dict) and len(value) < 2):
        raise ValueError("a loop needs a step and a limit, as in `loop: {to: fix, rounds: 3}`")
    return value


def _check_step(value: object) -> object:
    if not isinstance(value, dict | FlowStep):
        raise ValueError("a step is a mapping, such as `command: make` or `agent: NAME`")
    return value


def _check_steps(value: object) -> object:
    if not isinstance(value, dict):
        raise ValueError("write each step as `NAME:` with its keys below, and no `-`")
    if len(value) > MAX_STEPS:
        raise ValueError(f"{len(value):,} steps are over the limit of {MAX_STEPS}. Use `for_each`")
    return value


class FlowStep(Guidance):
    """One step. It has exactly one of: agent, command, gate, approval, review, migrate."""

    model_config = ConfigDict(validate_by_name=False)

    agent: Text | None = None
    """The name of an agent, or the path of its Markdown file."""
    command: Text | None = None
    """A shell command, run in the sandbox."""
    gate: Annotated[
        GateSpec | None, BeforeValidator(_normalize_gate, json_schema_input_type=GateSpec | Texts)
    ] = None
    """A checklist that a model evaluates item by item, in a new conversation."""
    approval: Text | None = None
    """A question that the user must approve or reject."""
    review: Annotated[
        ReviewSpec | None,
        BeforeValidator(_normalize_review, json_schema_input_type=ReviewSpec | Literal[True]),
    ] = None
    """Run the review pipeline."""
    migrate: Spec | None = None
    """Run a migration. It takes the keys of a migration file."""

    needs: Texts = ()
    """The steps that must finish first. This step sees their files and results."""
    when: Annotated[
        Text | None, BeforeValidator(_normalize_condition, json_schema_input_type=str | bool)
    ] = None
    """An expression. The step is skipped if it is false."""
    for_each: JsonValue = None
    """A list, or an expression that evaluates to a list. The step runs once per `item`."""
    result_schema: dict[str, Any] | None = Field(default=None, alias="schema")
    """A JSON Schema that the result must match."""
    writes: Texts | None = None
    """The only files that an agent or a command may change."""
    timeout: PositiveFloat | None = None
    """The timeout of a command, in seconds."""
    retries: int = Field(default=0, ge=0, le=MAX_RETRIES)
    """The number of times to rerun the step, unchanged, after a transient failure."""
    loop: Annotated[LoopSpec | None, BeforeValidator(_check_loop)] = None
    """The earlier steps to rerun when this step fails."""
    allow_failure: bool = False
    """Continue the flow if this step fails."""

    @property
    def declared_kinds(self) -> list[StepKind]:
        """The kinds whose key is set. A valid step has exactly one."""
        return [kind for kind in STEP_KINDS if getattr(self, kind) is not None]

    @property
    def kind(self) -> StepKind:
        return self.declared_kinds[0]


class Flow(Guidance):
    """A graph of steps for `reviewgraph run`."""

    name: Text = "flow"
    """Defaults to the file name without its extension."""
    description: str = ""
    inputs: dict[
        str,
        Annotated[
            InputSpec, BeforeValidator(_normalize_input, json_schema_input_type=InputSpec | None)
        ],
    ] = Field(default_factory=dict)
    """The inputs that `--input NAME=VALUE` can set."""
    may_remove: Texts = ()
    """The tests that steps which change files in parallel may remove."""
    steps: Annotated[
        dict[str, Annotated[FlowStep, BeforeValidator(_check_step)]],
        Field(min_length=1),
        BeforeValidator(_check_steps),
    ]
