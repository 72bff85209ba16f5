import re
import threading

from tests.flow.helpers import (
    build_gate_reply,
    build_write_reply,
    get_step_name,
    get_step_statuses,
    get_steps_by_name,
    list_step_requests,
)
from tests.model_server import make_error_response, make_submit_call, make_tool_call


def test_step_waits_for_and_receives_files_of_only_its_dependencies(run_flow, repo, model):
    next_started = threading.Event()

    def generate_reply(request):
        name = get_step_name(request)
        if name == "slow":
            assert next_started.wait(120)
        if name == "next":
            next_started.set()
        return build_write_reply({f"{name}.txt": "x\n"}, f"{name} says {{{{ inputs.nothing }}}}")

    model.script = generate_reply
    repo.run_git("branch", "reviewgraph/flow")
    repo.write_files({"draft.txt": "mine\n"})
    result = run_flow("""
steps:
  slow: {agent: writer}
  quick: {agent: writer}
  next: {agent: writer, needs: quick}
  list: {command: "ls *.txt", needs: next}
""")
    assert result.code == 0, result.out
    assert get_steps_by_name(result)["list"]["result"].split() == [
        "a.txt",
        "draft.txt",
        "next.txt",
        "quick.txt",
    ]
    assert "quick says {{ inputs.nothing }}" in list_step_requests(model, "next")[0].task
    assert result.json["branch"] == "reviewgraph/flow-2"
    log = repo.run_git("log", "--reverse", "--format=%s", "main..reviewgraph/flow-2").split("\n")
    assert log == ["Uncommitted work", "flow: quick", "flow: next", "flow: slow"]
    assert "flow.yml" not in repo.run_git("ls-tree", "--name-only", "reviewgraph/flow-2")
    assert repo.run_git("status", "--porcelain") == "?? draft.txt\n?? flow.yml"


def test_conditions_and_failures_determine_step_statuses(run_flow):
    result = run_flow(
        """
inputs: {deep: {default: true}, words: {default: []}}
steps:
  probe: {command: "echo '{\\"items\\": [1, 1, 2]}'; echo noise >&2"}
  taken: {needs: probe, for_each: steps.probe.result.items, command: "echo {{ item }}"}
  conditional: {needs: probe, when: "{{ inputs.deep }}", command: exit 1}
  tail: {needs: conditional, command: exit 1}
  join: {needs: [taken, tail], command: "printf '%s|' {{ inputs.words }} {{ steps.tail.status }}"}
  optional: {command: "echo why >&2\\nfalse\\ntrue", allow_failure: true}
  fallback: {needs: optional, when: "steps.optional.status == 'failed'", command: echo 1.10}
  mistyped: {command: "echo '[1]'", schema: {type: array, items: {type: string}}}
  after: {needs: mistyped, command: "true"}
  absent: {needs: probe, command: "echo {{ steps.probe.result.nope }}"}
  many: {command: seq 501}
  oversized: {needs: many, for_each: steps.many.result, command: "true"}
  slow: {command: sleep 600, timeout: 0.2}
""",
        *("-i", "deep=no", "-i", "words=a b", "-i", "words=c"),
    )
    by_name = get_steps_by_name(result)
    assert (result.code, result.json["status"], result.json["branch"]) == (1, "complete", None)
    assert {
        name: status for name, status in get_step_statuses(result).items() if status != "passed"
    } == {
        **dict.fromkeys(("conditional", "tail"), "skipped"),
        **dict.fromkeys(("optional", "mistyped", "absent", "oversized", "slow"), "failed"),
        "after": "blocked",
    }
    results = [by_name[name]["result"] for name in ("taken", "join", "fallback")]
    assert results == [[1, 1, 2], "a b|c|skipped|", "1.10"]
    assert by_name["optional"]["reason"] == "Exit code 1.\nwhy"
    assert "$[0]" in by_name["mistyped"]["reason"]
    assert "no `nope` in: items" in by_name["absent"]["reason"]
    assert "limit of 500" in by_name["oversized"]["reason"]
    assert "optional" not in " ".join(result.json["needs_person"])


