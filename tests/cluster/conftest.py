from types import SimpleNamespace

import pytest

from tests.cluster.local_cluster import SKIP_REASON, TEMPORAL_PATH, Deployment, TemporalServer
from tests.migrate.scripts import PYTEST_INI
from tests.model_server import ModelServer
from tests.repos import Repo

INITIAL_FILES = {"pytest.ini": PYTEST_INI}
# Without a workflow cache, each workflow task replays its history on either worker, which exposes
# nondeterministic pipeline code. The low event limit makes every migration continue as new.
FORCE_REPLAY_PRELUDE = """
from functools import partial
from reviewgraph.cluster import engine, worker
worker.Worker = partial(worker.Worker, max_cached_workflows=0)
engine.MAX_HISTORY_EVENTS = 25
"""


@pytest.fixture(scope="package")
def temporal_server(tmp_path_factory):
    if not TEMPORAL_PATH:
        pytest.skip(SKIP_REASON)
    with TemporalServer(tmp_path_factory.mktemp("temporal")) as server:
        yield server


@pytest.fixture(scope="package")
def shared_deployment_and_model(temporal_server, tmp_path_factory):
    directory = tmp_path_factory.mktemp("deployment")
    with (
        ModelServer() as model,
        Deployment(directory, temporal_server, INITIAL_FILES) as deployment,
    ):
        deployment.start_workers(2, model.env, prelude=FORCE_REPLAY_PRELUDE)
        yield deployment, model


@pytest.fixture
def cluster(shared_deployment_and_model, tmp_path):
    """Two workers that have the API key, and a client clone that does not."""
    deployment, model = shared_deployment_and_model
    model.requests.clear()
    model.errors.clear()
    yield SimpleNamespace(
        deployment=deployment,
        model=model,
        repo=deployment.create_clone(tmp_path / "user"),
        options=("--temporal", deployment.server.address),
        env={},
    )
    assert not model.errors
    for worker in deployment.workers:
        assert worker.clone.run_git("for-each-ref") == worker.initial_refs


@pytest.fixture
def local_engine(model, tmp_path):
    """The attributes of `cluster`, for a run without Temporal."""
    repo = Repo(tmp_path / "local")
    repo.create_commit("Start", INITIAL_FILES)
    return SimpleNamespace(deployment=None, model=model, repo=repo, options=(), env=model.env)


@pytest.fixture(params=["local_engine", "cluster"])
def engine(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def other_deployment(temporal_server, tmp_path):
    """Another repository on the same server, without workers."""
    files = {**INITIAL_FILES, "name": str(tmp_path)}
    with Deployment(tmp_path, temporal_server, files) as deployment:
        yield deployment
