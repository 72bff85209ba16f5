"""The request for a review that is posted on a pull request."""

from operator import not_

from pydantic import Field

from reviewgraph.hosting.github.address import PullRequestAddress
from reviewgraph.records import compute_digest
from reviewgraph.review.request import ReviewRequest
from reviewgraph.settings import Settings

JOB_KEY_SETTINGS = frozenset({"lenses", "model", "verifier_model", "exclude", "test", "run_tests"})


class PostedReviewRequest(ReviewRequest):
    """A request for a review that is posted when the run ends, including after `resume`."""

    post_to: PullRequestAddress
    job: str = Field(default="", exclude_if=not_)
    """The key from `compute_job_key`. Every job on a pull request has a separate summary."""
    read_only: bool = Field(default=False, exclude_if=not_)
    """Apply the pull request's previous findings and dismissals, and post nothing."""


def compute_job_key(invocation_settings: Settings) -> str:
    """Return a key for what a job checks, which is empty for the default settings.

    `invocation_settings` excludes the repository's config file, so that editing it changes no key.
    """
    values = invocation_settings.model_dump(include=set(JOB_KEY_SETTINGS), exclude_defaults=True)
    for name in values.keys() & {"lenses", "exclude"}:
        values[name] = sorted(values[name])
    return compute_digest(values)[:12] if values else ""
