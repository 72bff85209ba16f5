"""Reruns of a finding's evidence on another commit."""

import pytest

from reviewgraph.records import NewFile
from reviewgraph.review.evidence.recheck import is_failure_in_project_code, rerun_evidence
from reviewgraph.review.records import Evidence, Repro, Workload
from reviewgraph.workspace.testing.results import Execution
from tests.repos import make_change
from tests.workspaces import run_in_workspace

IN_REPRO = '  File "/w/check.py", line 2, in <module>\n'
IN_FUNCTION = f'{IN_REPRO}  File "/w/tax.py", line 5, in add_tax\n'
IN_MODULE = f'{IN_REPRO}  File "/w/tax.py", line 1, in <module>\n'
REACHED = [
    "E       assert 7 == 6\ncheck.py:4: AssertionError",
    f"{IN_FUNCTION}NameError: name 'rat' is not defined",
    f"{IN_FUNCTION}ModuleNotFoundError: No module named 'decimals'",
    f"{IN_REPRO}AttributeError: 'NoneType' object has no attribute 'cents'",
    "TypeError: rate.round is not a function\n at addTax (/w/tax.js:2:9)\n at /w/check.js:3:1",
    "--- FAIL: TestTax\n    check_test.go:8: got 7, expected 6",
]
NOT_REACHED = [
    f"{IN_REPRO}ImportError: cannot import name 'add_tax' from 'tax' (/w/tax.py)",
    f"{IN_MODULE}ModuleNotFoundError: No module named 'numpy'",
    f"{IN_REPRO}AttributeError: module 'tax' has no attribute 'add_tax'",
    f"{IN_REPRO}TypeError: add_tax() missing 1 required positional argument: 'region'",
    "TypeError: tax.addTax is not a function\n at /w/check.js:3:1",
    "./check_test.go:7:9: not enough arguments in call to AddTax\nFAIL\ttax [build failed]",
    "ERROR: not found: /w/test_tax.py::test_old_name",
    "",
]


@pytest.mark.parametrize("output", [*REACHED, *NOT_REACHED])
def test_failure_is_in_project_code_only_if_repro_reached_it(output):
    files = [NewFile(path=path, content="") for path in ("check.py", "check.js", "check_test.go")]
    evidence = Evidence(level="reproduced", repro=Repro(files=files, command="check", expect="x"))
    execution = Execution(1, output, timed_out=False, seconds=0, cpu_seconds=0, commit="0" * 40)
    assert is_failure_in_project_code(execution, evidence, {"tax.py", "tax.js"}) == (
        output in REACHED
    )


def test_workload_is_compared_with_fast_or_slow_commit(tmp_path):
    repo = make_change(tmp_path, {"count.sh": "echo work: 1"}, {"count.sh": "echo work: $1"})
    fast, slow = repo.run_git("rev-parse", "main", "change").split()
    workload = Workload(files=(), command="sh count.sh {size}", sizes=(10, 100))
    evidence = Evidence(level="reproduced", kind="slowdown", workload=workload)

    async def get_statuses(workspace):
        reruns = [
            await rerun_evidence(workspace, slow, evidence, fast_commit=fast),
            await rerun_evidence(workspace, fast, evidence, slow_commit=slow),
            await rerun_evidence(workspace, fast, evidence),
        ]
        return [rerun.status for rerun in reruns]

    assert run_in_workspace(repo, get_statuses) == ["fails", "passes", "unknown"]
