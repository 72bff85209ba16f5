import shutil

import pytest

from reviewgraph.git.repository import Repository
from reviewgraph.review.analyzers.regressions.chunks import revert_chunks, split_change
from reviewgraph.review.records import Change
from reviewgraph.workspace.testing.tracebacks import extract_error_line, parse_frames
from tests.repos import make_change

SHOP = """\
def name():
    return "shop"

def price(n):
    return n * 2

def share(n):
    return 10 // (n or 1)
"""
TESTS = """\
from shop import *
def test_one(): assert price(1) == 2
def test_two(): assert price(2) == 4
def test_share(): assert share(0) == 10
"""
BASE = {"shop.py": SHOP, "test_shop.py": TESTS}
LENS = ("--lens", "correctness")


def list_finding_locations(report):
    return sorted((finding["path"], finding["start_line"]) for finding in report["findings"])


def test_failures_are_grouped_by_cause_and_located_in_changed_code(run_review):
    shop = SHOP.replace('"shop"', '"store"').replace("* 2", "* 3").replace("(n or 1)", "n")
    old = "def test_old(): assert False\n"
    report = run_review({**BASE, "test_old.py": old}, {"shop.py": shop}, *LENS)
    assert list_finding_locations(report) == [("shop.py", 5), ("shop.py", 8)]
    price, share = sorted(report["findings"], key=lambda finding: finding["start_line"])
    assert "test_shop.py::test_one, test_shop.py::test_two" in price["claim"]
    assert price["quote"] == "    return n * 3"
    evidence = share["evidence"]
    assert evidence["level"] == "reproduced"
    assert evidence["repro"]["command"] == "python -m pytest test_shop.py::test_share"
    assert evidence["repro"]["expect"] == "ZeroDivisionError"
    assert [(trial["on"], trial["passed"]) for trial in evidence["trials"]] == [
        ("head", False),
        ("base", True),
    ]
    (note,) = report["notes"]
    assert note == "These tests failed on base too: test_old.py::test_old (assert False)."
    counts = [report["tests"][name] for name in ("ran", "passed", "failed", "could_not_run")]
    assert (report["tests"]["status"], counts) == ("complete", [4, 0, 4, 0])


def test_broken_import_is_reported(run_review):
    report = run_review(BASE, {"shop.py": f"import jsno\n{SHOP}"})
    assert list_finding_locations(report) == [("shop.py", 1)]
    assert "and 2 other tests" in report["findings"][0]["title"]
    assert report["notes"] == []


def test_added_failing_test_is_reported(run_review):
    report = run_review(
        BASE, {"test_shop.py": f"{TESTS}def test_new(): assert price(0) == 1\n"}, *LENS
    )
    assert list_finding_locations(report) == [("test_shop.py", 5)]
    assert "adds a failing test: test_new" in report["findings"][0]["title"]


def test_flaky_test_is_not_reported(run_review, tmp_path):
    flaky = f"import os\ndef test_it(): os.path.exists({str(tmp_path / 'ran')!r}) or "
    flaky += f"os.mkdir({str(tmp_path / 'ran')!r}) or 1 / 0\n"
    report = run_review(BASE, {"test_new.py": flaky}, "--no-sandbox", *LENS)
    assert report["findings"] == []
    (note,) = report["notes"]
    assert note.startswith("These tests are flaky: test_new.py::test_it (ZeroDivisionError")


CHANGED = {"shop.py": SHOP + "def more():\n    return 1\n"}


@pytest.mark.parametrize(
    ("base", "head", "expected_text"),
    [
        ({"shop.py": SHOP}, CHANGED, "No tests were found"),
        ({**BASE, "test_shop.py": f"import no_such_package\n{TESTS}"}, CHANGED, "no_such_package"),
        (
            BASE,
            {"shop.py": f"import new_need\n{CHANGED['shop.py']}", "requirements.txt": "new-need\n"},
            "new_need",
        ),
        (
            {
                **BASE,
                "conftest.py": "import time\ntime.sleep(600)\n",
                ".reviewgraph/config.toml": "test_timeout = 0.5\n",
            },
            CHANGED,
            "test_timeout",
        ),
        (
            {**BASE, "conftest.py": "import old_runner\n"},
            {"shop.py": SHOP.replace("n * 2", "n * 3"), "conftest.py": None},
            "These tests fail, and cannot be compared with base: test_shop.py::test_",
        ),
    ],
    ids=["no tests", "missing dependency", "newly declared dependency", "slow suite", "no base"],
)
def test_inconclusive_suite_produces_one_note(run_review, base, head, expected_text):
    report = run_review(base, head)
    assert report["findings"] == []
    (note,) = report["notes"]
    assert expected_text in note


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node")
def test_removed_lines_are_blamed_in_javascript(run_review):
    code = "exports.a = 1;\nexports.half = (n) => {\n  if (n < 0) return 0;\n  return n / 2;\n};\n"
    test = (
        "const assert = require('node:assert');\n"
        "require('node:test')('negative', () => assert.equal(require('./m').half(-2), 0));\n"
    )
    head = code.replace("a = 1", "a = 2").replace("  if (n < 0) return 0;\n", "")
    (finding,) = run_review({"m.js": code, "m.test.js": test}, {"m.js": head}, *LENS)["findings"]
    assert (finding["path"], finding["start_line"], finding["side"]) == ("m.js", 3, "base")


