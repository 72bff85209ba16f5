import pytest

from reviewgraph.records import NewFile
from reviewgraph.review.evidence.slowdown import prove_slowdown
from reviewgraph.review.records import Workload
from tests.repos import make_change
from tests.workspaces import run_in_workspace

COUNTING_SCRIPT = "import sys, app\nprint('work:', app.queries(int(sys.argv[1])))\n"
SILENT_SCRIPT = "import sys, app\napp.queries(int(sys.argv[1]))\n"


def measure_slowdown(tmp_path, base, head, script, sizes=(10, 100)):
    sides = ({"app.py": f"def queries(n):\n    return {body}\n"} for body in (base, head))
    repo = make_change(tmp_path, *sides)
    files = (NewFile(path="load.py", content=script),)
    workload = Workload(files=files, command="python load.py {size}", sizes=sizes)
    commits = repo.run_git("rev-parse", "main", "change").split()
    return run_in_workspace(repo, lambda workspace: prove_slowdown(workspace, *commits, workload))


def test_work_count_proves_slowdown_with_measurements(tmp_path):
    proof = measure_slowdown(tmp_path, "1", "n + 1", COUNTING_SCRIPT)
    assert proof.proved
    assert [(m.size, m.base, m.head) for m in proof.measurements] == [(10, 1, 11), (100, 1, 101)]


def test_small_work_increase_is_not_slowdown(tmp_path):
    proof = measure_slowdown(tmp_path, "n", "n + 20", COUNTING_SCRIPT)
    assert not proof.proved
    assert "base 100 and head 120" in proof.rejection_reason


def test_exponential_workload_hits_cpu_limit_and_proves_slowdown(tmp_path):
    proof = measure_slowdown(tmp_path, "n", "sum(1 for _ in range(2**n))", SILENT_SCRIPT)
    assert proof.proved
    assert [m.stopped for m in proof.measurements] == [False, True]


def test_equal_cpu_time_is_not_slowdown(tmp_path):
    proof = measure_slowdown(tmp_path, "sum(range(n))", "sum(range(n)) + 0", SILENT_SCRIPT)
    assert not proof.proved
    assert len(proof.measurements) == 2


@pytest.mark.parametrize(
    ("head", "sizes", "expected_message"),
    [("1 / 0", (10, 100), "fails on head at size 100"), ("2", (100, 10), "the smaller first")],
)
def test_invalid_workload_rejection_reason_names_cause(tmp_path, head, sizes, expected_message):
    proof = measure_slowdown(tmp_path, "1", head, SILENT_SCRIPT, sizes)
    assert (proof.proved, proof.measurements) == (False, ())
    assert expected_message in proof.rejection_reason
