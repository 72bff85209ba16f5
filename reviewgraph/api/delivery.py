"""Send a run's result to GitHub: a review's comments, or a migration's pull request.

The run's input stores the request, because `approve_run` or `resume_run` may finish the run.
"""

from dataclasses import replace

from reviewgraph.api.results import MigrationRun
from reviewgraph.api.session import Session
from reviewgraph.engine.records import Run
from reviewgraph.errors import ReviewgraphError
from reviewgraph.git.repository import Repository
lazy from reviewgraph.hosting.github.pull_requests import check_project_access, open_pull_request
lazy from reviewgraph.hosting.publish import publish_review
lazy from reviewgraph.migrate.request import MigrationRequest, PullRequestOptions


def post_review(session: Session, run: Run) -> Run:
    """Post the findings of `run` if its input requests that, and return the updated run."""
    if run.status in ("interrupted", "running") or not _has_input(run, "post_to"):
        return run
    try:
        return publish_review(session.repository, session.journal, run, session.log_message)
    except KeyboardInterrupt:  # The review itself has finished, so the caller can still report it.
        return session.journal.find_run(run.id).model_copy(update={"status": "interrupted"})


def add_pull_request_options(request: MigrationRequest, repository: Repository) -> MigrationRequest:
    """Check access to GitHub, and add a pull request against the upstream branch to `request`."""
    check_project_access(repository)
    upstream = repository.git.try_command("rev-parse", "--symbolic-full-name", "@{upstream}") or ""
    base = upstream.split("/", 3)[3] if upstream.startswith("refs/remotes/") else None
    return request.model_copy(update={"pull_request": PullRequestOptions(base=base)})


def open_requested_pull_request(session: Session, run: Run) -> MigrationRun:
    """Open the pull request that `run` requests, if any, and return the result with its URL."""
    result = MigrationRun.from_run(session, run)
    options = MigrationRequest.model_validate(run.input).pull_request
    if not (options and run.status == "complete" and result.branch):
        return result
    body = result.render_report("markdown")
    try:
        url = open_pull_request(
            session.repository, result.branch, run.title, body, options.base, session.log_message
        )
    except ReviewgraphError as error:
        return replace(
            result,
            error=f"{error}\nThe branch {result.branch} was created. "
            f"To retry the pull request: reviewgraph resume {run.id}",
        )
    session.log_message(f"Opened {url}")
    return replace(result, pull_request_url=url)


def _has_input(run: Run, name: str) -> bool:
    return isinstance(run.input, dict) and bool(run.input.get(name))
