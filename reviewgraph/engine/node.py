"""The objects that a running step uses: its own state, and its run's context on this machine."""

import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

from pydantic import JsonValue

from reviewgraph.engine.budget import BudgetTracker
from reviewgraph.engine.journal import Journal
from reviewgraph.engine.records import Run, Step, StepName, TranscriptMessage
from reviewgraph.engine.serialization import get_type_adapter
from reviewgraph.engine.shared_tasks import SharedTasks
from reviewgraph.errors import describe_error
from reviewgraph.records import Usage
from reviewgraph.settings import Settings

type StepObserver = Callable[[Step], None]
"""A callback that receives a step's record whenever it changes."""
type ResourceFactory[T] = Callable[[RunContext], AbstractAsyncContextManager[T]]


@dataclass
class RunContext:
    """The state and resources that all steps of one run share on one machine."""

    run: Run
    root: Path
    """This machine's checkout of the repository."""
    journal: Journal
    budget: BudgetTracker
    observer: StepObserver
    _resources: SharedTasks = field(default_factory=SharedTasks)
    _exit_stack: AsyncExitStack = field(default_factory=AsyncExitStack)

    async def get_resource[T](self, factory: ResourceFactory[T]) -> T:
        """Return the resource that `factory` opens. It is opened once, and closed by `close`."""
        return await self._resources.run_once(
            factory, lambda: self._exit_stack.enter_async_context(factory(self))
        )

    async def close(self) -> None:
        await self._resources.close()
        await self._exit_stack.aclose()

    async def execute_step[T](
        self, key: str, name: StepName, function: Callable[[Node, Any], Awaitable[T]], value: object
    ) -> T:
        """Return the step's result from the journal, or else run the step and record it."""
        result_adapter = get_type_adapter(function, "return")
        previous_attempt, result_json = self.journal.load_step(self.run.id, key)
        if previous_attempt and result_json is not None:
            self.observer(previous_attempt)
            with self.journal.translate_errors():
                return cast(T, result_adapter.validate_json(result_json))
        usage = previous_attempt.usage if previous_attempt else Usage()
        node = Node(
            self, Step(key=key, name=name, status="running", started=time.time(), usage=usage)
        )
        node.update_step()
        try:
            result = await function(node, value)
        except BaseException as error:
            node.update_step(status="failed", ended=time.time(), note=describe_error(error))
            raise
        result_json = None if node.is_provisional else result_adapter.dump_json(result).decode()
        node.update_step(result_json, status="done", ended=time.time())
        return result


@dataclass
class Node:
    """A running step, as its step function receives it."""

    context: RunContext
    step: Step
    is_provisional: bool = False
    """Set by a step whose result is incomplete. It is not stored, so `resume` reruns the step."""

    @property
    def settings(self) -> Settings:
        return self.context.run.settings

    def set_note(self, note: str) -> None:
        """Set the step's status line in the live view and in `show`."""
        self.update_step(note=note)

    def add_usage(self, usage: Usage) -> None:
        self.update_step(usage=self.step.usage + usage)

    def save_checkpoint(
        self, name: str, state: JsonValue, messages: Sequence[TranscriptMessage] = ()
    ) -> None:
        """Store `state` as a checkpoint for `resume`, and `messages` for the transcript."""
        self.context.journal.save_checkpoint(
            self.context.run.id, self.step.key, name, state, messages
        )

    def load_checkpoint(self, name: str) -> JsonValue:
        """Return the state of the checkpoint `name`, or None if there is no such checkpoint."""
        return self.context.journal.load_checkpoint(self.context.run.id, self.step.key, name)

    def update_step(self, result_json: str | None = None, **changes: object) -> None:
        """Apply `changes` to the step's record, store it, and notify the observer."""
        self.step = self.step.model_copy(update=changes)
        self.context.journal.save_step(self.context.run.id, self.step, result_json)
        self.context.observer(self.step)
