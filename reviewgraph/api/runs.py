"""The lifecycle of a run of any kind: start, find, load, resume, approve and reject."""

from collections.abc import Sequence
from pathlib import Path
from typing import TextIO, Unpack

from reviewgraph.api.calls import isolate_call
from reviewgraph.api.configuration import restore_settings
from reviewgraph.api.delivery import open_requested_pull_request, post_review
from reviewgraph.api.execution import execute_run
from reviewgraph.api.options import ResumeOptions, RunOptions, check_options
from reviewgraph.api.progress import ProgressCallback
from reviewgraph.api.rendering import ReportFormat, render_document
from reviewgraph.api.results import AnyRun, build_result
from reviewgraph.api.session import ApprovalCallback, Session, open_session
from reviewgraph.api.temporal import sync_cluster_run
from reviewgraph.engine.local import create_run
from reviewgraph.engine.records import Decision, Run, RunKind
from reviewgraph.errors import UsageError
from reviewgraph.git.repository import Repository
from reviewgraph.git.run_ownership import (
    belongs_to_repository,
    filter_checkout_runs,
    read_checkout_state,
)
from reviewgraph.records import Commit, PipelineResult, Record
from reviewgraph.report.model import Report
from reviewgraph.settings import Settings
from reviewgraph.text.formatting import format_one_line
from reviewgraph.text.masking import replace_invalid_utf8
lazy from reviewgraph.cluster.git_log.store import choose_remote
lazy from reviewgraph.report.views.lists import build_run_list


@isolate_call
def load_run(
    run_id: str | None = None,
    *,
    repository: str | Path = ".",
    on_progress: ProgressCallback | None = None,
) -> AnyRun:
    """Return the stored run whose id starts with `run_id`, or by default the checkout's latest."""
    with open_session(repository, on_progress) as session:
        return build_result(session, find_run(session, run_id))


@isolate_call
def list_runs(
    *, repository: str | Path = ".", on_progress: ProgressCallback | None = None
) -> tuple[AnyRun, ...]:
    """Return the repository's runs, newest first."""
    with open_session(repository, on_progress) as session:
        return tuple(build_result(session, run) for run in list_repository_runs(session))


@isolate_call
def render_run_list(
    format: ReportFormat = "terminal",
    *,
    repository: str | Path = ".",
    terminal: TextIO | None = None,
    on_progress: ProgressCallback | None = None,
) -> str:
    """Return the table of the repository's runs in `format`."""
    with open_session(repository, on_progress) as session:
        runs = list_repository_runs(session)
        reports = [Report(run, session.journal, session.repository) for run in runs]
        return render_document(*build_run_list(reports), format, terminal)


@isolate_call
def resume_run(
    run_id: str | None = None,
    *,
    repository: str | Path = ".",
    on_progress: ProgressCallback | None = None,
    on_approval: ApprovalCallback | None = None,
    **options: Unpack[ResumeOptions],
) -> AnyRun:
    """Continue a run, by default the checkout's latest, without repeating its finished steps."""
    with open_session(repository, on_progress, on_approval) as session:
        return _continue_run(session, run_id, options)


@isolate_call
def approve_run(
    run_id: str,
    *,
    repository: str | Path = ".",
    on_progress: ProgressCallback | None = None,
    on_approval: ApprovalCallback | None = None,
    **options: Unpack[ResumeOptions],
) -> AnyRun:
    """Approve the question that a run is waiting on, and continue the run."""
    with open_session(repository, on_progress, on_approval) as session:
        return _continue_run(session, run_id, options, Decision(approved=True))


@isolate_call
def reject_run(
    run_id: str,
    reason: str = "",
    *,
    repository: str | Path = ".",
    on_progress: ProgressCallback | None = None,
    on_approval: ApprovalCallback | None = None,
    **options: Unpack[ResumeOptions],
) -> AnyRun:
    """Reject the question that a run is waiting on, and continue the run with that `reason`."""
    decision = Decision(approved=False, reason=replace_invalid_utf8(reason))
    with open_session(repository, on_progress, on_approval) as session:
        return _continue_run(session, run_id, options, decision)


