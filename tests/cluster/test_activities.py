"""The masking scope of each run on a worker."""

import asyncio
from contextlib import closing
from contextvars import Context

from temporalio.testing import ActivityEnvironment

from reviewgraph.cluster.activities import WorkerActivities
from reviewgraph.cluster.codec import pack_record, unpack_record
from reviewgraph.cluster.messages import CallResult, ExecutionParameters, RemoteCall
from reviewgraph.cluster.worker_run import WorkerConfig, WorkerRun
from reviewgraph.engine.journal import Journal
from reviewgraph.engine.records import StepName
from reviewgraph.git.repository import Repository
from reviewgraph.migrate.request import AgentGrants
from reviewgraph.settings import Settings
from reviewgraph.text.masking import MASK, mask_secrets, open_masking_scope, register_secrets
from tests.repos import Repo

PASSWORD = "q7Zx" + "K2mW9vT4pL8r"


def test_registered_secret_is_masked_only_in_its_run_until_run_closes(tmp_path, monkeypatch):
    clone, remote = Repo(tmp_path / "clone"), Repo(tmp_path / "remote")
    clone.create_commit("Start", {"a.txt": "a"})
    repository = Repository.from_checkout(clone.path)
    config = WorkerConfig(repository, str(remote.path), Settings(), AgentGrants(), print, print)

    async def register_and_mask_secrets(_worker_run, _client, call, _is_retry):
        register_secrets(call.argument)
        return CallResult(kind="done", value=mask_secrets(PASSWORD))

    async def run_step(activities, run_id, source_text=""):
        parameters = ExecutionParameters(run_id=run_id, serial=1, decisions={}, auto_approve=False)
        call = RemoteCall(
            parameters=parameters,
            key="",
            name=StepName("step"),
            function_name="",
            argument=source_text,
        )
        environment = ActivityEnvironment(client=object())
        result = await environment.run(activities.execute_step, pack_record(run_id, call))
        return unpack_record(CallResult, result).value

    async def check_scopes(activities):
        assert await run_step(activities, "a" * 8, f'password = "{PASSWORD}"') == MASK
        assert await run_step(activities, "a" * 8) == MASK
        assert await run_step(activities, "b" * 8) == PASSWORD
        assert Context().run(mask_secrets, PASSWORD) == MASK  # as in a thread that has no scope
        await activities.close_idle_runs()
        assert mask_secrets(PASSWORD) == Context().run(mask_secrets, PASSWORD) == PASSWORD

    monkeypatch.setattr(WorkerRun, "execute_step", register_and_mask_secrets)
    with open_masking_scope(), closing(Journal(tmp_path / "state")) as journal:
        asyncio.run(check_scopes(WorkerActivities(config, journal)))