def test_retry_repeats_request_and_resume_reruns_only_unfinished_steps(cli, run_flow, repo, model):
    remaining_errors = {"again": 1, "once": 1}

    def generate_reply(request):
        name = get_step_name(request)
        if remaining_errors.get(name):
            remaining_errors[name] -= 1
            return make_error_response(400)
        return make_submit_call(summary=name)

    model.script = generate_reply
    first = run_flow("""
steps:
  again: {agent: reader, retries: 1}
  once: {agent: reader}
  duplicates: {agent: reader, needs: once, for_each: [x, x]}
""")
    assert first.code == 3
    assert get_step_statuses(first) == {
        "again": "passed",
        "once": "incomplete",
        "duplicates": "pending",
    }
    assert len({request.task for request in list_step_requests(model, "again")}) == 1
    result = cli(repo.path, "resume", "--format", "json", env=model.env)
    assert (result.code, len(list_step_requests(model, "again"))) == (0, 2)
    assert get_steps_by_name(result)["duplicates"]["result"] == [
        {"summary": "duplicates: x"},
        {"summary": "duplicates: x (2)"},
    ]


def test_failed_command_is_retried(run_flow, tmp_path):
    command = f"test -e {tmp_path}/up || ! touch {tmp_path}/up"
    assert (
        run_flow(f"steps:\n  flaky: {{command: '{command}', retries: 1}}", "--no-sandbox").code == 0
    )


def test_conflicting_writers_are_reworked_or_excluded(run_flow, repo, model):
    def generate_reply(request):
        name = get_step_name(request)
        if "# Integration" not in request.task:
            return build_write_reply({"a.txt": f"{name}\n"})
        assert f"+{name}" in request.task
        return build_write_reply({"a.txt": "one\ntwo\n"} if name == "two" else {})

    model.script = generate_reply
    result = run_flow("""
steps:
  one: {agent: writer}
  two: {agent: writer}
  three: {agent: writer}
  both: {needs: [one, two], command: "cat a.txt; touch b.txt c.txt", writes: b.txt}
  all: {needs: [both, three], command: "true"}
""")
    assert (result.code, get_steps_by_name(result)["both"]["result"]) == (1, "one\ntwo")
    assert get_steps_by_name(result)["all"]["reason"].startswith("three was left out: it conflicts")
    assert "c.txt" in get_steps_by_name(result)["both"]["notes"][0]
    assert repo.run_git("diff", "--name-only", "main", result.json["branch"]) == "a.txt\nb.txt"
    assert len(model.requests) == 5


def test_only_writer_that_breaks_tests_is_reworked(run_flow, repo, model):
    def generate_reply(request):
        if get_step_name(request) == "work: y" and "breaks tests" in request.task:
            return build_write_reply({"y.txt": "fixed\n"})
        return build_write_reply({f"{get_step_name(request)[-1]}.txt": "taken\n"})

    model.script = generate_reply
    test = "test $(cat *.txt | grep -c taken) -lt 2"
    result = run_flow("steps:\n  work: {agent: writer, for_each: [x, y]}", "--test", test)
    assert (result.code, len(model.requests)) == (0, 3), result.out
    assert repo.run_git("show", f"{result.json['branch']}:y.txt") == "fixed"


