"""Code review with executable evidence, and migrations checked by the project's tests.

    from reviewgraph import review_change

    run = review_change("main", repository="path/to/checkout", max_cost=2)
    for finding in run.findings:
        print(finding.path, finding.start_line, finding.title)

`reviewgraph.api` documents the contract that these functions share.
"""

lazy from reviewgraph.api.calls import Cancellation
lazy from reviewgraph.api.flows import run_flow
lazy from reviewgraph.api.migrations import fix_findings, fix_goal, migrate_modules
lazy from reviewgraph.api.progress import (
    LogMessage,
    ProgressEvent,
    RunEnded,
    RunStarted,
    StepUpdated,
)
lazy from reviewgraph.api.results import FlowRun, MigrationRun, ReviewRun, RunResult
lazy from reviewgraph.api.reviews import review_change, review_pull_request
lazy from reviewgraph.api.runs import approve_run, list_runs, load_run, reject_run, resume_run
lazy from reviewgraph.engine.records import ApprovalRequest, Decision, Step
lazy from reviewgraph.errors import ReviewgraphError, UsageError
lazy from reviewgraph.flow.result import FlowResult
lazy from reviewgraph.migrate.result import Migration, ModuleResult
lazy from reviewgraph.records import Usage
lazy from reviewgraph.review.records import Finding, Review

__all__ = [
    "ApprovalRequest",
    "Cancellation",
    "Decision",
    "Finding",
    "FlowResult",
    "FlowRun",
    "LogMessage",
    "Migration",
    "MigrationRun",
    "ModuleResult",
    "ProgressEvent",
    "Review",
    "ReviewRun",
    "ReviewgraphError",
    "RunEnded",
    "RunResult",
    "RunStarted",
    "Step",
    "StepUpdated",
    "Usage",
    "UsageError",
    "approve_run",
    "fix_findings",
    "fix_goal",
    "list_runs",
    "load_run",
    "migrate_modules",
    "reject_run",
    "resume_run",
    "review_change",
    "review_pull_request",
    "run_flow",
]
