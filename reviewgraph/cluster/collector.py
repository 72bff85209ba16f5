"""The client's side of a run's log: push execution requests, and collect the workers' results."""

import asyncio
import json
import re
import time
from collections.abc import Callable, Iterator

from pydantic import JsonValue
from temporalio.common import RawValue

from reviewgraph.cluster.codec import create_claim, get_digest_and_content, pack_record
from reviewgraph.cluster.git_log.reader import LogMirror
from reviewgraph.cluster.git_log.store import GitLog
from reviewgraph.cluster.messages import (
    ExecutionParameters,
    ExecutionRequest,
    ExecutionResult,
    LogEntry,
    RemoteCall,
)
from reviewgraph.cluster.rpc import (
    AsyncFunction,
    format_placeholder,
    get_function_name,
    resolve_call,
)
from reviewgraph.engine.budget import LocalBudget
from reviewgraph.engine.journal import Journal
from reviewgraph.engine.node import RunContext, StepObserver
from reviewgraph.engine.records import Run, StepName
from reviewgraph.errors import ReviewgraphError, UsageError
from reviewgraph.git.command import encode_lines
from reviewgraph.git.remote import RemoteError
from reviewgraph.git.repository import Repository
from reviewgraph.git.run_ownership import get_snapshot_parent
from reviewgraph.git.store import RUN_REFS
from reviewgraph.records import Commit, Usage
from reviewgraph.text.masking import mask_secrets

type LogCallback = Callable[[str], None]


class RunCollector:
    """One run's state on the client.

    It uses the masking scope of the calling API function, which has the run's secrets already.
    """

    def __init__(
        self,
        run: Run,
        repository: Repository,
        journal: Journal,
        log_message: LogCallback,
        observer: StepObserver = lambda _: None,
    ) -> None:
        self.run = run
        self.journal = journal
        self.log_message = log_message
        self._repository = repository
        self._observer = observer
        self._log = GitLog(repository, run.remote, run.id)
        self.mirror = LogMirror(self._log, journal, run.id, observer)

    def update_run(self, **changes: object) -> Run:
        """Apply `changes` to the run's record, save it and return it."""
        self.run = self.run.model_copy(update=changes)
        self.journal.save_run(self.run)
        return self.run

    async def prepare_push(self) -> None:
        """Choose the commit for the `setup` command, and log what will be pushed to the remote."""
        snapshot = self._find_snapshot(await asyncio.to_thread(self._list_input_commits))
        settings = self.run.settings
        if settings.setup and not settings.setup_commit:
            # Otherwise `setup` would run on whichever commit each worker has checked out.
            setup_commit = snapshot or self._repository.resolve_commit("HEAD")
            self.update_run(settings=settings.model_copy(update={"setup_commit": setup_commit}))
        content = "the run's commits and its transcripts"
        if snapshot:
            content = f"your uncommitted work, {content}"
        self.log_message(
            f"Pushing {content} to {mask_secrets(self.run.remote)}, "
            f"under {RUN_REFS}/{self.run.id}/. They are removed from there when the run has ended."
        )

    async def push_request(self, pipeline: AsyncFunction) -> RawValue:
        """Push a new execution request to the log, and return the claim for its `pipeline` call."""
        run = self.run
        approvals = self.journal.list_approval_requests(run.id)
        parameters = ExecutionParameters(
            run_id=run.id,
            serial=self.mirror.serial + 1,
            decisions={approval.name: decision for approval, decision in approvals if decision},
            auto_approve=run.yes,
        )
        call = RemoteCall(
            parameters=parameters,
            key="",
            name=StepName(run.kind),
            function_name=get_function_name(pipeline),
            argument=run.input,
        )
        payload = pack_record(run.id, call)
        digest, content = get_digest_and_content(payload)
        request = ExecutionRequest(
            parameters=parameters, run=run.model_copy(update={"remote": "", "result": None})
        )
        entry = LogEntry(timestamp=time.time(), request=request, payloads={digest: content})
        try:
            await asyncio.to_thread(self._push_entry, entry)
        except RemoteError as error:
            raise UsageError(
                f"{error} The run needs a remote that accepts pushes to {RUN_REFS}/."
            ) from None
        self.mirror.latest_request = request
        return create_claim(payload)

    async def finalize_run(self, outcome: ExecutionResult) -> Run:
        """Execute the client-side steps and save `outcome`.

        The log is deleted from the remote, unless the run is waiting for an approval.
        """
        try:
            result = await self._execute_client_steps(outcome.result)
        except ReviewgraphError as error:
            outcome = ExecutionResult(serial=0, status="incomplete", error=str(error))
            result = None
        if outcome.status != "waiting":
            await self.delete_remote_log()
        return self.update_run(
            status=outcome.status, result=result or self.run.result, error=outcome.error
        )

    async def delete_remote_log(self) -> None:
        """Fetch the remaining entries and delete the remote refs. A RemoteError is only logged."""
        try:
            await self.mirror.fetch_batcher.run_batch()
            await asyncio.to_thread(self._log.delete_remote_refs)
        except RemoteError as error:
            self.log_message(
                f"{RUN_REFS}/{self.run.id}/ may remain on the remote until you run "
                f"`reviewgraph clean {self.run.id}`: {error}"
            )

    def _push_entry(self, entry: LogEntry) -> None:
        self._log.restore_remote_refs()
        self._log.append_entry(entry, self._list_input_commits())
        self._log.push_entries()

    async def _execute_client_steps(self, result: JsonValue) -> JsonValue:
        """Execute the client-side steps, and return `result` with their placeholders replaced."""
        result_json = json.dumps(result)
        budget = LocalBudget(self.run.settings, Usage())
        context = RunContext(self.run, self._repository.root, self.journal, budget, self._observer)
        try:
            for call in self.mirror.client_steps.values():
                step_result = await context.execute_step(call.key, call.name, *resolve_call(call))
                escaped_text = json.dumps(step_result)[1:-1]
                result_json = result_json.replace(format_placeholder(call.key), escaped_text)
        finally:
            await context.close()
        final_result: JsonValue = json.loads(result_json)
        return final_result

    def _list_input_commits(self) -> set[Commit]:
        """Return the commits that the run's input and its `setup_commit` setting refer to."""
        object_ids = set(_find_object_ids([self.run.input, self.run.settings.setup_commit]))
        git = self._repository.get_store_git()
        output = git("cat-file", "--batch-check", stdin=encode_lines(object_ids))
        rows = (line.split() for line in output.splitlines())
        return {object_id for object_id, object_type, *_ in rows if object_type == "commit"}

    def _find_snapshot(self, commits: set[Commit]) -> Commit | None:
        """Return the first of `commits` that is a snapshot of uncommitted work."""
        for commit in sorted(commits):
            if get_snapshot_parent(self._repository, commit):
                return commit
        return None


def _find_object_ids(value: JsonValue) -> Iterator[str]:
    """Yield every string nested in `value` that has the format of a git object id."""
    if isinstance(value, str) and re.fullmatch("[0-9a-f]{40}|[0-9a-f]{64}", value):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _find_object_ids(item)
