"""The input and result types of the evidence checks."""

import asyncio
from typing import Literal, NamedTuple, Self

from reviewgraph.git.edits import apply_edits
from reviewgraph.records import Commit, Edit, Record, Severity
from reviewgraph.review.answers import Verdict
from reviewgraph.review.context import ChangeContext
from reviewgraph.review.records import Finding, Kind, Measurement, Quote, Repro, Trial, Workload
from reviewgraph.workspace.workspace import Workspace


class VerificationTarget(NamedTuple):
    """The `finding` to verify, with its change's `context` and the `workspace` for its repro."""

    workspace: Workspace
    context: ChangeContext
    finding: Finding
    is_security_claim: bool = False

    @property
    def head(self) -> Commit:
        return self.context.change.head

    @property
    def base(self) -> Commit:
        return self.context.change.base

    async def apply_edits(self, edits: tuple[Edit, ...]) -> Commit:
        """Return a commit of head with `edits` applied. Raises EditError if they do not apply."""
        return await asyncio.to_thread(apply_edits, self.workspace.repository, self.head, edits)


class VerifierAnswer(Record):
    """A verifier's answer, converted from the model's schema to the stored record types."""

    verdict: Literal["confirmed", "refuted", "intended", "pre-existing", "unsure"]
    reason: str
    severity: Severity | None = None
    kind: Kind | None = None
    """The kind that the model declared, which its evidence may contradict."""
    quotes: tuple[Quote, ...] = ()
    repro: Repro | None = None
    workload: Workload | None = None
    mutant: tuple[Edit, ...] = ()
    fix: tuple[Edit, ...] = ()

    @classmethod
    def from_verdict(cls, verdict: Verdict, context: ChangeContext) -> Self:
        """Convert `verdict`, and resolve the paths of its edits to files in `context`."""
        fields = verdict.model_dump(exclude_none=True)
        for edit in (*fields.get("fix", ()), *fields.get("mutant", ())):
            # An edit with no `old` text creates a file, so there is no path to resolve.
            if edit["old"]:
                edit["path"] = context.resolve_path(edit["path"], edit["old"]) or edit["path"]
        return cls.model_validate(fields)


class Proof(Record):
    """The result of checking a verifier's evidence."""

    proved: bool
    trials: tuple[Trial, ...] = ()
    measurements: tuple[Measurement, ...] = ()
    rejection_reason: str = ""
    """The rejection reason that is sent to the verifier, or "" if there is none.

    If it is non-empty and `proved` is True, the proof supports only the level `traced`.
    """
    is_repro_sound: bool = True
    """False if the repro fails on head for a reason that is unrelated to the claim."""

    @classmethod
    def from_rejection_reason(cls, rejection_reason: str, *trials: Trial) -> Self:
        """Return a rejected proof, or an accepted one if `rejection_reason` is empty."""
        return cls(proved=not rejection_reason, trials=trials, rejection_reason=rejection_reason)
