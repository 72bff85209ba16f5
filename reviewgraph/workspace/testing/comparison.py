"""Compare two test reports. Reviews (`regressions`) and migrations (`baseline`) both use this."""

from collections import Counter
from collections.abc import Callable, Hashable, Set

from reviewgraph.workspace.testing.identity import TestId
from reviewgraph.workspace.testing.results import TestReport


def find_regressed_tests(
    old: TestReport,
    new: TestReport,
    expected: Set[TestId],
    get_old_key: Callable[[TestId], Hashable],
    get_new_key: Callable[[TestId], Hashable],
) -> list[TestId]:
    """Return the `expected` tests that do not pass in `new`, sorted, except for renamed ones.

    A test that is absent from `new` counts as renamed if a passing test that `old` lacks has the
    same key. One new test accounts for at most one absent test.
    """
    successor_counts = Counter(map(get_new_key, new.passed - old.results.keys()))
    regressed = []
    for test in sorted(expected - new.passed):
        if test not in new.results and successor_counts[key := get_old_key(test)]:
            successor_counts[key] -= 1
        else:
            regressed.append(test)
    return regressed


def find_flaky_tests(first: TestReport, second: TestReport) -> tuple[TestId, ...]:
    """Return the tests that pass in only one of two reports on the same commit."""
    return tuple(sorted(first.passed ^ second.passed))


def find_missing_tests(old: TestReport, new: TestReport) -> tuple[TestId, ...]:
    """Return the tests that passed in `old`, and are skipped or absent in `new`."""

    def get_parametrized_function(test: TestId) -> TestId | None:
        # A parameter such as the time of day gives a test another id in every run.
        function = test.strip_parameters()
        return None if function == test else function

    tests = find_regressed_tests(
        old, new, old.passed, get_parametrized_function, TestId.strip_parameters
    )
    return tuple(test for test in tests if new.get_failure(test) is None)


def find_new_failures(old: TestReport, new: TestReport) -> dict[TestId, str]:
    """Return the failure text of each test that passed in `old` and fails in `new`."""
    failures = {
        test: text
        for test in sorted(old.passed - new.passed)
        if (text := new.get_failure(test)) is not None
    }
    # A file can fail after all of its tests have passed, as on an unhandled rejection.
    for group in sorted(new.failing - old.results.keys()):
        if old.has_passed(group) and not any(map(group.contains_test, failures)):
            failures[group] = new.failures[group]
    return failures


def find_new_subtest_failures(old: TestReport, new: TestReport) -> dict[TestId, str]:
    """Return the tests that failed in `old`, and have additional failing subtests in `new`."""
    return {
        test: new.failures[test]
        for test, subtests in old.failed_subtests.items()
        if test in new.failures and set(new.failed_subtests.get(test, ())).difference(subtests)
    }


def has_failed_before(test: TestId, old: TestReport, new: TestReport) -> bool:
    """Return whether `test` failed in `old`, even if its parameters change in every run."""
    if old.get_failure(test) is not None:
        return True
    if test in old.results:
        return False
    absent_failures = old.failing - new.results.keys()
    return test.strip_parameters() in map(TestId.strip_parameters, absent_failures)
