import itertools
import re

from reviewgraph.flow.graph import StepGraph
from reviewgraph.flow.spec import Flow
from reviewgraph.user_files import read_yaml
from tests.flow.helpers import (
    build_gate_reply,
    build_write_reply,
    get_step_name,
    get_step_statuses,
    get_steps_by_name,
    list_step_requests,
)

FLOW = """
steps:
  make: {agent: writer}
  aside: {needs: make, command: "cat a.txt; echo {{ round }}"}
  check: {needs: make, gate: [First., Second.], loop: {to: make, rounds: 3}}
  ask: {needs: check, approval: Keep it, loop: {to: make, rounds: 2}}
"""


def install_draft_script(model, verdicts):
    """Script the writer to produce numbered drafts, and the gate to return their `verdicts`."""
    numbers = itertools.count(1)

    def generate_reply(request):
        if get_step_name(request) == "make":
            number = next(numbers)
            return build_write_reply({"a.txt": f"draft {number}\n", f"{number}.txt": "x\n"})
        draft_number = int(re.search(r"\+draft (\d+)", request.task)[1])
        return build_gate_reply(*verdicts[draft_number - 1])

    model.script = generate_reply


def test_exhausted_loop_commits_best_round_to_branch(run_flow, repo, model):
    install_draft_script(model, [(False, False), (True, False), (False, False)])
    result = run_flow(FLOW)
    assert (result.code, get_step_statuses(result)["check"], get_step_statuses(result)["ask"]) == (
        1,
        "failed",
        "blocked",
    )
    assert len(list_step_requests(model, "make")) == 3
    assert get_steps_by_name(result)["aside"]["result"] == "draft 2\n2"
    assert "Round 2 of 3" in result.json["needs_person"][0]
    branch = result.json["branch"]
    assert repo.run_git("diff", "--name-only", "main", branch).split() == [
        "1.txt",
        "2.txt",
        "a.txt",
    ]
    assert "needs a person" in repo.run_git("log", "-1", "--format=%s", branch)


def test_rejection_starts_new_round_and_final_rejection_creates_no_branch(
    cli, run_flow, repo, model
):
    bad, good = (False, True), (True, True)
    install_draft_script(model, [bad, bad, good, bad, good])
    first = run_flow(FLOW)
    assert (first.code, len(list_step_requests(model, "make"))) == (4, 3)

    def reject_run(reason):
        arguments = ("reject", first.json["run_id"], "--reason", reason, "--format", "json")
        return cli(repo.path, *arguments, env=model.env)

    assert reject_run("Use {{ tabs }}").code == 4
    assert [
        "Use {{ tabs }}" in request.task for request in list_step_requests(model, "make")[2:]
    ] == [0, 1, 1]
    result = reject_run("Still no")
    assert (result.code, result.json["branch"], len(list_step_requests(model, "make"))) == (
        1,
        None,
        5,
    )
    patch = cli(repo.path, "diff", result.json["base"], result.json["head"]).out
    assert "+++ b/a.txt\n@@ -1 +1 @@\n-a\n+draft 5\n" in patch
    assert get_steps_by_name(result)["ask"]["reason"] == "Rejected: Still no"


def test_loop_ends_after_round_without_changes(run_flow):
    result = run_flow("""
steps:
  make: {command: "echo b > a.txt"}
  check: {needs: make, command: "false", loop: {to: make, rounds: 20}}
  idle: {command: "true"}
  third: {needs: idle, command: "test {{ round }} = 3", loop: {to: idle, rounds: 20}}
""")
    assert (result.code, [loop["rounds"] for loop in result.json["loops"]]) == (1, [2, 3])


def test_loops_with_same_target_share_round_limit(run_flow):
    result = run_flow("""
steps:
  make: {command: "printf '%s ' {{ round }} {{ feedback }} > a.txt"}
  odd: {needs: make, command: "! head -c1 a.txt | grep '[13]'", loop: {to: make, rounds: 3}}
  even: {needs: make, command: "! head -1 a.txt | grep ^2", loop: {to: make, rounds: 3}}
""")
    loop = result.json["loops"][0]
    assert (loop["rounds"], [failure["step"] for failure in loop["setbacks"]]) == (
        3,
        ["odd", "even"],
    )
    assert "2 odd: Exit code 1." in loop["setbacks"][1]["reason"]


def test_only_overlapping_loops_form_one_group():
    text = """
steps:
  a: {command: x}
  b: {command: x}
  check_a: {needs: a, command: x, loop: {to: a, rounds: 2}}
  check_b: {needs: b, command: x, loop: {to: b, rounds: 2}}
  end: {needs: [check_a, check_b], command: x}
"""
    groups = StepGraph(read_yaml(Flow, text, "flow.yml")).list_groups()
    assert groups == [("a", "check_a"), ("b", "check_b"), ("end",)]
    overlapping = StepGraph(
        read_yaml(Flow, text + "  both: {needs: [a, b], command: x}", "flow.yml")
    )
    assert overlapping.list_groups() == [("a", "b", "check_a", "check_b", "both"), ("end",)]
