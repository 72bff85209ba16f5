from tests.model_server import make_submit_call
from tests.repos import make_change

SHOP = "def price(total):\n    return total\n"
TESTS = "from shop import *\n\ndef test_price():\n    assert price(5) == 5\n"
BASE = {"shop.py": SHOP, "test_shop.py": TESTS}
SHOP_WITH_BRANCH = SHOP.replace(
    "    return", "    if total < 0:\n        raise ValueError\n    return"
)
LENS = ("--lens", "tests")


def test_uncovered_branch_and_surviving_mutant_are_separate_findings(run_review):
    functions = (
        "def fee(n):\n    if n >= 100:\n        return 0\n    return 5\n"
        "def double(n):\n    return n * 2\n"
    )
    checks = "def test_more():\n    assert (fee(1), fee(500), double(4)) == (5, 0, 8)\n"
    script = "def main():\n    return 1\n"
    head = {
        "shop.py": SHOP_WITH_BRANCH + functions,
        "test_shop.py": TESTS + checks,
        "scripts/go.py": script,
    }
    report = run_review(BASE, head, *LENS)
    uncovered, survivor = report["findings"]
    assert (uncovered["lenses"], uncovered["start_line"]) == (["tests"], 3)
    assert uncovered["quote"] == "        raise ValueError"
    assert uncovered["evidence"]["level"] == "reproduced"
    assert "SystemExit" in uncovered["evidence"]["mutant"][0]["new"]
    assert "`n >= 100` becomes `n > 100`" in survivor["claim"]
    assert report["notes"] == []


def test_no_gap_is_reported_for_comments_and_documentation(run_review):
    head = {"shop.py": f'"""Prices."""\n# a comment\n{SHOP}', "README.md": "Hello\n"}
    report = run_review(BASE, head)
    assert report["findings"] == report["notes"] == []
    assert report["tests"]["passed"] > 0


def test_no_gap_is_reported_for_code_run_on_import_cached_or_in_subprocess(run_review):
    shop = (
        "import functools\n"
        "def table():\n    return 7\nTABLE = table()\n"
        "@functools.cache\ndef rate():\n    return 3\n"
        "def child():\n    return 9\n"
    )
    tests = (
        "import subprocess, sys\n"
        "def test_warm():\n    rate()\n"
        "def test_values():\n    assert (TABLE, rate()) == (7, 3)\n"
        "def test_child():\n"
        "    code = 'import shop; print(shop.child())'\n"
        "    assert subprocess.check_output([sys.executable, '-c', code], env={}) == b'9\\n'\n"
    )
    report = run_review(BASE, {"shop.py": SHOP + shop, "test_shop.py": TESTS + tests}, *LENS)
    assert report["findings"] == report["notes"] == []


def test_functions_used_by_skipped_or_failing_tests_are_excluded(run_review):
    tests = (
        "import pytest\n"
        "def test_export():\n    pytest.importorskip('no_such_package')\n    assert export()\n"
        "def test_sync():\n    assert 1 == 2\n    assert sync()\n"
    )
    functions = (
        "def export():\n    return _rows()\ndef _rows():\n    return 1\ndef sync():\n    return 2\n"
    )
    report = run_review(
        {**BASE, "test_shop.py": TESTS + tests}, {"shop.py": SHOP_WITH_BRANCH + functions}
    )
    assert [finding["start_line"] for finding in report["findings"]] == [3]
    skipped, failing = report["notes"]
    assert "test_shop.py (no module no_such_package)" in skipped
    assert "test_shop.py::test_sync" in failing


def test_unloadable_test_file_excludes_only_referenced_functions(run_review):
    base = {**BASE, "test_cloud.py": "import no_such_package\nprint export()\n"}
    report = run_review(
        base, {"shop.py": f"{SHOP_WITH_BRANCH}def export():\n    return 1\n"}, *LENS
    )
    assert [finding["start_line"] for finding in report["findings"]] == [3]
    (note,) = report["notes"]
    assert "test_cloud.py" in note


def test_findings_are_capped_and_remainder_is_counted(run_review):
    functions = "".join(f"def f{n}(a):\n    return a + {n}\n" for n in range(3000))
    report = run_review(BASE, {"more.py": functions}, *LENS)
    assert len(report["findings"]) == 10
    assert report["notes"] == ["Coverage shows untested changes in 2,990 more functions."]


def test_verifier_repro_is_run_against_analyzer_mutant(cli, model, tmp_path):
    test = "import pytest, shop\ndef test_it():\n    pytest.raises(ValueError, shop.price, -1)\n"
    repro = {
        "files": [{"path": "test_new.py", "content": test}],
        "command": "python -m pytest test_new.py",
        "expect": "SystemExit",
    }
    verdict = {"reason": "", "quotes": [], "fix": None, "verdict": "confirmed", "severity": "low"}
    model.script = lambda request: (
        make_submit_call(findings=[])
        if request.role == "finder"
        else make_submit_call(repro=repro, **verdict)
    )
    repo = make_change(tmp_path, BASE, {"shop.py": SHOP_WITH_BRANCH})
    result = cli(repo.path, "review", "main", "--format", "json", *LENS, env=model.env)
    evidence = result.json["findings"][0]["evidence"]
    assert evidence["repro"] == repro
    assert [(trial["on"], trial["passed"]) for trial in evidence["trials"]] == [
        ("head", True),
        ("mutant", False),
    ]
