"""Run conversations as the steps of a run, with a real journal, git, sandbox and HTTP server."""

import asyncio
from dataclasses import dataclass, field
from typing import Literal

from reviewgraph.agent.loop import open_conversation
from reviewgraph.agent.role import AgentLimits, Role
from reviewgraph.agent.task import AgentTask
from reviewgraph.engine.journal import Journal
from reviewgraph.engine.local import create_run, execute_local_run
from reviewgraph.engine.node import Node
from reviewgraph.engine.records import StepName
from reviewgraph.engine.steps import execute_step, gather_branches
from reviewgraph.git.repository import Repository
from reviewgraph.records import PipelineResult, Record
from reviewgraph.settings import Settings

ALL_TOOLS = ("read", "search", "run", "edit", "write")


class Note(Record):
    text: str


class SampleAnswer(Record):
    verdict: Literal["good", "bad"]
    notes: tuple[Note, ...] = ()
    extra: Note | None


@dataclass
class AgentRunner:
    """Starts and resumes runs that have one conversation per task."""

    repo: object
    model: object
    answers: dict = field(default_factory=dict)
    run: object = None
    conversation: object = None

    def __post_init__(self):
        self.repository = Repository.from_checkout(self.repo.path)
        self.journal = Journal(self.repository.state_dir)

    def start_run(self, script, *, settings=None, **options):
        """Execute a new run against the model `script`. `options` go to `_build_pipeline`."""
        self.model.script = script
        self.options = options
        settings = Settings(**{"model": "scripted"} | (settings or {}))
        self.run = create_run("review", "agent", self.repository.identity, settings, Note(text=""))
        return self.resume_run()

    def resume_run(self, script=None, **settings):
        """Clear the server's request log, and resume the last run with the changed `settings`."""
        self.model.script = script or self.model.script
        self.model.requests.clear()
        run = self.run.model_copy(
            update={"settings": self.run.settings.model_copy(update=settings)}
        )
        pipeline = self._build_pipeline(**self.options)
        self.run = asyncio.run(
            execute_local_run(run, pipeline, self.repo.path, self.journal, lambda _: None, None)
        )
        return self.run

    @property
    def usage(self):
        return self.journal.sum_usage(self.run.id)

    @property
    def transcript(self):
        return "\n".join(
            message.text
            for record in self.journal.list_steps(self.run.id)
            for message in self.journal.load_transcript(self.run.id, record.key)
        )

    def read_file(self, path):
        """Return the content of `path` with the model's changes."""
        return self.repository.read_bytes(self.conversation.commit, path)

    def _build_pipeline(
        self,
        tasks=("Judge.",),
        tools=ALL_TOOLS,
        limits=None,
        rejection_reasons=(),
        schema=SampleAnswer,
        prefix="",
        **task_fields,
    ):
        role = Role(name="judge", tools=tools, limits=AgentLimits(**limits or {}))
        commit = self.repository.resolve_commit("HEAD")

        async def run_conversation(node: Node, task: str) -> bool:
            task_prefix = prefix[task] if isinstance(prefix, dict) else prefix
            agent_task = AgentTask(
                role, "Be brief.", task, commit, shared_prefix=task_prefix, **task_fields
            )
            async with open_conversation(node, agent_task, schema) as conversation:
                self.conversation = conversation
                self.answers[task] = await conversation.request_answer()
                for reason in rejection_reasons:
                    self.answers[task] = await conversation.reject_answer(reason)
            return True

        async def run_all_conversations(_: Note) -> PipelineResult:
            await gather_branches(
                execute_step(StepName("judge", task), run_conversation, task) for task in tasks
            )
            return PipelineResult()

        return run_all_conversations


def reply_by_turn(*replies):
    """Return a script that sends `replies` in turn order, and then repeats the last one."""
    return lambda request: replies[min(request.turn, len(replies)) - 1]
