"""Review real changes that contain known bugs, and score the findings."""

import asyncio
import os
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import click

from bench import cache
from bench.baseline import EvaluationReport, request_baseline_review
from bench.cases import Case, load_cases, select_cases
from bench.matching import FindingMatcher
from bench.probe_model import create_probe_script
from bench.process import find_reviewgraph_executable
from bench.scores import REVIEWER_TITLES, Score, format_details, format_summary
from reviewgraph.engine.journal import Journal
from reviewgraph.errors import ReviewgraphError
from reviewgraph.git.repository import Repository
from reviewgraph.review.context import ChangeContext
from reviewgraph.review.records import Change
from reviewgraph.settings import DEFAULT_MODEL, Settings
from reviewgraph.workspace.workspace import Workspace
from tests.model_server import ModelServer


@dataclass(frozen=True)
class Evaluator:
    """Reviews and scores cases. A report is saved as `work_directory/CASE/REVIEWER.json`."""

    work_directory: Path
    model: str = DEFAULT_MODEL
    verifier_model: str | None = None
    baseline_model: str | None = None
    request_timeout: float = 600
    max_cost: float | None = None
    max_tokens: int | None = None
    is_scripted: bool = False

    def load_report(self, case: Case, reviewer: str) -> EvaluationReport | None:
        path = self.work_directory / case.id / f"{reviewer}.json"
        return EvaluationReport.model_validate_json(path.read_bytes()) if path.exists() else None

    def ensure_report(self, case: Case, reviewer: str) -> bool:
        """Run `reviewer` on `case` unless a complete report is saved.

        Return whether the saved report is complete. An error is printed instead of raised, so that
        the other cases continue.
        """
        previous_report = self.load_report(case, reviewer)
        if previous_report and previous_report.status == "complete":
            return True
        case_directory = self.work_directory / case.id
        try:
            repo = cache.ensure_directory(case_directory / "repository", case.create_repository)
            if reviewer == "review":
                report_json = self._run_review(case, repo)
            else:
                report_json = self._run_baseline(repo)
        except click.ClickException as error:
            click.echo(f"{case.id}: {error.message}", err=True)
            return False
        temp_file = case_directory / f"{reviewer}.tmp"
        temp_file.write_text(report_json, encoding="utf-8")
        temp_file.replace(temp_file.with_suffix(".json"))
        status = EvaluationReport.model_validate_json(report_json).status
        click.echo(f"{case.id}: {reviewer} {status}", err=True)
        return status == "complete"

    def _run_baseline(self, repo: Path) -> str:
        model = self.baseline_model or self.model
        report = request_baseline_review(_load_change(repo), model, self.request_timeout)
        return report.model_dump_json(indent=2)

    def _run_review(self, case: Case, repo: Path) -> str:
        if not self.is_scripted:
            return self._run_reviewgraph(case, repo, {})
        with ModelServer(create_probe_script(case)) as model:
            model_env = model.env | {"REVIEWGRAPH_BASE_URL": model.url}
            return self._run_reviewgraph(case, repo, model_env)

    def _run_reviewgraph(self, case: Case, repo: Path, model_env: Mapping[str, str]) -> str:
        """Review `repo`, or resume its last run if that used `model`. Return the JSON report."""
        state_directory = repo / ".git/reviewgraph"
        env = {**os.environ, **cache.get_activation_env(case.ensure_virtualenv()), **model_env}
        # The sandbox prevents the model from reading the corpus and the fixed releases.
        env |= {"REVIEWGRAPH_SANDBOX": "true", "REVIEWGRAPH_READABLE": ",", "PYTHONPATH": ""}
        env["REVIEWGRAPH_STATE_DIR"] = str(state_directory)
        env["REVIEWGRAPH_REQUEST_TIMEOUT"] = str(self.request_timeout)
        arguments = ["review", "main", "--model", self.model]
        arguments += ["--verifier-model", self.verifier_model or self.model]
        with closing(Journal(state_directory)) as journal:
            if any(run.settings.model == self.model for run in journal.list_runs()[:1]):
                arguments = ["resume"]
        budget = {"--max-cost": self.max_cost, "--max-tokens": self.max_tokens}
        arguments += [f"{option}={value}" for option, value in budget.items() if value is not None]
        command = [find_reviewgraph_executable(), *arguments, "--format=json"]
        log_path = repo.with_name("review.log")
        with log_path.open("a") as log_file:
            result = subprocess.run(
                command, cwd=repo, env=env, stdout=subprocess.PIPE, stderr=log_file, text=True
            )
        if result.returncode not in (0, 1, 3) or not result.stdout:
            raise click.ClickException(
                f"reviewgraph exited with code {result.returncode}. See {log_path}."
            )
        return result.stdout

    async def score_case(self, case: Case) -> list[Score]:
        """Return a score for every saved report of `case`."""
        reports = {
            reviewer: report
            for reviewer in REVIEWER_TITLES
            if (report := self.load_report(case, reviewer))
        }
        if case.is_control or not reports:
            return [Score(case, reviewer, report, {}) for reviewer, report in reports.items()]
        # Scoring uses a separate repository, so the fixed release never enters the reviewed one.
        with (
            tempfile.TemporaryDirectory() as directory,
            patch.dict(os.environ, cache.get_activation_env(case.ensure_virtualenv())),
        ):
            case.create_repository(Path(directory))
            context = _load_change(Path(directory))
            repository, head = context.repository, context.change.head
            fixed_files = dict.fromkeys(repository.list_files(head)) | case.fetch_source("fixed")
            async with Workspace(repository, Settings()) as workspace:
                fixed_commit = repository.commit_files(head, fixed_files)
                matcher = FindingMatcher(case, context, workspace, fixed_commit)
                await matcher.validate_probe()
                return [
                    Score(case, reviewer, report, await matcher.match_findings(report))
                    for reviewer, report in reports.items()
                ]


