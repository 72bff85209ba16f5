"""The inputs and results of the edit-check-gate loop. An alias is the name in stored runs."""

import operator
from enum import IntEnum
from typing import Annotated, Any

from pydantic import Field, model_validator

from reviewgraph.migrate.request import AgentGrants, Module
from reviewgraph.migrate.result import ModuleStatus
from reviewgraph.migrate.spec import ModuleRules
from reviewgraph.patches.records import CheckFailure, Patch
from reviewgraph.records import Commit, Record

INCOMPLETE_CAUSE = "not finished"


class ModuleTask(Record):
    """The input of the loop for one module."""

    rules: ModuleRules
    module: Module
    base: Commit
    """The commit of the test baseline."""
    start: Commit
    """`base` with the patches of the module's dependencies applied."""
    has_model: bool
    grants: AgentGrants = AgentGrants()
    may_edit: Annotated[bool, Field(alias="makes")] = True
    """If false, no codemod or editor runs, and only the initial patch is checked."""
    may_join: bool = False
    """Whether a failing module may be retried later, joined with other modules."""
    is_provisional: Annotated[bool, Field(alias="early")] = False
    """Whether `start` includes a module that passes only when joined, so tests cannot run yet."""
    previous_failures: Annotated[tuple[CheckFailure, ...], Field(alias="tried")] = ()
    """The module's failures in previous tasks."""
    previous_rounds: Annotated[int, Field(alias="rounds")] = 0
    """The number of rounds that previous tasks used."""

    @property
    def has_editor(self) -> bool:
        return self.may_edit and (self.has_model or self.rules.agent is not None)


class DraftPatch(Record):
    """The unchecked output of the codemods or of an editor."""

    commit: Commit
    summary: str = ""
    rejected_paths: Annotated[tuple[str, ...], Field(alias="refused")] = ()
    """Files outside the module that the editor tried to change."""
    failure: CheckFailure | None = None
    """Set if the editor answered `blocked`, failed or exceeded a limit."""
    is_aborted: Annotated[bool, Field(alias="gave_up")] = False
    """Whether `failure` is final, so that no further round runs."""
    needs_callers: bool = False
    """Whether the editor expects tests to fail until other modules are migrated too."""
    by_codemod: bool = False


class RoundStage(IntEnum):
    """The stage that a round reached. The best round is the one with the highest stage."""

    EDIT = 0
    SYNTAX = 1
    INTEGRITY = 2
    """The patch stays within the module and weakens no test."""
    DONE_CHECK = 3
    USER_CHECKS = 4
    TESTS = 5
    GATE = 6
    PASSED = 7


class RoundResult(Record):
    """The result of checking one draft."""

    commit: Commit
    """The draft without its changes outside the module."""
    stage: RoundStage
    failure: CheckFailure | None = None
    failure_count: Annotated[int, Field(alias="faults")] = 0
    """The number of failed tests or checklist items."""
    reverted_paths: Annotated[tuple[str, ...], Field(alias="restored")] = ()
    is_exercised: Annotated[bool | None, Field(alias="exercised")] = None
    """Whether a test executed the changed lines, or None if there is no coverage data."""
    summary: str = ""
    by_codemod: bool = False


class ModuleOutcome(Record):
    """The result of the edit, check and gate rounds for one module."""

    module: Module
    status: ModuleStatus
    patch: Patch
    """For a blocked module, the best attempt."""
    rounds: int = 0
    reason: str = ""
    failure: CheckFailure | None = None
    labels: tuple[str, ...] = ()
    is_exercised: Annotated[bool, Field(alias="exercised")] = False
    may_join: bool = False
    """Whether the module is blocked only by checks that may pass when it is joined with others."""
    pending_dependencies: Annotated[tuple[str, ...], Field(alias="after")] = ()
    """The modules in the start commit that pass only when joined."""
    is_incomplete: bool = Field(default=False, exclude_if=operator.not_)
    """Whether a step failed, as on a model error, so that `resume` must finish the module."""

    @model_validator(mode="before")
    @classmethod
    def _derive_is_incomplete(cls, data: Any) -> Any:
        """Set `is_incomplete` in a record of version 0.1.0, which stored only the cause."""
        failure = data.get("failure") if isinstance(data, dict) else None
        if isinstance(failure, dict) and failure.get("cause") == INCOMPLETE_CAUSE:
            return {"is_incomplete": True} | data
        return data

    @classmethod
    def from_unstarted_module(cls, module: Module, start: Commit) -> ModuleOutcome:
        """Return a blocked outcome with an empty patch."""
        return cls(module=module, status="blocked", patch=Patch(base=start, head=start))

    @property
    def failure_detail(self) -> str:
        return self.failure.detail if self.failure else ""

    def mark_blocked(self, failure: CheckFailure) -> ModuleOutcome:
        """Return a copy that is blocked by `failure` and cannot be joined."""
        return self.model_copy(
            update={"status": "blocked", "failure": failure, "reason": "", "may_join": False}
        )

    def mark_incomplete(self, error: str) -> ModuleOutcome:
        """Return a copy that is blocked until `resume`, because a step failed with `error`."""
        blocked = self.mark_blocked(CheckFailure(cause=INCOMPLETE_CAUSE, detail=error))
        return blocked.model_copy(update={"is_incomplete": True})
