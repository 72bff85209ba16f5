"""Review a local change or a pull request."""

from pathlib import Path
from typing import Unpack

from reviewgraph.api.calls import isolate_call
from reviewgraph.api.configuration import read_checkout_config, resolve_settings
from reviewgraph.api.delivery import post_review
from reviewgraph.api.options import ReviewOptions, check_options, get_setting_overrides
from reviewgraph.api.progress import ProgressCallback
from reviewgraph.api.results import ReviewRun
from reviewgraph.api.runs import build_dry_run, start_run
from reviewgraph.api.session import ApprovalCallback, Session, open_session
from reviewgraph.records import Commit
from reviewgraph.settings import REPOSITORY_FILE, Settings, load_settings
lazy from reviewgraph.hosting.github.pull_requests import load_pull_request
lazy from reviewgraph.hosting.request import PostedReviewRequest, compute_job_key
lazy from reviewgraph.report.views.plan import build_review_preview
lazy from reviewgraph.review.change import (
    add_edited_rules_note,
    resolve_local_change,
    select_test_suite,
)
lazy from reviewgraph.review.request import ReviewRequest, build_review_request


@isolate_call
def review_change(
    revisions: str | None = None,
    *,
    repository: str | Path = ".",
    on_progress: ProgressCallback | None = None,
    on_approval: ApprovalCallback | None = None,
    **options: Unpack[ReviewOptions],
) -> ReviewRun:
    """Review `revisions`, which is `BASE` or `BASE...HEAD`.

    BASE defaults to the default branch. Without HEAD, the review includes uncommitted changes.
    """
    check_options(options, ReviewOptions)
    with open_session(repository, on_progress, on_approval) as session:
        checkout = session.repository
        settings = resolve_settings(checkout, options, read_checkout_config(checkout))
        change = add_edited_rules_note(checkout, resolve_local_change(checkout, revisions))
        change, settings = select_test_suite(checkout, change, settings)
        request = build_review_request(checkout, change, settings, None)
        return _run_review(session, settings, request, options)


@isolate_call
def review_pull_request(
    pull_request: int | str,
    *,
    repository: str | Path = ".",
    post: bool = False,
    head: str | None = None,
    merge_group: tuple[Commit, Commit] | None = None,
    on_progress: ProgressCallback | None = None,
    on_approval: ApprovalCallback | None = None,
    **options: Unpack[ReviewOptions],
) -> ReviewRun:
    """Review `pull_request`, which is a number, `owner/repo#number` or a URL.

    Settings, lenses and guidelines come from its base branch. `post` posts the findings. With
    `head`, raise UsageError unless the pull request is at that commit. `merge_group` is the base
    and the head that a merge queue built: that review reads the comments and writes none.
    """
    check_options(options, ReviewOptions)
    uses_comments = post or merge_group is not None
    will_post = uses_comments and not options.get("dry_run")
    with open_session(repository, on_progress, on_approval) as session:
        checkout = session.repository
        pull = load_pull_request(
            checkout,
            str(pull_request),
            session.log_message,
            requires_token=will_post,
            head=head,
            merge_group=merge_group,
        )
        config = checkout.read_bytes(pull.trusted_commit, REPOSITORY_FILE)
        settings = resolve_settings(checkout, options, config, will_post=will_post)
        settings = settings.model_copy(update={"setup_commit": pull.setup_commit})
        change, settings = select_test_suite(checkout, pull.change, settings)
        request = build_review_request(checkout, change, settings, pull.trusted_commit)
        if will_post:
            request = PostedReviewRequest(
                **dict(request),
                post_to=pull.address,
                job=compute_job_key(load_settings(get_setting_overrides(options), None)),
                read_only=merge_group is not None,
            )
        return _run_review(session, settings, request, options)


def _run_review(
    session: Session, settings: Settings, request: ReviewRequest, options: ReviewOptions
) -> ReviewRun:
    """Execute and post the review `request`, or only plan it in a dry run."""
    change = request.change
    if options.get("dry_run"):
        plan = build_review_preview(session.repository, request, settings)
        return ReviewRun.from_run(session, build_dry_run("review", change.title, settings, plan))
    commits = (change.base, change.head)
    run = start_run(session, "review", change.title, settings, request, commits, options)
    return ReviewRun.from_run(session, post_review(session, run))
