"""The resources and callbacks of one API call."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import cached_property
from inspect import iscoroutinefunction
from pathlib import Path

from reviewgraph.api.progress import LogMessage, ProgressCallback, ProgressEvent
from reviewgraph.engine.journal import Journal
from reviewgraph.engine.records import ApprovalRequest, Decision
from reviewgraph.git.legacy_refs import move_legacy_refs
from reviewgraph.git.repository import Repository

type Approval = Decision | bool | None
"""None leaves the run waiting for `approve_run` or `reject_run`."""
type ApprovalCallback = Callable[[ApprovalRequest], Approval | Awaitable[Approval]]
"""A synchronous callback blocks the run's other steps until it returns. A coroutine does not."""


@dataclass
class Session:
    """An open repository, its journal and the caller's callbacks. Use it from one thread."""

    repository: Repository
    on_progress: ProgressCallback | None
    on_approval: ApprovalCallback | None
    _resources: ExitStack

    @cached_property
    def journal(self) -> Journal:
        """Opened on first use, so that a call that needs no journal creates none."""
        journal = self._resources.enter_context(closing(Journal(self.repository.state_dir)))
        move_legacy_refs(self.repository, lambda: [run.id for run in journal.list_runs()])
        return journal

    def emit_event(self, event: ProgressEvent) -> None:
        if self.on_progress:
            self.on_progress(event)

    def log_message(self, text: str) -> None:
        self.emit_event(LogMessage(text))


@contextmanager
def open_session(
    directory: str | Path = ".",
    on_progress: ProgressCallback | None = None,
    on_approval: ApprovalCallback | None = None,
) -> Iterator[Session]:
    """Open the repository that contains `directory`, and close it and its journal on exit."""
    if iscoroutinefunction(on_progress):
        raise TypeError("`on_progress` must be a synchronous function.")
    with ExitStack() as resources:
        repository = Repository.from_checkout(Path(directory).absolute())
        resources.callback(repository.close)
        yield Session(repository, on_progress, on_approval, resources)