def test_comment_is_not_blamed_when_no_single_revert_fixes_test(run_review):
    two_bugs = SHOP.replace("n * 2", "n * 3").replace("or 1)\n", "or 1)\n\nprice = abs\n")
    head = {"shop.py": two_bugs.replace("def name", "# A remark.\ndef name")}
    base = {**BASE, "shop.py": SHOP.replace("def name", "# An old remark.\ndef name")}
    (finding,) = run_review(base, head, *LENS)["findings"]
    assert "remark" not in finding["quote"]


def test_reverting_all_chunks_restores_base(tmp_path):
    lines = "".join(f"line {n}\r\n" for n in range(30))
    base = {
        "a.txt": lines,
        "gone.txt": "x\n",
        "old.txt": "y\n" * 9,
        "emptied.txt": "z\n",
        "b": b"\0",
    }
    edited = (
        "top\r\n" + lines.replace("line 9\r\n", "").replace("line 11", "x\r\n\r\ny") + "end\r\n"
    )
    head = {"a.txt": edited, "gone.txt": None, "old.txt": None, "moved.txt": "y\n" * 9 + "w\n"}
    repo = make_change(tmp_path, base, head | {"emptied.txt": "", "new.txt": "n\n", "b": b"\0\1"})
    repository = Repository.from_checkout(repo.path)
    change = Change(
        base=repository.resolve_commit("main"), head=repository.resolve_commit("HEAD"), title=""
    )
    reverted = revert_chunks(repository, change, split_change(repository, change))
    assert repository.list_changed_paths(change.base, reverted) == ()


@pytest.mark.parametrize(
    ("failure", "error", "nearest"),
    [
        (
            'File "/p/t.py", line 2, in t\nFile "/p/src/a.py", line 7, in f\nKeyError: <A at 0x7f>',
            "KeyError: <A>",
            ("src/a.py", 7),
        ),
        ("TypeError: no\n  at f (file:///p/m.js:3:9)\n  at t.js:1:1", "TypeError: no", ("m.js", 3)),
        ("thread 't' panicked at src/lib.rs:4:5:\noverflow", "overflow", ("src/lib.rs", 4)),
        ("./m.go:6:2: undefined: x", "undefined: x", ("m.go", 6)),
    ],
)
def test_error_and_frame_are_parsed_in_each_language(failure, error, nearest):
    assert extract_error_line(failure) == error
    assert (
        parse_frames(failure, {"t.py", "src/a.py", "m.js", "t.js", "src/lib.rs", "m.go"})[0]
        == nearest
    )


def test_hang_in_fast_suite_is_reported(run_review):
    # Exceeding the output limit stops a run like a timeout, without making this test wait.
    shop = SHOP.replace('"shop"', '"store"').replace("return n * 2", "while n: print('x' * 9999)")
    report = run_review(BASE | {"pytest.ini": "[pytest]\naddopts = -s\n"}, {"shop.py": shop}, *LENS)
    assert list_finding_locations(report) == [("shop.py", 5)]
    assert "was stopped during test_shop.py::test_one" in report["findings"][0]["claim"]
    assert report["notes"] == []


TAP_SCRIPT = """\
echo 'TAP version 13
# first
ok 1 should be equal
# second
ok 2 should be equal'
. ./code.sh
echo '1..2
# tests 2'
"""


@pytest.mark.parametrize(
    ("command", "head", "title"),
    [
        ("sh t.sh", "exit 1", "The change breaks second"),
        ("! grep lint code.sh && sh t.sh", "# lint", "The change breaks ! grep lint"),
        ("sh t.sh && ! grep lint code.sh", "# lint", "The change breaks sh t.sh &&"),
    ],
    ids=["the runner exits", "before the tests", "after the tests"],
)
def test_command_failure_without_failed_test_is_reported(run_review, command, head, title):
    base = {"t.sh": TAP_SCRIPT, "code.sh": ":\n"}
    report = run_review(base, {"code.sh": f"{head}\n"}, "--test", command, *LENS)
    assert list_finding_locations(report) == [("code.sh", 1)]
    assert report["findings"][0]["title"].startswith(title)
