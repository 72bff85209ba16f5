"""The stored records of a review: the change, its findings and their evidence.

Field names and Literal values are stored in the journal and appear in JSON reports.
"""

from operator import not_
from typing import Literal

from pydantic import Field

from reviewgraph.records import SEVERITIES, Commit, Edit, NewFile, PipelineResult, Record, Severity

type Kind = Literal["fault", "test-gap", "slowdown", "secret"]
type Level = Literal[
    "reproduced", "traced", "unverified", "refuted", "intended", "pre-existing", "no-such-file"
]
"""A finding's outcome, stored in `Evidence.level`. `evidence/evaluation.py` has the rules.

- `reproduced`: confirmed by running a repro, a workload or a mutant.
- `traced`: confirmed by static evidence, such as quoted code or a linter result, or by a test
  failure, without a conclusive repro.
- `unverified`: neither confirmed nor dropped.
- `refuted`, `intended`, `pre-existing`: dropped on a verifier's evidence.
- `no-such-file`: dropped because the cited file is on neither base nor head.
"""
type Side = Literal["head", "base"]

CONFIRMED_LEVELS: tuple[Level, ...] = ("reproduced", "traced")
"""The levels at which a finding is confirmed, and is listed in `Review.findings`."""


class Change(Record):
    """The two commits that a review compares, with their description."""

    base: Commit
    """The merge base."""
    head: Commit
    title: str
    """Such as `main...feature`, or `owner/repo#12`."""
    intent: str = ""
    """The author's description: commit messages, or a pull request's title and body."""
    notes: tuple[str, ...] = ()
    """Omissions that the report must mention, and that are known before the review starts."""
    unrun_suites: tuple[str, ...] = Field(default=(), exclude_if=not_)
    """The other test suites that the change affects. A review runs only one."""


class Quote(Record):
    """Text that a verifier cites from a file, or from the stated intent."""

    path: str
    quote: str


class Repro(Record):
    """A command that fails while a bug is present, with the files that it needs."""

    files: tuple[NewFile, ...]
    """Files to add. A repro may not modify an existing file."""
    command: str
    """A shell command, run from the repository's root."""
    expect: str
    """A substring of the output that identifies the expected failure."""


class Workload(Record):
    """A command whose cost is compared between two commits to prove a slowdown."""

    files: tuple[NewFile, ...]
    """Files to add."""
    command: str
    """A shell command, in which `{size}` is replaced by the input size."""
    sizes: tuple[int, ...]
    """Two input sizes, in ascending order."""


class Trial(Record):
    """The result of running a repro, a workload or the tests on one commit."""

    on: str
    """The commit's label, such as `head`, `base`, `head with the fix` or `mutant`."""
    passed: bool
    output: str = ""


class Measurement(Record):
    """The cost of a workload on base and head at one input size."""

    size: int
    base: float
    head: float
    unit: str
    stopped: bool = False
    """True if head reached the CPU time limit, so that `head` is a lower bound."""


class Evidence(Record):
    """A finding's outcome (`level`), and the quotes and runs that support that outcome."""

    level: Level
    """The finding's outcome. See `Level` for the values."""
    kind: Kind = "fault"
    reason: str = ""
    quotes: tuple[Quote, ...] = ()
    repro: Repro | None = None
    """For a test gap, the missing test: it passes on head and fails on the mutant."""
    trials: tuple[Trial, ...] = ()
    mutant: tuple[Edit, ...] = ()
    workload: Workload | None = None
    measurements: tuple[Measurement, ...] = ()
    tests: tuple[str, ...] = Field(default=(), exclude_if=not_)
    """The ids of the project's tests that fail."""


class Suggestion(Record):
    """A complete fix that replaces one line range in the finding's file."""

    start_line: int
    end_line: int
    text: str


class Fix(Record):
    """The edits that a verifier proposes for a finding, and whether they passed the checks."""

    tested: bool
    edits: tuple[Edit, ...]
    patch: str
    note: str = ""
    """The checks that the fix passed, or the reason that it is not tested."""
    suggestion: Suggestion | None = None
    """Set only on a tested fix."""


