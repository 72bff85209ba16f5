"""The results of one command (`Execution`) and of one test run (`TestReport`)."""

import re
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Literal

from pydantic import Field, field_serializer, field_validator

from reviewgraph.records import Commit, Record
from reviewgraph.workspace.testing.identity import NO_TEST, TestId

type TestStatus = Literal["passed", "failed", "error", "skipped"]
type LineCoverage = dict[str, dict[int, tuple[TestId, ...]]]
"""The tests that executed each line, by path and line number."""

STATUS_ORDER: tuple[TestStatus, ...] = ("skipped", "passed", "error", "failed")
"""In order of precedence: a test with several statuses gets the last of them."""
FAILING_STATUSES = ("failed", "error")
MAX_FAILURE_LENGTH = 4000
IMPORT_SKIP = re.compile(r"could not import \W*([\w.]+)")
DUPLICATE_SUFFIX = re.compile(r" \(duplicate \d+\)$")


@dataclass(frozen=True)
class Execution:
    """The result of one command, including the results of any tests that it ran."""

    exit_code: int
    output: str
    """Stdout and stderr combined. It is truncated, but secrets are not yet masked."""
    timed_out: bool
    seconds: float
    cpu_seconds: float
    commit: Commit
    """With `keep_changes`, a snapshot of the worktree after the command; else the input commit."""
    artifacts: dict[str, bytes] = field(default_factory=dict)
    """The content of each requested file in $REVIEWGRAPH_OUT, by name."""
    tests: dict[TestId, TestStatus] = field(default_factory=dict)
    failures: dict[TestId, str] = field(default_factory=dict)
    failed_subtests: dict[TestId, list[str]] = field(default_factory=dict)
    import_skips: dict[TestId, str] = field(default_factory=dict)
    executed_files: frozenset[str] | None = None
    """With `trace`, the repository's files that Python executed. None if no Python ran."""
    covered: LineCoverage | None = None
    stop_reason: str = ""
    """The limit that the command exceeded, such as "it took over 120 seconds", or ""."""
    unfinished: tuple[TestId, ...] = ()
    """The tests that were running when the command ended."""
    runner_name: str = ""
    """The test runner that the probe recorded, if any."""
    runner_exited_early: bool = False
    """Whether that runner's process exited before its last test."""

    @property
    def ok(self) -> bool:
        return self.exit_code == 0


class TestReport(Record):
    """The results of one run of the test command."""

    results: dict[TestId, TestStatus] = Field(default_factory=dict)
    failures: dict[TestId, str] = Field(default_factory=dict)
    failed_subtests: dict[TestId, list[str]] = Field(default_factory=dict)
    """The descriptions of each Python test's failing subtests, which have no ids."""
    import_skips: dict[TestId, str] = Field(default_factory=dict)
    """The name of the missing module for each test that was skipped because of one."""
    problem: str | None = None
    """If the results are missing or incomplete: a message with the cause and the fix."""
    no_tests: bool = False
    """Whether `problem` is that there are no tests, rather than that they could not run."""
    missing_modules: Annotated[tuple[str, ...], Field(alias="absent")] = ()
    """The third-party modules that tests failed to import."""
    command: TestId = NO_TEST
    """The id of the test command. As a test, the command passes if it exits 0."""
    exit_code: int = 0
    output: str = ""
    seconds: float = 0
    timed_out: bool = False
    stopped: bool = False
    """Whether the timeout or another resource limit ended the suite early."""
    interrupted: bool = False
    """Whether a signal, a crash or an exit call ended the suite early."""
    unfinished: tuple[TestId, ...] = ()
    """The tests that were running when the suite ended."""
    covered: LineCoverage | None = None

    @field_serializer("covered", when_used="json-unless-none")
    def _serialize_coverage(
        self, coverage: LineCoverage
    ) -> tuple[list[str], dict[str, dict[int, str]]]:
        """Return the list of test ids, and each line's tests as indexes into that list.

        With ids repeated on every line, the coverage of 2,000 tests takes about 100 MB.
        """
        indexes: dict[TestId, int] = {}

        def encode_tests(tests: tuple[TestId, ...]) -> str:
            return " ".join([str(indexes.setdefault(test, len(indexes))) for test in tests])

        files = {
            path: {line: encode_tests(tests) for line, tests in lines.items()}
            for path, lines in coverage.items()
        }
        return [test.to_string() for test in indexes], files

    @field_validator("covered", mode="before")
    @classmethod
    def _deserialize_coverage(cls, value: object) -> object:
        if not isinstance(value, list):
            return value
        serialized_ids, files = value
        tests = list(map(TestId.from_string, serialized_ids))
        return {
            path: {
                line: [tests[int(index)] for index in indexes.split()]
                for line, indexes in lines.items()
            }
            for path, lines in files.items()
        }

    @cached_property
    def passed(self) -> frozenset[TestId]:
        return frozenset(test for test, status in self.results.items() if status == "passed")

    @cached_property
    def failing(self) -> frozenset[TestId]:
        return frozenset(
            test for test, status in self.results.items() if status in FAILING_STATUSES
        )

    def has_passed(self, test: TestId) -> bool:
        """Return whether `test` passed or, if it is a file or group, whether any member passed.

        A file or group that has a result of its own is evaluated by that result.
        """
        if test in self.results:
            return self.results[test] == "passed"
        if test == self.command:
            return not (self.exit_code or self.problem)
        return any(map(test.contains_test, self.passed))

    def get_failure(self, test: TestId) -> str | None:
        """Return the failure text of `test` or of its class, file or package, or None."""
        if test in self.results:
            return self.failures.get(test)
        is_broken_suite = self.problem and not (self.no_tests or self.results)
        if is_broken_suite or (test == self.command and self.exit_code):
            return self.output[-MAX_FAILURE_LENGTH:]
        return next(
            (text for group, text in self.failures.items() if group.contains_test(test)), None
        )


@dataclass
class ResultCollector:
    """Accumulates per-test results while a runner's output is parsed."""

    results: dict[TestId, TestStatus] = field(default_factory=dict)
    failures: dict[TestId, str] = field(default_factory=dict)
    import_skips: dict[TestId, str] = field(default_factory=dict)
    _occurrences: Counter[TestId] = field(default_factory=Counter)

    def add_result(self, test: TestId, status: TestStatus, text: str = "") -> None:
        """Record one phase of `test`. Its final status is the one latest in `STATUS_ORDER`."""
        self.results[test] = max(status, self.results.get(test, status), key=STATUS_ORDER.index)
        if status in FAILING_STATUSES:
            self.failures[test] = self.failures.get(test) or text.strip()[-MAX_FAILURE_LENGTH:]
        elif match := IMPORT_SKIP.search(text):
            self.import_skips[test] = match[1]

    def add_distinct_result(self, test: TestId, status: TestStatus, text: str = "") -> TestId:
        """Record `test` and return its id, which gets a suffix if the name was already recorded."""
        self._occurrences[test] += 1
        if test.name and (count := self._occurrences[test]) > 1:
            test = TestId(test.file, f"{test.name} (duplicate {count})")
        self.add_result(test, status, text)
        return test
