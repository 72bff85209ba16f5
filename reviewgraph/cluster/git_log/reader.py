"""Replicate the log entries of other machines into this machine's journal."""

import asyncio

from reviewgraph.cluster.git_log.batching import Batcher
from reviewgraph.cluster.git_log.store import GitLog
from reviewgraph.cluster.messages import (
    ExecutionRequest,
    ExecutionResult,
    RemoteCall,
    StepProgress,
    WorkflowEvent,
)
from reviewgraph.engine.journal import Journal
from reviewgraph.engine.node import StepObserver
from reviewgraph.engine.records import Step


class LogMirror:
    """The state of a run according to the entries fetched so far. `fetch_batcher` updates it."""

    def __init__(
        self, log: GitLog, journal: Journal, run_id: str, observer: StepObserver = lambda _: None
    ) -> None:
        self.latest_request: ExecutionRequest | None = None
        self.payloads: dict[str, str] = {}
        self.client_steps: dict[str, RemoteCall] = {}
        self.entry_count = 0
        self.fetch_batcher = Batcher(self._fetch_entries)
        self._log = log
        self._journal = journal
        self._run_id = run_id
        self._observer = observer
        self._results_by_serial: dict[int, ExecutionResult] = {}

    @property
    def serial(self) -> int:
        """The serial number of the latest request, or 0 if there is none."""
        return self.latest_request.parameters.serial if self.latest_request else 0

    @property
    def execution_result(self) -> ExecutionResult | None:
        """The result for the latest request. A complete result also applies to later requests."""
        for result in self._results_by_serial.values():
            if result.status == "complete":
                return result
        return self._results_by_serial.get(self.serial)

    async def _fetch_entries(self) -> None:
        await asyncio.to_thread(self._log.fetch_refs)
        entries = await asyncio.to_thread(self._log.read_new_entries)
        for entry in entries:
            if entry.request and entry.request.parameters.serial > self.serial:
                self.latest_request = entry.request
                self._journal.add_run(entry.request.run)
        changed_steps: dict[str, Step] = {}
        for entry in entries:
            self.payloads |= entry.payloads
            for progress in entry.steps:
                if not self._is_superseded(progress):
                    self._save_progress(progress)
                    changed_steps[progress.step.key] = progress.step
            for event in entry.events:
                self._apply_event(event)
        self.entry_count += len(entries)
        for step in changed_steps.values():
            self._observer(step)

    def _is_superseded(self, progress: StepProgress) -> bool:
        """Return whether the step has a stored result, or a later attempt replaces `progress`."""
        stored_step, stored_result = self._journal.load_step(self._run_id, progress.step.key)
        if stored_result is not None:
            return True
        has_later_attempt = stored_step is not None and stored_step.started > progress.step.started
        return has_later_attempt and not progress.result_json

    def _save_progress(self, progress: StepProgress) -> None:
        for name, checkpoint in progress.checkpoints.items():
            self._journal.save_checkpoint(
                self._run_id, progress.step.key, name, checkpoint.state, checkpoint.messages
            )
        self._journal.save_step(self._run_id, progress.step, progress.result_json)

    def _apply_event(self, event: WorkflowEvent) -> None:
        if event.approval:
            request, decision = event.approval.request, event.approval.decision
            stored_decision = self._journal.add_approval_request(self._run_id, request)
            if decision and not stored_decision:
                self._journal.save_decision(self._run_id, request.name, decision)
        if event.client_step:
            self.client_steps[event.client_step.key] = event.client_step
        if event.execution_result:
            self._results_by_serial[event.execution_result.serial] = event.execution_result
