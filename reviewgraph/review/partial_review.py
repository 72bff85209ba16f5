"""Collect the findings and failures of the pipeline's branches, and build the final `Review`."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Annotated, Self

from pydantic import Field

from reviewgraph.records import Record
from reviewgraph.review.deduplication import FindingSet
from reviewgraph.review.plan import ReviewPlan
from reviewgraph.review.records import FileStatus, Finding, Review, TestSummary
from reviewgraph.review.request import ReviewRequest


class BranchFailure(Record):
    """A finder, analyzer or verifier step that failed."""

    step_label: Annotated[str, Field(alias="node")]
    """Such as `security lens` or `verifier`."""
    cause: str
    unreviewed_paths: Annotated[tuple[str, ...], Field(alias="unread")] = ()


class PartialReview(Record):
    """The result of one or more branches of the pipeline, before deduplication."""

    findings: tuple[Finding, ...] = ()
    notes: tuple[str, ...] = ()
    failures: tuple[BranchFailure, ...] = ()
    tests: TestSummary | None = None

    @classmethod
    def from_parts(cls, parts: Sequence[PartialReview]) -> Self:
        """Concatenate `parts`, in order."""
        return cls(
            findings=tuple(finding for part in parts for finding in part.findings),
            notes=tuple(note for part in parts for note in part.notes),
            failures=tuple(failure for part in parts for failure in part.failures),
            tests=next((part.tests for part in parts if part.tests), None),
        )

    @classmethod
    def from_error(
        cls, step_label: str, error: Exception, unreviewed_paths: tuple[str, ...] = ()
    ) -> Self:
        """Return the result of a branch whose step failed with `error`."""
        failure = BranchFailure(
            step_label=step_label, cause=str(error), unreviewed_paths=unreviewed_paths
        )
        return cls(failures=(failure,))

    @classmethod
    def from_verifier_error(cls, candidate: Finding, error: Exception) -> Self:
        """Return the result of a failed verifier step. `candidate` retains its evidence level."""
        if not candidate.is_confirmed:
            reason = f"Its verifier failed: {error}"
            evidence = candidate.evidence.model_copy(update={"reason": reason})
            candidate = candidate.model_copy(update={"evidence": evidence})
        failure = BranchFailure(step_label="verifier", cause=str(error))
        return cls(findings=(candidate,), failures=(failure,))


def build_review(
    request: ReviewRequest, plan: ReviewPlan, combined: PartialReview, deduplicated: FindingSet
) -> Review:
    """Build the `Review` from the `deduplicated` findings and the `combined` branch results."""
    findings = deduplicated.findings
    confirmed = tuple(finding for finding in findings if finding.is_confirmed)
    failures = list(_format_failures(combined.failures))
    if message := _find_incomplete_tests_error(request, combined.tests, confirmed):
        failures.append(message)
    failed_files = {
        path: FileStatus(
            path=path, status="failed", reason=f"{failure.step_label}: {failure.cause}"
        )
        for failure in combined.failures
        for path in failure.unreviewed_paths
    }
    return Review(
        status="incomplete" if failures else "complete",
        change=request.change,
        model=request.model,
        findings=confirmed,
        unverified=tuple(finding for finding in findings if finding.evidence.level == "unverified"),
        dropped=tuple(finding for finding in findings if finding.is_dropped),
        files=tuple(failed_files.get(file.path, file) for file in plan.files),
        tests=combined.tests,
        notes=(*request.change.notes, *deduplicated.notes),
        failures=tuple(failures),
    )


def _find_incomplete_tests_error(
    request: ReviewRequest, tests: TestSummary | None, findings: Sequence[Finding]
) -> str | None:
    """Return an error message if `--fail-on` cannot be decided because tests did not run.

    A partial test run is enough to fail the check, but not to pass it.
    """
    if not (request.fail_on and tests and tests.is_incomplete):
        return None
    if tests.status == "partial" and any(
        finding.has_min_severity(request.fail_on) for finding in findings
    ):
        return None
    return f"--fail-on needs the project's tests, unless you pass --no-tests. {tests.reason}"


def _format_failures(failures: Sequence[BranchFailure]) -> Iterator[str]:
    """Yield one message per distinct `cause` in `failures`, with the failed steps' labels."""
    counts_by_cause: dict[str, Counter[str]] = defaultdict(Counter)
    for failure in failures:
        counts_by_cause[failure.cause][failure.step_label] += 1
    for cause, counts in counts_by_cause.items():
        labels = (
            f"{label} ({count} times)" if count > 1 else label for label, count in counts.items()
        )
        yield f"{cause} Not finished: {', '.join(labels)}."