def _load_change(repo: Path) -> ChangeContext:
    repository = Repository.from_checkout(repo)
    base, head = repository.resolve_commit("main"), repository.resolve_commit("change")
    return ChangeContext(repository, Change(base=base, head=head, title="main...change"))


def score_cases(evaluator: Evaluator, cases: Sequence[Case]) -> list[Score]:
    """Score the saved reports of `cases`. Raise `ClickException` if there are none."""
    try:
        scores = [score for case in cases for score in asyncio.run(evaluator.score_case(case))]
    except ReviewgraphError as error:
        raise click.ClickException(str(error)) from None
    if not scores:
        raise click.ClickException(f"{evaluator.work_directory} contains no reports.")
    return scores


@click.command()
@click.argument("names", metavar="[CASE|regressions|controls|large]...", nargs=-1)
@click.option("--model", default=DEFAULT_MODEL, show_default=True)
@click.option("--verifier-model", help="Default: --model.")
@click.option("--baseline-model", help="Model of the diff-only call, or `none`. Default: --model.")
@click.option(
    "--at-once", "concurrency", type=click.IntRange(1), default=2, help="Concurrent reviews."
)
@click.option("--request-timeout", type=click.FloatRange(1), default=600, metavar="SECONDS")
@click.option("--max-cost", type=click.FloatRange(0), metavar="USD", help="Budget per review.")
@click.option("--max-tokens", type=click.IntRange(0), help="Budget per review.")
@click.option(
    "--work",
    "work_directory",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    help="Directory for the repositories and reports. Rerunning the command resumes from it.",
)
@click.option("--score-only", is_flag=True, help="Score the saved reports and call no model.")
@click.option(
    "--probes", "is_scripted", is_flag=True, help="Use a scripted model that submits the probes."
)
def main(
    names: tuple[str, ...],
    concurrency: int,
    work_directory: Path | None,
    score_only: bool,
    **options,
) -> None:
    """Review the given cases (default: regressions and controls), and score all saved reports.

    The OPENAI_* environment variables configure the model endpoint.
    """
    is_scripted = options["is_scripted"]
    cases = select_cases(names or ("regressions", "controls"))
    if is_scripted:
        cases = [case for case in cases if not case.is_control]
        options["model"] = "scripted"
    elif not (score_only or os.environ.get("OPENAI_API_KEY")):
        raise click.UsageError("Set OPENAI_API_KEY (to any value if the server needs no key).")
    if score_only:
        reviewers = []
    elif is_scripted or options["baseline_model"] == "none":
        reviewers = ["review"]
    else:
        reviewers = list(REVIEWER_TITLES)
    with tempfile.TemporaryDirectory() as temp_directory:
        if work_directory is None:
            model_name = options["model"].replace("/", "-")
            cache_directory = cache.get_cache_directory() / "evaluations" / model_name
            work_directory = Path(temp_directory) if is_scripted else cache_directory
        if work_directory.is_relative_to(Path(__file__).parents[1]):
            raise click.UsageError(
                f"--work={work_directory} is inside the checkout. Choose a directory outside it, "
                "because it will contain third-party code."
            )
        evaluator = Evaluator(work_directory, **options)
        click.echo(f"Work directory: {work_directory}", err=True)
        jobs = [(case, reviewer) for case in cases for reviewer in reviewers]
        with ThreadPoolExecutor(concurrency) as executor:
            completion_flags = list(executor.map(lambda job: evaluator.ensure_report(*job), jobs))
        scores = score_cases(evaluator, load_cases())
        click.echo("\n".join([format_summary(scores), *format_details(scores)]))
    if not all(completion_flags):
        raise click.ClickException("Some cases are incomplete. Rerun the command to resume them.")
    if is_scripted and not all(score.known_bug_findings for score in scores):
        raise click.ClickException("reviewgraph did not accept every probe as a repro.")


if __name__ == "__main__":
    main()
