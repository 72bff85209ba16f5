"""The calls into the cluster package, which is imported only for a run that uses it."""

from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Unpack

from reviewgraph.api.calls import isolate_call
from reviewgraph.api.options import (
    WorkerOptions,
    check_options,
    get_setting_overrides,
    to_tuple,
)
from reviewgraph.api.progress import ProgressCallback, StepUpdated
from reviewgraph.api.session import Session, open_session
from reviewgraph.engine.event_loop import run_coroutine
from reviewgraph.engine.journal import Journal
from reviewgraph.engine.records import Run, Step
from reviewgraph.errors import UsageError
from reviewgraph.git.repository import Repository
from reviewgraph.git.run_ownership import belongs_to_repository
from reviewgraph.llm.endpoint import ENDPOINT_SETUP_HINT, resolve_model
from reviewgraph.settings import Settings, load_settings
lazy from reviewgraph.cluster import queries
lazy from reviewgraph.cluster.git_log.store import choose_remote
lazy from reviewgraph.cluster.worker import serve_runs
lazy from reviewgraph.cluster.worker_run import WorkerConfig
lazy from reviewgraph.migrate.request import AgentGrants


def require_temporal_extra() -> None:
    """Raise UsageError unless the Temporal SDK is installed."""
    if not find_spec("temporalio"):
        raise UsageError(
            "--temporal needs reviewgraph's `temporal` extra. Install `reviewgraph[temporal]`."
        )


def apply_worker_endpoint(settings: Settings, address: str, repository: Repository) -> Settings:
    """Return `settings` with the model resolved for the endpoint of the workers at `address`."""
    require_temporal_extra()
    has_endpoint = queries.has_worker_with_model(address, repository)
    return resolve_model(settings, has_endpoint, f"{ENDPOINT_SETUP_HINT}, on the workers")


def sync_cluster_run(session: Session, run: Run) -> Run:
    """Return `run` with the progress that its workers made while no client was following it."""
    if (
        run.temporal
        and run.status == "running"
        and belongs_to_repository(run, session.repository)
        and find_spec("temporalio")
    ):
        return queries.collect_run_progress(
            run, session.repository, session.journal, session.log_message
        )
    return run


def discard_cluster_run(
    run: Run,
    repository: Repository,
    journal: Journal,
    log_message: Callable[[str], None],
) -> None:
    """Remove `run` from its cluster and its git remote. A local run has neither."""
    if run.temporal and find_spec("temporalio"):
        queries.discard_run(run, repository, journal, log_message)


@isolate_call
def run_worker(
    address: str,
    *,
    repository: str | Path = ".",
    remote: str | None = None,
    agent_network: bool = False,
    agent_env: Sequence[str] = (),
    on_progress: ProgressCallback | None = None,
    **options: Unpack[WorkerOptions],
) -> None:
    """Execute the steps of this repository's runs for the cluster at `address`.

    Call it from the main thread. Unlike the rest of the API, the worker handles SIGINT and SIGTERM:
    it cancels its running steps, which other workers retry, and returns.
    """
    check_options(options, WorkerOptions)
    require_temporal_extra()
    running_keys: set[str] = set()
    with open_session(repository, on_progress) as session:

        def report_step(step: Step) -> None:
            if step.status == "running":
                running_keys.add(step.key)
            elif step.key in running_keys:
                running_keys.remove(step.key)
            else:  # The journal had the result, so this worker did not execute the step.
                return
            session.emit_event(StepUpdated(step))

        config = WorkerConfig(
            session.repository,
            choose_remote(session.repository, remote or ""),
            load_settings(get_setting_overrides(options), None),
            AgentGrants(network=agent_network, variables=to_tuple(agent_env)),
            report_step,
            session.log_message,
        )
        run_coroutine(serve_runs(address, config))
