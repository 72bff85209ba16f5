from tests.flow.helpers import (
    build_gate_reply,
    build_write_reply,
    get_step_name,
    get_steps_by_name,
    list_step_requests,
)

FLOW = """
steps:
  make: {agent: writer, for_each: [x, y], instructions: "Write {{ item }}."}
  list: {needs: make, command: "cat draft.txt x.txt y.txt"}
  check: {needs: list, gate: Fine., loop: {to: make, rounds: 2}}
  keep: {needs: check, approval: Keep it}
"""


def test_flow_runs_on_workers_without_shared_file_system(cli, cluster):
    def handle_request(request):
        if get_step_name(request) == "check":
            return build_gate_reply("+second" in request.task)
        content = "second\n" if "Earlier rounds" in request.task else "first\n"
        return build_write_reply({f"{get_step_name(request)[-1]}.txt": content})

    repo, model = cluster.repo, cluster.model
    model.script = handle_request
    agent = "---\ntools: [write]\n---\n"
    repo.write_files({"flow.yml": FLOW, "agents/writer.md": agent, "draft.txt": "mine\n"})
    waiting = cli(repo.path, "run", "flow.yml", *cluster.options, "--format", "json")
    assert waiting.code == 4, waiting.err
    approved = cli(repo.path, "approve", waiting.json["run_id"], "--format", "json")

    assert approved.code == 0, approved.err
    assert get_steps_by_name(approved)["list"]["result"] == "mine\nsecond\nsecond"
    assert repo.run_git("show", f"{approved.json['branch']}:y.txt") == "second"
    assert len(list_step_requests(model, "make: x")) == 2
