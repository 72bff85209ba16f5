"""The location and presence of a previously posted finding in the current change."""

import pytest

from reviewgraph.git.repository import Repository
from reviewgraph.hosting.tracking import FindingLocator, build_finding_marker
from reviewgraph.review.context import ChangeContext
from reviewgraph.review.records import Change, Evidence, Quote
from tests.hosting.sample_project import make_finding
from tests.repos import Repo

CORRECT_LINE = "    return sum(values) / len(values)\n"
BUGGY_LINE = "    return sum(values) // len(values)\n"
FIRST, SECOND = "def first(values):\n", "def second(values):\n"
BASE = f"{FIRST}{CORRECT_LINE}\n\n{SECOND}{CORRECT_LINE}"
HEAD = f"{FIRST}{BUGGY_LINE}\n\n{SECOND}{BUGGY_LINE}"
CALLER = "from a import second\nsecond([1, 2])\n"


@pytest.fixture
def locator(tmp_path):
    """Return a function that reports a finding on HEAD, pushes `files` and locates it."""
    start = Repo(tmp_path).create_commit("Start", {"a.py": BASE, "caller.py": CALLER})
    repository = Repository.from_checkout(tmp_path)
    old_head = repository.commit_files(start, {"a.py": HEAD.encode(), "other.py": b"x = 1\n"})

    def load_change(base, head):
        return ChangeContext(repository, Change(base=base, head=head, title=""))

    def locate_after_push(files, reported=None, *, is_merged=False, **marker_fields):
        reported = reported or make_finding(6, path="a.py", quote=BUGGY_LINE.rstrip())
        marker = build_finding_marker(load_change(start, old_head), reported, "", "run")
        contents = {path: text and text.encode() for path, text in files.items()}
        head = repository.commit_files(old_head, contents)
        context = load_change(old_head if is_merged else start, head)
        located, presence = FindingLocator(context).locate_finding(
            marker.model_copy(update=marker_fields), is_inline=True
        )
        return presence if presence == "absent" else f"{presence} {located.location}"

    return locate_after_push


def test_finding_is_located_after_its_code_moves(locator):
    assert locator({"a.py": f"import os\n{HEAD}"}) == "intact a.py:7"
    assert locator({"a.py": f"def zeroth(values):\n{BUGGY_LINE}\n\n{HEAD}"}) == "intact a.py:10"
    assert locator({"a.py": f"{SECOND}{BUGGY_LINE}\n\n{FIRST}{BUGGY_LINE}"}) == "intact a.py:2"
    assert locator({"a.py": f"{FIRST}{CORRECT_LINE}\n\n{SECOND}{BUGGY_LINE}"}) == "intact a.py:6"
    assert locator({"a.py": None, "b.py": f"import os\n{HEAD}"}) == "intact b.py:7"
    assert (
        locator({"a.py": f"{FIRST}{BUGGY_LINE}", "b.py": f"{SECOND}{BUGGY_LINE}"})
        == "intact b.py:2"
    )
    assert locator({"a.py": HEAD.replace(" // ", "//").replace("\n", "\r\n")}) == "intact a.py:6"
    assert locator({"a.py": f"{FIRST}{BUGGY_LINE}\n\n{SECOND}    return 0\n"}) == "rewritten a.py:6"
    assert locator({"a.py": f"import os\n{HEAD}"}, commit="0" * 40) == "intact a.py:7"


def test_finding_is_absent_when_change_no_longer_contains_its_cause(locator):
    assert locator({"a.py": None}) == "absent"
    assert locator({"a.py": f"{FIRST}{BUGGY_LINE}"}) == "absent"
    assert locator({"a.py": f"{FIRST}{BUGGY_LINE}\n\n{SECOND}{CORRECT_LINE}"}) == "absent"
    assert locator({"a.py": f"import os\n{HEAD}"}, is_merged=True) == "absent"

    removed = make_finding(6, path="a.py", side="base", quote=CORRECT_LINE.rstrip())
    assert locator({"a.py": f"import os\n{HEAD}"}, removed) == "intact a.py:6"
    assert locator({"a.py": f"{FIRST}{BUGGY_LINE}\n\n{SECOND}{CORRECT_LINE}"}, removed) == "absent"

    evidence = Evidence(level="traced", quotes=(Quote(path="a.py", quote=BUGGY_LINE),))
    caller = make_finding(2, path="caller.py", quote="second([1, 2])", evidence=evidence)
    assert locator({"other.py": None}, caller) == "outside caller.py:2"
    assert locator({"a.py": BASE}, caller) == "absent"
