import pytest

from tests.repos import Repo

AGENTS = {
    "reader": "---\ntools: [read, search]\n---\nRead.\n",
    "writer": "---\ntools: [read, edit, write]\n---\nWrite.\n",
}


@pytest.fixture
def repo(tmp_path):
    repo = Repo(tmp_path / "project")
    agents = {f".reviewgraph/agents/{name}.md": text for name, text in AGENTS.items()}
    repo.create_commit("Start", {"a.txt": "a\n", **agents})
    return repo


@pytest.fixture
def run_flow(cli, repo, model):
    """A function that writes an uncommitted flow.yml, runs it, and returns the CLI's result."""

    def write_and_run(text, *args):
        repo.write_files({"flow.yml": text})
        return cli(repo.path, "run", "flow.yml", "--format", "json", *args, env=model.env)

    return write_and_run
