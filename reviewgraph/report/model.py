"""The data that reports are built from: a run, its steps, transcripts and patches."""

import json
from functools import cached_property

from reviewgraph.engine.journal import Journal
from reviewgraph.engine.local import is_run_active
from reviewgraph.engine.records import ApprovalRequest, Decision, Run, Step, TranscriptMessage
from reviewgraph.git.repository import Repository
from reviewgraph.git.run_ownership import belongs_to_repository
from reviewgraph.records import Commit, Usage
from reviewgraph.report.critical_path import compute_active_intervals
from reviewgraph.report.units import sum_usage
from reviewgraph.review.records import CONFIRMED_LEVELS
from reviewgraph.text.masking import exempt_paths, mask_secrets


def has_proved_finding(step: Step) -> bool:
    """Return whether `step` is finished and its note reports a proved finding."""
    return step.status == "done" and step.note.startswith(CONFIRMED_LEVELS)


def _list_changed_paths(run: Run) -> list[str]:
    files = run.result.get("files") if isinstance(run.result, dict) else None
    if not isinstance(files, list):
        return []
    return [str(file["path"]) for file in files if isinstance(file, dict)]


class Report:
    """A read-only view of one run. A dry run is not stored, so it has no id and no journal."""

    def __init__(
        self, run: Run, journal: Journal | None, repository: Repository, *, full: bool = False
    ) -> None:
        # A killed process cannot update its status, so a stored "running" may be stale.
        is_running_locally = run.status == "running" and not run.temporal
        if journal and is_running_locally and not is_run_active(journal, run.id):
            run = run.model_copy(update={"status": "interrupted"})
        exempt_paths(_list_changed_paths(run))  # The checkout may no longer have these files.
        self.run = run
        self.full = full
        """Whether to include patches and the audit trail."""
        self._journal = journal
        self._repository = repository

    @property
    def dry_run(self) -> bool:
        return self._journal is None

    @cached_property
    def steps(self) -> list[Step]:
        return self._journal.list_steps(self.run.id) if self._journal else []

    @cached_property
    def usage(self) -> Usage:
        return sum_usage(self.steps)

    @cached_property
    def questions(self) -> list[tuple[ApprovalRequest, Decision | None]]:
        return self._journal.list_approval_requests(self.run.id) if self._journal else []

    @property
    def active_seconds(self) -> float:
        """The time during which at least one step was running, which excludes waiting."""
        return max((end for _, end in compute_active_intervals(self.steps).values()), default=0)

    @cached_property
    def _printed_secrets(self) -> set[str]:
        """The secrets that a flow's commands printed. A later command may have written them."""
        secrets: set[str] = set()
        if self._journal and self.run.kind == "flow":
            for step in self.steps:
                result = json.loads(self._journal.load_step(self.run.id, step.key)[1] or "null")
                if isinstance(result, dict):
                    secrets.update(result.get("secrets", ()))
        return secrets

    def read_transcript(self, step: Step) -> list[TranscriptMessage]:
        return self._journal.load_transcript(self.run.id, step.key) if self._journal else []

    def read_patch(self, base: Commit | None, head: Commit | None) -> str:
        """Return the diff from `base` to `head`, or "" if the run is from another repository.

        Masking would corrupt a patch, so one with a secret is replaced by a command that prints it.
        """
        if not (
            base and head and base != head and belongs_to_repository(self.run, self._repository)
        ):
            return ""
        patch = self._repository.format_patch(base, head)
        if mask_secrets(patch) != patch or any(secret in patch for secret in self._printed_secrets):
            command = f"reviewgraph diff {base[:12]} {head[:12]}"
            return f"# The patch contains a secret. To see it: {command}"
        return patch
