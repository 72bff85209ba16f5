import pytest

from reviewgraph.llm import client
from tests.agent.runner import AgentRunner
from tests.repos import make_change

BASE = {"app.py": "RATE = 1\n", "pkg/util.py": "def double(x):\n    return x * 2\n"}


@pytest.fixture
def agent(tmp_path, model, monkeypatch):
    for name, value in model.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(client, "INITIAL_BACKOFF_SECONDS", 0.002)
    agent = AgentRunner(make_change(tmp_path / "repo", BASE, {"app.py": "RATE = 2\n"}), model)
    yield agent
    agent.journal.close()


@pytest.fixture(params=["chat", "responses"])
def api(request, monkeypatch):
    monkeypatch.setenv("REVIEWGRAPH_API", request.param)
    return request.param
