"""Push to a pull request on a local GitHub, and post reviews on it without a model."""

import itertools
from contextlib import closing

from reviewgraph.engine.journal import Journal
from reviewgraph.engine.local import create_run
from reviewgraph.git.repository import Repository
from reviewgraph.hosting.github.pull_requests import load_pull_request
from reviewgraph.hosting.publish import publish_review
from reviewgraph.hosting.request import PostedReviewRequest, compute_job_key
from reviewgraph.review.lens import load_lenses
from reviewgraph.review.records import FileStatus, Review
from reviewgraph.settings import Settings
from tests.hosting.local_github import run_git
from tests.hosting.sample_project import TABLE_PATH


class PullRequestDriver:
    """Opens pull request 1 on `github` for the `change` branch of the repository `source`."""

    def __init__(self, source, github, directory):
        self.source, self.github, self.directory = source, github, directory
        self.head = github.push_pull_request(source.path, "change")
        self._clone_numbers = itertools.count()
        self.clone = self.create_clone()
        self._fetched = None

    @property
    def summaries(self):
        """The bodies of the summary comments that the authenticated user posted."""
        return [
            comment["body"]
            for comment in self.github.comments
            if comment["user"]["login"] == self.github.login
            and not comment["body"].startswith("<!-- reviewgraph:overflow ")
        ]

    @property
    def summary(self):
        """The body of the only summary comment."""
        (body,) = self.summaries
        return body

    @property
    def inline_lines(self):
        """The line number of every inline comment, oldest first."""
        return [comment["line"] for comment in self.github.inline]

    def create_clone(self, depth=None):
        return self.github.create_clone(self.directory / f"clone{next(self._clone_numbers)}", depth)

    def push_files(self, files):
        """Commit `files`, and push the commit to the pull request."""
        self.source.create_commit("Push", files)
        self.head = self.github.push_pull_request(self.source.path, "change")

    def set_base(self, commit):
        """Make `commit` the tip of the base branch, as a merge or a retarget does."""
        run_git(self.github.bare, "fetch", self.source.path, f"+{commit}:refs/heads/main")
        self._fetched = None

    def create_run(self, *findings, max_inline=6, lens=None, **review_fields):
        """Return a finished, unposted run that reported `findings` on the latest head."""
        if not self._fetched or self._fetched.change.head != self.head:
            self._fetched = load_pull_request(
                Repository.from_checkout(self.clone), "1", print, requires_token=True
            )
        change = self._fetched.change
        settings = Settings(max_inline=max_inline, lenses=lens or ())
        request = PostedReviewRequest(
            change=change,
            lenses=load_lenses({}, settings.lenses),
            model="m",
            post_to=self._fetched.address,
            job=compute_job_key(settings),
        )
        review_fields.setdefault("files", (FileStatus(path=TABLE_PATH, status="reviewed"),))
        review = Review(change=change, model="m", findings=findings, **review_fields)
        run = create_run("review", change.title, "", settings, request)
        return run.model_copy(update={"status": review.status, "result": review.model_dump()})

    def publish_run(self, run):
        """Post `run`, and return its reconciled review."""
        repository = Repository.from_checkout(self.clone)
        with closing(Journal(repository.state_dir)) as journal:
            return Review.model_validate(publish_review(repository, journal, run, print).result)

    def post_findings(self, *findings, **options):
        """Post a new run that reported `findings`, and return its reconciled review."""
        return self.publish_run(self.create_run(*findings, **options))