def test_subtask_is_limited_to_tools_and_turns_of_parent_agent(run_flow, repo, model):
    lead_agent = "---\ntools: [read, write]\ndelegate: true\nlimits: {turns: 8}\n---\nLead.\n"
    repo.create_commit("Add agent", {"agents/lead.md": lead_agent})

    def generate_reply(request):
        if get_step_name(request) == "subtask":
            if "read forever" in request.task:
                return make_tool_call("read", path="a.txt", start_line=request.turn)
            return build_write_reply({"b.txt": "b\n", "c.txt": "c\n"}, "b is there")
        return {
            1: make_tool_call("delegate", task="run it", tools=["run"]),
            2: make_tool_call("delegate", task="write b", tools=["write"]),
            3: make_tool_call("delegate", task="read forever"),
            4: make_submit_call(summary="Done."),
        }[request.turn]

    model.script = generate_reply
    result = run_flow("steps:\n  lead: {agent: lead, writes: [b.txt]}")
    assert result.code == 0, result.out
    last_request = list_step_requests(model, "lead")[-1]
    denied_tool_reply, success_reply, turn_limit_reply = last_request.results
    assert "only your own tools" in denied_tool_reply and success_reply == "b is there"
    assert "limit of 3 turns" in turn_limit_reply and len(model.requests) == 8
    offered_tools = [list(request.tools) for request in list_step_requests(model, "subtask")[:2]]
    assert offered_tools == [["write", "submit"], ["read", "write", "submit"]]
    assert repo.run_git("diff", "--name-only", "main", result.json["branch"]) == "b.txt"


def test_review_step_reviews_changes_of_migrate_step(cli, run_flow, repo, model):
    repo.create_commit("Code", {"old.py": "NAME = 'old'\n"})

    def generate_reply(request):
        if request.role == "finder":
            finding = {"path": "old.py", "quote": "NAME = 'new'", "title": "Renamed", "claim": "C."}
            return make_submit_call(findings=[finding | {"severity": "high"}])
        if request.role == "verifier":
            quotes = [{"path": "old.py", "quote": "NAME = 'new'"}]
            return make_submit_call(
                reason="R.", quotes=quotes, verdict="confirmed", severity="high"
            )
        return build_gate_reply(*[True] * len(re.findall(r"^\d+\. ", request.task, re.MULTILINE)))

    model.script = generate_reply
    result = run_flow(
        """
inputs: {glob: {default: "*.py"}}
steps:
  move:
    migrate:
      task: Rename
      paths: "{{ inputs.glob }}"
      codemods: "perl -pi -e s/old/new/ {paths}"
      review: false
  look:
    needs: move
    instructions: Mind the names.
    review: {lenses: correctness, fail_on: high}
""",
        *("--test", "true"),
    )
    assert (result.code, get_step_statuses(result)) == (1, {"move": "passed", "look": "failed"}), (
        result.out
    )
    assert get_steps_by_name(result)["look"]["result"]["findings"][0]["title"] == "Renamed"
    assert "Mind the names." in model.list_requests("finder")[0].text
    assert repo.run_git("branch", "--list", "reviewgraph/*").split() == ["reviewgraph/flow"]
    assert repo.run_git("show", "reviewgraph/flow:old.py") == "NAME = 'new'"
    assert "Renamed" in cli(repo.path, "show").out
    assert cli(repo.path, "show", "--format", "sarif").json["runs"][0]["results"]


def test_step_preserves_line_endings_and_discards_partial_changes(run_flow, repo, model):
    repo.create_commit("More", {"dos.txt": b"a\r\n", "old.py": "x = 1\n"})
    model.script = lambda _: build_write_reply(
        {"new.py": "x = 1\n", "old.py": "from new import x\n"}
    )
    result = run_flow("""
steps:
  edit: {command: "echo b > dos.txt"}
  rename: {command: "mv old.py new.py", writes: old.py}
  crash: {command: ": > old.py; python -c 'raise KeyError' | cat"}
  split: {agent: writer, writes: old.py}
""")
    failed = dict.fromkeys(("rename", "crash", "split"), "failed")
    assert get_step_statuses(result) == {"edit": "passed", **failed}
    assert repo.run_git("diff", "--name-only", "main", result.json["branch"]) == "dos.txt"
    assert repo.run_git("show", f"{result.json['branch']}:dos.txt") == "b\r"
