"""Pin the names and encodings that Temporal histories and stored logs contain."""

import json

from temporalio import activity, workflow

from reviewgraph.cluster.activities import WorkerActivities
from reviewgraph.cluster.budget import BudgetWorkflow
from reviewgraph.cluster.codec import create_claim, pack_record
from reviewgraph.cluster.git_log.store import GitLog
from reviewgraph.cluster.identifiers import get_budget_workflow_id, get_workflow_id
from reviewgraph.cluster.messages import CallResult, LogEntry
from reviewgraph.cluster.workflows import AdmissionWorkflow, ChildWorkflow, RootWorkflow
from reviewgraph.engine.local import create_run
from reviewgraph.engine.records import ApprovalRequest, Decision, Step, StepName
from reviewgraph.git.repository import Repository
from reviewgraph.records import Record
from reviewgraph.settings import Settings
from tests.repos import Repo

RUN_ID = "0123abcd"


def test_temporal_names_are_stable():
    workflows = (RootWorkflow, ChildWorkflow, AdmissionWorkflow, BudgetWorkflow)
    definitions = map(workflow._Definition.must_from_class, workflows)
    assert [
        (definition.name, [*definition.signals], [*definition.updates], [*definition.queries])
        for definition in definitions
    ] == [
        ("run", ["order"], [], []),
        ("branch", [], [], []),
        ("admit", [], [], []),
        ("budget", [], ["state"], []),
    ]
    activities = (
        WorkerActivities.execute_step,
        WorkerActivities.publish_event,
        WorkerActivities.check_admission,
    )
    names = [activity._Definition.must_from_callable(method).name for method in activities]
    assert names == ["step", "tell", "admit"]
    assert get_workflow_id(RUN_ID) == "reviewgraph-0123abcd"
    assert get_budget_workflow_id(RUN_ID) == "reviewgraph-0123abcd.budget"


def test_payload_encodings_are_stable():
    packed = pack_record(RUN_ID, CallResult(kind="done", value=1))
    assert dict(packed.payload.metadata) == {"encoding": b"reviewgraph/parcel", "run": b"0123abcd"}
    assert packed.payload.data == b'{"kind":"done","value":1,"error":""}'
    claim = create_claim(packed).payload
    assert dict(claim.metadata) == {"encoding": b"reviewgraph/claim"}
    assert claim.data == b'["0123abcd", "0d936ad70987df1ff9b9679a3a6202f6"]'


def test_client_log_ref_and_entry_path_are_stable(tmp_path):
    clone, remote = Repo(tmp_path / "clone"), Repo(tmp_path / "remote")
    clone.create_commit("Start", {"a.txt": "a"})
    log = GitLog(Repository.from_checkout(clone.path), str(remote.path), RUN_ID)
    log.append_entry(LogEntry(timestamp=4e9, payloads={}), [])
    log.push_entries()
    [ref] = remote.run_git("for-each-ref", "--format=%(refname)").split()
    assert ref.rpartition("-")[0] == "refs/reviewgraph/0123abcd/log/home"
    assert json.loads(remote.run_git("show", f"{ref}:entry.json"))["written"] == 4e9


def test_log_entry_field_names_are_stable():
    run = create_run("review", "Title", "repository", Settings(), Record()).model_dump(mode="json")
    step = Step(key="key", name=StepName("branch"), status="done", started=1).model_dump(
        mode="json"
    )
    request = ApprovalRequest(name="plan", text="Continue?").model_dump(mode="json")
    decision = Decision(approved=True).model_dump(mode="json")
    parameters = {"run": RUN_ID, "serial": 2, "decisions": {"plan": decision}, "yes": True}
    call = {
        "terms": parameters,
        "key": "key",
        "name": step["name"],
        "function": "module:function",
        "value": 1,
        "failures": 1,
        "outcomes": {"key-0": {"kind": "failed", "value": None, "error": "Failed."}},
    }
    checkpoint = {"state": 1, "messages": []}
    event = {
        "run": RUN_ID,
        "asked": {"question": request, "decision": decision},
        "errand": call,
        "ending": {"serial": 2, "status": "complete", "result": 1, "error": "Failed."},
    }
    entry = {
        "written": 1.5,
        "previous": "0" * 40,
        "order": {"terms": parameters, "run": run},
        "parcels": {"digest": "content"},
        "steps": [{"step": step, "result": "1", "turns": {"name": checkpoint}}],
        "news": [event],
    }
    assert json.loads(LogEntry.model_validate_json(json.dumps(entry)).model_dump_json()) == entry
