"""Select the tests that a change can affect, so that the full suite need not run."""

import posixpath
from collections.abc import Iterable, Mapping, Sequence

from reviewgraph.git.repository import Repository
from reviewgraph.records import Commit
from reviewgraph.workspace.testing.baseline import Baseline
from reviewgraph.workspace.testing.identity import TestId

MAX_TEST_IDS = 100
"""If more tests than this cover a change, their files are selected instead of their ids."""


def select_covering_tests(
    coverage: Mapping[str, Mapping[int, tuple[TestId, ...]]],
    path: str,
    line_numbers: Iterable[int] | None = None,
) -> frozenset[TestId]:
    """Return the tests that executed `line_numbers` in `path`; by default, any of its lines.

    The result includes `NO_TEST` if a line ran outside any test, such as at import time.
    """
    tests_by_line = coverage.get(path, {})
    if line_numbers is None:
        line_numbers = tests_by_line
    return frozenset(test for number in line_numbers for test in tests_by_line.get(number, ()))


def select_affected_tests(
    repository: Repository,
    baseline: Baseline,
    head: Commit,
    changed_paths: Sequence[str],
    required_files: Iterable[str] = (),
    fallback_files: Iterable[str] = (),
) -> list[TestId]:
    """Return the test ids and test files to run on `head` after `changed_paths` were edited.

    These are the baseline tests that cover `changed_paths`, the changed test files and
    `required_files`. `fallback_files` are added if no test covers the change. The result is empty
    if the runner cannot select tests.
    """
    if not baseline.supports_selection:
        return []
    tests = {
        test
        for path in changed_paths
        for test in select_covering_tests(baseline.coverage, path)
        if test in baseline.tests_by_file.get(test.file, ())
    }
    files = {*required_files, *(path for path in changed_paths if path in baseline.tests_by_file)}
    if not tests:
        files.update(fallback_files)
    # A test file may have changed its extension, as from a.test.js to a.test.ts.
    stems = {posixpath.splitext(path)[0] for path in files}
    files |= {path for path in changed_paths if posixpath.splitext(path)[0] in stems}
    # In a file that has changed since the baseline, a test may have another id.
    files |= {
        path
        for path in {test.file for test in tests}
        if len(tests) > MAX_TEST_IDS
        or repository.find_entry(baseline.commit, path) != repository.find_entry(head, path)
    }
    return sorted([*map(TestId, files), *(test for test in tests if test.file not in files)])
