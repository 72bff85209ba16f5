"""The result of a migration. These records are stored, and are dumped into the JSON report."""

from enum import StrEnum
from typing import Literal

from reviewgraph.patches.records import CheckFailure
from reviewgraph.records import Commit, PipelineResult, Record, Usage
from reviewgraph.review.records import Review

type ModuleStatus = Literal["migrated", "unchanged", "blocked"]


class ModuleLabel(StrEnum):
    """The fixed values of `ModuleResult.labels`. They are part of the JSON format."""

    UNEXERCISED = "not exercised"
    UNGATED = "no gate"
    CACHED = "carried over"
    CODEMODS_ONLY = "codemods only"
    REWORKED = "reworked"


class ModuleResult(Record):
    """The reported result of one module."""

    name: str
    paths: tuple[str, ...]
    status: ModuleStatus
    rounds: int = 0
    reason: str = ""
    """A one-line explanation, for display only."""
    started: bool = True
    """False in a plan, and for the modules that a pilot run defers."""
    needs: tuple[str, ...] = ()
    """The names of the modules whose results this module starts from."""
    labels: tuple[str, ...] = ()
    """Values of `ModuleLabel`, and free-text remarks."""
    base: Commit | None = None
    head: Commit | None = None
    """`base..head` is the module's patch. For a blocked module, it is the best attempt."""
    failure: CheckFailure | None = None

    @property
    def is_unexercised(self) -> bool:
        """Whether coverage shows that no test executed the changed lines."""
        return ModuleLabel.UNEXERCISED in self.labels

    @property
    def is_ungated(self) -> bool:
        """Whether the patch was accepted without a gate, because the run had no model."""
        return ModuleLabel.UNGATED in self.labels

    @property
    def is_codemod_only(self) -> bool:
        """Whether codemods produced the patch without an editor."""
        return ModuleLabel.CODEMODS_ONLY in self.labels


class SkippedFile(Record):
    """A file that `--paths` selects but that belongs to no module."""

    path: str
    reason: str


class BlockedModuleGroup(Record):
    """Blocked modules with the same cause, which one change to the spec may unblock together."""

    cause: str
    modules: tuple[str, ...]


class Migration(PipelineResult):
    """The result of the migration pipeline."""

    task: str
    model: str | None
    """None if the run used no model."""
    base: Commit
    head: Commit | None = None
    """The integrated commit, or None before integration."""
    branch: str | None = None
    modules: tuple[ModuleResult, ...] = ()
    """The modules, in commit order."""
    skipped: tuple[SkippedFile, ...] = ()
    tool_digest: str = ""
    """The request's `tool_digest`. A later run reuses patches only if its digest is equal."""
    causes: tuple[BlockedModuleGroup, ...] = ()
    """The blocked modules grouped by cause, largest group first."""
    failure: CheckFailure | None = None
    """A failure of the integrated result that cannot be attributed to a module."""
    estimate: Usage | None = None
    """The estimated model usage of the plan."""
    review: Review | None = None
    """The review of the integrated result."""
    notes: tuple[str, ...] = ()
    """Remarks on the baseline, and on what could not be checked."""
    failures: tuple[str, ...] = ()
    """The errors that left the run incomplete."""
    next_step: str = ""
    """What the user should do next, if modules are blocked or deferred."""

    @property
    def skipped_by_reason(self) -> dict[str, list[str]]:
        paths: dict[str, list[str]] = {}
        for file in self.skipped:
            paths.setdefault(file.reason, []).append(file.path)
        return paths

    @property
    def is_blocked(self) -> bool:
        """Whether a module or the integrated result failed, so that the exit code is 1."""
        return self.failure is not None or any(
            module.status == "blocked" for module in self.modules
        )
