"""Buffer a worker's changes to a run, and push them to the run's log."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pydantic import JsonValue

from reviewgraph.cluster.git_log.batching import Batcher
from reviewgraph.cluster.git_log.store import GitLog
from reviewgraph.cluster.messages import LogEntry, StepCheckpoint, StepProgress, WorkflowEvent
from reviewgraph.engine.journal import Journal
from reviewgraph.engine.records import Step, TranscriptMessage
from reviewgraph.errors import ReviewgraphError
from reviewgraph.records import Commit

PUSH_INTERVAL_SECONDS = 1


class OutboxJournal(Journal):
    """The journal of a worker's steps. `push_batcher` also writes what they save to `log`."""

    def __init__(self, state_dir: Path, log: GitLog, run_id: str) -> None:
        super().__init__(state_dir)
        self.push_batcher = Batcher(self._push_changes)
        self.unpushed_digests: set[str] = set()
        """The digests of the payloads that the remote does not have yet."""
        self._log = log
        self._run_id = run_id
        self._payloads: dict[str, str] = {}
        self._events: list[WorkflowEvent] = []
        self._commits: list[Commit] = []
        self._changed_steps: dict[str, dict[str, StepCheckpoint]] = {}
        """The changed checkpoints of each changed step, by step key and checkpoint name."""
        self._uncommitted_entries: list[tuple[LogEntry, set[Commit]]] = []
        self._unpushed_entries: list[LogEntry] = []

    def add_payload(self, digest: str, content: str) -> None:
        self._payloads[digest] = content
        self.unpushed_digests.add(digest)

    def add_event(self, event: WorkflowEvent) -> None:
        self._events.append(event)

    def add_commits(self, commits: Sequence[Commit]) -> None:
        """Make `commits` parents of the next entry. This method is thread-safe."""
        self._commits.extend(commits)

    def save_step(self, run_id: str, step: Step, result: str | None = None) -> None:
        super().save_step(run_id, step, result)
        self._changed_steps.setdefault(step.key, {})

    def save_checkpoint(
        self,
        run_id: str,
        key: str,
        name: str,
        state: JsonValue,
        messages: Sequence[TranscriptMessage],
    ) -> None:
        super().save_checkpoint(run_id, key, name, state, messages)
        checkpoint = StepCheckpoint(state=state, messages=tuple(messages))
        self._changed_steps.setdefault(key, {})[name] = checkpoint

    async def push_periodically(self) -> None:
        """Push the checkpoints and notes of running steps, for retries and for the live view."""
        while True:
            await asyncio.sleep(PUSH_INTERVAL_SECONDS)
            if self._changed_steps or self._unpushed_entries:
                with suppress(ReviewgraphError):  # A step's final push raises if it persists.
                    await self.push_batcher.run_batch()

    async def _push_changes(self) -> None:
        if self._changed_steps or self._payloads or self._events:
            self._uncommitted_entries.append(self._drain_buffers())
        while self._uncommitted_entries:
            entry, commits = self._uncommitted_entries[0]
            await asyncio.to_thread(self._log.append_entry, entry, commits)
            del self._uncommitted_entries[0]  # After a failure it remains for the next push.
            self._unpushed_entries.append(entry)
        if self._unpushed_entries:
            await asyncio.to_thread(self._log.push_entries)
            for entry in self._unpushed_entries:
                self.unpushed_digests.difference_update(entry.payloads)
            self._unpushed_entries.clear()

    def _drain_buffers(self) -> tuple[LogEntry, set[Commit]]:
        """Return the buffered changes as an entry with its commits, and clear the buffers."""
        steps = []
        for key, checkpoints in self._changed_steps.items():
            step, result_json = self.load_step(self._run_id, key)
            if step:
                steps.append(
                    StepProgress(step=step, result_json=result_json, checkpoints=checkpoints)
                )
        entry = LogEntry(
            timestamp=time.time(),
            payloads=self._payloads,
            steps=tuple(steps),
            events=tuple(self._events),
        )
        self._changed_steps, self._payloads, self._events = {}, {}, []
        # Other threads may append meanwhile, so the list is neither replaced nor cleared.
        return entry, {self._commits.pop() for _ in range(len(self._commits))}