def start_run(
    session: Session,
    kind: RunKind,
    title: str,
    settings: Settings,
    request: Record,
    commits: Sequence[Commit],
    options: RunOptions,
) -> Run:
    """Pin `commits`, execute the pipeline for `kind` on `request`, and return the ended run."""
    repository = session.repository
    run = create_run(kind, title, repository.identity, settings, request)
    fields: dict[str, object] = {
        "yes": bool(options.get("yes")),
        "checkout": read_checkout_state(repository),
    }
    _ = session.journal  # If the journal is corrupt, fail before there are pins to orphan.
    if address := options.get("temporal"):
        remote = choose_remote(repository, options.get("remote") or "", commits)
        fields |= {"temporal": address, "remote": remote}
    repository.bind_run(run.id).pin_commits(*commits)
    return execute_run(session, run.model_copy(update=fields))


def build_dry_run(kind: RunKind, title: str, settings: Settings, plan: PipelineResult) -> Run:
    """Return a run that has `plan` as its result. It has no id and is never stored."""
    run = create_run(kind, title, "", settings, Record())
    result = plan.model_dump(mode="json")
    return run.model_copy(update={"id": "", "status": "complete", "result": result})


def list_repository_runs(session: Session) -> list[Run]:
    """Return the runs of the session's repository, newest first.

    Several repositories can share one journal through REVIEWGRAPH_STATE_DIR.
    """
    return [
        sync_cluster_run(session, run)
        for run in session.journal.list_runs()
        if belongs_to_repository(run, session.repository)
    ]


def find_run(session: Session, id_prefix: str | None) -> Run:
    """Return the run whose id starts with `id_prefix`.

    Without `id_prefix`, return the checkout's latest run, or else the repository's.
    """
    runs = [] if id_prefix else list_repository_runs(session)
    if not runs:
        return sync_cluster_run(session, session.journal.find_run(id_prefix))
    return next(filter_checkout_runs(runs, session.repository), runs[0])


def reject_empty_run_id(run_id: str | None) -> None:
    """Raise UsageError for "", so that an unset shell variable does not select the latest run."""
    if run_id == "":
        raise UsageError("A RUN cannot be empty. `reviewgraph runs` lists them.")


def check_run_ownership(repository: Repository, run: Run, command: str, *, has_id: bool) -> None:
    """Raise UsageError if `run` belongs to another repository, or to another checkout.

    Another checkout's run is allowed if `has_id`, that is, if the caller selected it by id.
    """
    if not belongs_to_repository(run, repository):
        raise UsageError(f"Run {run.id} belongs to another repository. Continue it there.")
    if not has_id and not any(filter_checkout_runs([run], repository)):
        raise UsageError(
            f"This checkout has no run to {command}. The latest is of another branch or worktree: "
            f"{format_one_line(run.title, 80)}. "
            f"To use that one, run `reviewgraph {command} {run.id}`."
        )


def _continue_run(
    session: Session, run_id: str | None, options: ResumeOptions, decision: Decision | None = None
) -> AnyRun:
    """Save `decision` for the first undecided approval request, and resume the run `run_id`.

    Then post the review or open the pull request, if the run's input requests that.
    """
    check_options(options, ResumeOptions)
    reject_empty_run_id(run_id)
    run = find_run(session, run_id)
    check_run_ownership(session.repository, run, "resume", has_id=bool(run_id))
    questions = session.journal.list_approval_requests(run.id)
    open_questions = [question for question, answer in questions if answer is None]
    if decision and not open_questions:
        if run.status == "waiting":
            raise UsageError(
                f"Run {run.id} has a decision already. See `reviewgraph show {run.id}`."
            )
        raise UsageError(f"Run {run.id} is not waiting for approval: it is {run.status}.")
    if run.status == "complete":
        session.log_message(f"Run {run.id} is complete already. This is its report.")
    else:
        settings = restore_settings(run, options)
        approves_all = run.yes or bool(options.get("yes"))
        if decision:
            session.journal.save_decision(run.id, open_questions[0].name, decision)
        run = run.model_copy(update={"settings": settings, "yes": approves_all})
        run = execute_run(session, run)
    if run.kind == "migrate":
        return open_requested_pull_request(session, run)
    return build_result(session, post_review(session, run))
