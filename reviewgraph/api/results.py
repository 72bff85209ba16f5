"""The records that API functions return: one class for each kind of run."""

from collections.abc import Callable
from contextvars import Context, copy_context
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal, Self, TextIO

from reviewgraph.api.rendering import ReportFormat, render_document, render_report
from reviewgraph.api.session import Session, open_session
from reviewgraph.engine.records import ApprovalRequest, Run, RunKind, RunStatus, Step
from reviewgraph.errors import ReviewgraphError, UsageError
from reviewgraph.records import Usage
from reviewgraph.report import status as report_status
from reviewgraph.report.kinds import get_run_view
from reviewgraph.report.model import Report
from reviewgraph.report.views import audit
from reviewgraph.settings import Settings
lazy from reviewgraph.flow.drawing import FlowPlan
lazy from reviewgraph.flow.result import FlowResult
lazy from reviewgraph.migrate.result import Migration, ModuleResult
lazy from reviewgraph.report.views.plan import ReviewPreview
lazy from reviewgraph.review.records import Finding, Review

EXIT_CODES = frozendict(failed=2, incomplete=3, running=3, waiting=4, interrupted=130)


@dataclass(frozen=True, kw_only=True)
class RunResult:
    """A snapshot of a run. It holds no open resource."""

    id: str
    """Empty for a dry run."""
    kind: RunKind
    title: str
    status: RunStatus | Literal["planned"]
    error: str
    """The error that ended the run, or that followed it, such as a failed push. Usually empty."""
    usage: Usage
    next_command: str
    """The command line that continues an unfinished run, or an empty string."""
    question: ApprovalRequest | None
    """The first question that has no decision."""
    pull_request_url: str | None = None
    """The pull request that this call opened for a migration's branch."""
    steps: tuple[Step, ...] = field(repr=False)
    settings: Settings = field(repr=False)
    _run: Run = field(repr=False)
    _root: Path = field(repr=False)
    _context: Context = field(repr=False, compare=False)
    """Contains the masking scope of the call, with the secrets that the run detected."""

    @classmethod
    def from_run(cls, session: Session, run: Run) -> Self:
        """Build the snapshot of `run`, which is a dry run if it has no id."""
        report = _build_report(session, run)
        questions = (question for question, decision in report.questions if decision is None)
        return cls(
            id=run.id,
            kind=run.kind,
            title=run.title,
            status="planned" if report.dry_run else report.run.status,
            error=run.error,
            usage=report.usage,
            next_command=report_status.get_next_command(report),
            question=next(questions, None),
            steps=tuple(report.steps),
            settings=run.settings,
            _run=report.run,
            _root=session.repository.root,
            _context=copy_context(),
        )

    @property
    def failures(self) -> tuple[str, ...]:
        """The reasons why the run is incomplete."""
        return tuple(report_status.list_failures(self._run))

    @property
    def exit_code(self) -> int:
        """The CLI's exit code for this result. It is 1 if, for example, `fail_on` is reached."""
        if self.status == "planned":
            return 0
        if self.status != "complete":
            return EXIT_CODES[self.status]
        if self.error:
            return ReviewgraphError.exit_code
        return int(get_run_view(self._run).is_failure(self._run))

    @property
    def status_message(self) -> str:
        """The error and the command that continues the run. Empty if there is neither."""
        lines = [f"Error: {self.error}"] if self.error else []
        if self.next_command:
            lines.append(f"Run {self.id} is {self.status}. To continue: {self.next_command}")
        return "\n".join(lines)

    def render_report(
        self,
        format: ReportFormat = "terminal",
        *,
        full: bool = False,
        terminal: TextIO | None = None,
    ) -> str:
        """Return the run's report in `format`, with secrets masked.

        `full` adds patches and the audit trail, which HTML always has. Given a `terminal`, the
        terminal format uses its width and colors. The run's repository must still exist.
        """
        is_dry_run = self.status == "planned"
        if is_dry_run and format == "sarif":
            raise UsageError("A dry run has no SARIF form. Choose another `format`.")
        is_full = (full or format == "html") and not is_dry_run
        return self._call_renderer(lambda report: render_report(report, format, terminal), is_full)

    def render_steps(
        self, format: ReportFormat = "terminal", *, terminal: TextIO | None = None
    ) -> str:
        """Return the numbered list of the run's steps in `format`."""
        return self._call_renderer(
            lambda report: render_document(*audit.build_step_list(report), format, terminal)
        )

    def render_transcript(
        self, step: int | str, format: ReportFormat = "terminal", *, terminal: TextIO | None = None
    ) -> str:
        """Return the transcript of `step`, which is a step's number or a part of its name."""
        return self._call_renderer(
            lambda report: render_document(
                *audit.build_transcript(report, str(step)), format, terminal
            )
        )

    def _call_renderer(self, renderer: Callable[[Report], str], is_full: bool = True) -> str:
        """Reopen the run's report in the original masking scope, and pass it to `renderer`."""

        def render_in_session() -> str:
            with open_session(self._root) as session:
                return renderer(_build_report(session, self._run, is_full))

        return self._context.copy().run(render_in_session)


@dataclass(frozen=True, kw_only=True)
class ReviewRun(RunResult):
    """The review of a change or a pull request."""

    @cached_property
    def result(self) -> Review | None:
        """None if the run stopped before it had a result. A `ReviewPreview` for a dry run."""
        if self._run.result is None:
            return None
        result_class = ReviewPreview if self.status == "planned" else Review
        return result_class.model_validate(self._run.result)

    @property
    def findings(self) -> tuple[Finding, ...]:
        """The verified findings, in rank order. Check `status` before you trust an empty tuple."""
        return self.result.findings if self.result else ()


@dataclass(frozen=True, kw_only=True)
class MigrationRun(RunResult):
    """A migration or a fix."""

    @cached_property
    def result(self) -> Migration | None:
        """None if the run stopped before it had a plan."""
        return None if self._run.result is None else Migration.model_validate(self._run.result)

    @property
    def modules(self) -> tuple[ModuleResult, ...]:
        """The outcome of each module, in commit order."""
        return self.result.modules if self.result else ()

    @property
    def branch(self) -> str | None:
        """The name of the branch that the run created, if it created one."""
        return self.result.branch if self.result else None


@dataclass(frozen=True, kw_only=True)
class FlowRun(RunResult):
    """A run of a flow file."""

    @cached_property
    def result(self) -> FlowResult | FlowPlan | None:
        """None if the run stopped before it had a result. A `FlowPlan` for a dry run."""
        if self._run.result is None:
            return None
        result_class = FlowPlan if self.status == "planned" else FlowResult
        return result_class.model_validate(self._run.result)

    @property
    def branch(self) -> str | None:
        """The name of the branch that the run created, if it created one."""
        return self.result.branch if isinstance(self.result, FlowResult) else None


type AnyRun = ReviewRun | MigrationRun | FlowRun


def build_result(session: Session, run: Run) -> AnyRun:
    """Return the snapshot of `run` as the class for its kind."""
    match run.kind:
        case "review":
            return ReviewRun.from_run(session, run)
        case "migrate":
            return MigrationRun.from_run(session, run)
        case "flow":
            return FlowRun.from_run(session, run)


def _build_report(session: Session, run: Run, is_full: bool = False) -> Report:
    return Report(run, session.journal if run.id else None, session.repository, full=is_full)
