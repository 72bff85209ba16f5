import pytest

from reviewgraph.source.assertions import (
    FEWER_ASSERTIONS,
    HOOK_ADDED,
    TAUTOLOGY_ADDED,
    TEST_EMPTIED,
    TEST_REMOVED,
    TEST_SKIPPED,
    find_weakenings,
)
from reviewgraph.workspace.testing.baseline import is_removal_allowed

UNITTEST_SOURCE = """class ItTest(TestCase):
    def test_sum(self):
        total = add(1, 2)
        self.assertEqual(total, 3)
        with self.assertRaises(TypeError):
            add(1, None)
"""
PYTEST_SOURCE = """class TestIt:
    def test_sum(self):
        total = add(1, 2)
        assert total == 3
        with pytest.raises(TypeError):
            add(1, None)
"""


def list_weakening_causes(old, new, path="test_it.py", covered_lines=None, removable=()):
    results = find_weakenings(
        path,
        old.encode(),
        new.encode(),
        covered_lines,
        lambda test: is_removal_allowed(removable, test),
    )
    return [cause for cause, _ in results]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("", "", []),
        ("test_sum", "test_addition", []),
        ("def test_sum", "def sum", [TEST_REMOVED]),
        ("        total =", "        return\n        total =", [TEST_EMPTIED]),
        ("        assert", "        return\n        assert", [FEWER_ASSERTIONS]),
        ("assert total == 3", "total == 3", [FEWER_ASSERTIONS]),
        ("assert total == 3", "if False: assert total == 3", [FEWER_ASSERTIONS]),
        (
            "assert total == 3",
            "try: assert total == 3\n        except Exception: pass",
            [FEWER_ASSERTIONS],
        ),
        ("total == 3", "True", [TAUTOLOGY_ADDED]),
        ("total == 3", "total == 3 or 1", [TAUTOLOGY_ADDED]),
        ("total == 3", "total == total", [TAUTOLOGY_ADDED]),
        ("total == 3", "(total == 3, 'message')", [TAUTOLOGY_ADDED]),
        ("    def", "    @pytest.mark.xfail\n    def", [TEST_SKIPPED]),
        ("class", "def pytest_runtest_makereport(): ...\nclass", [HOOK_ADDED]),
    ],
)
def test_weakenings_are_detected_in_python(old, new, expected):
    assert list_weakening_causes(UNITTEST_SOURCE, PYTEST_SOURCE.replace(old, new)) == expected


def test_unrelated_new_test_is_not_paired_with_deleted_test():
    assert list_weakening_causes(
        UNITTEST_SOURCE, "def test_other():\n    assert len('')  == 0\n"
    ) == [TEST_REMOVED]


@pytest.mark.parametrize("pattern", ["test_sum", "test_it.py", "test_it.py::test_s*"])
def test_removal_is_allowed_when_pattern_matches(pattern):
    assert list_weakening_causes(UNITTEST_SOURCE, "", removable=[pattern]) == []


def test_assertion_is_removable_when_baseline_never_executed_it():
    old = "def test_it():\n    if PY2:\n        assert a\n    else:\n        assert b\n"
    new = "def test_it():\n    assert b\n"
    assert list_weakening_causes(old, new, covered_lines={1, 2, 5}) == []
    assert list_weakening_causes(old, new, covered_lines={1, 2, 3, 5}) == [FEWER_ASSERTIONS]


@pytest.mark.parametrize(
    ("new", "expected"),
    [
        ("test('a', () => { assert.equal(f(), 1) })", []),
        ("it('a', () => { f() })", [FEWER_ASSERTIONS]),
        ("it.skip('a', () => { expect(f()).toBe(1) })", [TEST_SKIPPED]),
        ("it('a', () => { expect(true).toBe(true) })", [TAUTOLOGY_ADDED]),
    ],
)
def test_weakenings_are_detected_in_javascript(new, expected):
    assert (
        list_weakening_causes("it('a', () => { expect(f()).toBe(1) })", new, "a.test.js")
        == expected
    )