class Finding(Record):
    """A claimed defect. Before verification it is called a candidate."""

    fingerprint: str = ""
    """Set by the deduplication step. It is stable under rewording and shifted line numbers."""
    lenses: tuple[str, ...]
    path: str
    start_line: int
    end_line: int
    side: Literal["head", "base"] = "head"
    """The commit that the line numbers refer to: `base` if the bug is in removed code."""
    severity: Severity
    title: str
    claim: str
    quote: str = ""
    evidence: Evidence
    fix: Fix | None = None
    also: tuple[str, ...] = ()
    """The location and title of each differently titled finding that was merged into this one."""

    @property
    def is_confirmed(self) -> bool:
        return self.evidence.level in CONFIRMED_LEVELS

    @property
    def is_dropped(self) -> bool:
        return not self.is_confirmed and self.evidence.level != "unverified"

    @property
    def has_tested_fix(self) -> bool:
        return self.fix is not None and self.fix.tested

    @property
    def location(self) -> str:
        """The path and first line number, as `path:line`."""
        return f"{self.path}:{self.start_line}"

    @property
    def line_numbers(self) -> range:
        return range(self.start_line, self.end_line + 1)

    @property
    def description(self) -> str:
        """The title followed by the claim."""
        return f"{self.title} {self.claim}"

    def has_min_severity(self, severity: Severity | None) -> bool:
        """Return whether the finding is at least as severe as `severity`, or False for None."""
        if severity is None:
            return False
        return SEVERITIES.index(self.severity) <= SEVERITIES.index(severity)


def is_test_gap(finding: Finding) -> bool:
    return finding.evidence.kind == "test-gap"


type UncheckedCause = Literal["cannot-run", "failed-on-base", "flaky", "no-base"]


class UncheckedTest(Record):
    """A test or test file whose result gives no information about the change."""

    test: str
    cause: UncheckedCause
    error: str


class TestSummary(Record):
    """The result of the project's test suite on head."""

    status: Literal["complete", "partial", "not-run", "none", "disabled"]
    """`none`: the project has no tests. `disabled`: the user chose not to run them."""
    command: str = ""
    ran: int = 0
    passed: int = 0
    failed: int = 0
    skipped: int = 0
    could_not_run: int = 0
    """A file that did not load counts as one test."""
    has_test_results: bool = True
    """False if the command gives no per-test results, and so counts as one test."""
    reason: str = ""
    """The reason that `status` is not `complete`, and how to fix it."""
    unchecked: tuple[UncheckedTest, ...] = ()
    output: str = ""
    """The command's output on head, unless it succeeded."""
    base_output: str = ""

    @property
    def is_incomplete(self) -> bool:
        return self.status in ("partial", "not-run")

    def describe_counts(self) -> str:
        """Return the test counts as a phrase for a report."""
        if self.status == "none":
            return "none found"
        if self.status == "disabled":
            return "turned off by `--no-tests` or by the choice of lenses"
        remark = "" if self.has_test_results else " (the command counts as one test)"
        skipped = f", {self.skipped:,} skipped" if self.skipped else ""
        return (
            f"{self.ran:,} ran, {self.passed:,} passed, {self.failed:,} failed{skipped}, "
            f"{self.could_not_run:,} could not run{remark}"
        )


class Analysis(Record):
    """The result of one analyzer."""

    findings: tuple[Finding, ...] = ()
    """Final findings, which are not sent to a verifier."""
    candidates: tuple[Finding, ...] = ()
    """Findings to send to verifiers. With no model, only the confirmed ones are reported."""
    notes: tuple[str, ...] = ()
    """Statements of what could not be checked. Duplicates are reported once."""
    tests: TestSummary | None = None


class FileStatus(Record):
    """Whether a changed file was reviewed, and the reason if it was not."""

    path: str
    status: Literal["reviewed", "skipped", "failed"]
    reason: str = ""


class Review(PipelineResult):
    """The result of the review pipeline."""

    change: Change
    model: str | None
    """None if the review ran without a model."""
    findings: tuple[Finding, ...] = ()
    """The confirmed findings, in rank order."""
    unverified: tuple[Finding, ...] = ()
    dropped: tuple[Finding, ...] = ()
    files: tuple[FileStatus, ...] = ()
    tests: TestSummary | None = None
    """None for an empty change, a plan, or a review whose test step failed."""
    notes: tuple[str, ...] = ()
    """Statements of what could not be checked."""
    failures: tuple[str, ...] = ()
    """The reasons that the review is incomplete."""
