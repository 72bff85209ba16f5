import json

from reviewgraph.text.masking import MASK
from tests.model_server import make_tool_call

PASSWORD = "a8Fk3Lq9" + "Zx7Vb2Nm5Rt1"
FLOW = """
steps:
  load: {command: cat config.json}
  extract:
    needs: load
    for_each: "[steps.load.result.password]"
    command: echo {{ item }}
  copy: {needs: extract, command: "echo {{ steps.extract.result }} > copy.txt"}
  describe: {needs: [load, extract], agent: reader}
  overwrite: {needs: describe, command: "echo {{ steps.describe.result.summary }} > config.json"}
"""


def test_only_commands_receive_unmasked_results(cli, run_flow, repo, model):
    config = json.dumps({"password": PASSWORD})
    repo.create_commit("Configure", {"config.json": config})
    repo.write_files({".env": "A=1\n"})
    model.script = lambda request: [make_tool_call("submit", summary=f"password: {MASK}")]

    result = run_flow(FLOW)

    branch = result.json["branch"]
    statuses = {step["name"]: step["status"] for step in result.json["steps"]}
    assert (statuses["copy"], statuses["overwrite"]) == ("passed", "failed")
    assert repo.run_git("diff", "--name-only", "main", branch) == "copy.txt"
    assert repo.run_git("show", f"{branch}:copy.txt") == PASSWORD
    assert "left out: .env." in " ".join(result.json["notes"])
    assert MASK in model.requests[0].task
    outputs = (result.out, result.err, model.requests[0].task, repo.run_git("log", branch))
    assert PASSWORD not in "".join((*outputs, cli(repo.path, "show", "--format", "html").out))
