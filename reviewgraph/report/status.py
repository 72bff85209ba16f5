"""The report sections that all kinds of run share: status, next command and footer."""

from reviewgraph.engine.records import Run
from reviewgraph.report import blocks as b
from reviewgraph.report.model import Report, has_proved_finding
from reviewgraph.report.units import format_duration, format_usage

NO_MODEL_NOTICE = "No model took part."
_NO_MODEL_HINT = (
    "Only analyzers, codemods and checks ran. Set `OPENAI_API_KEY` or `OPENAI_BASE_URL` to use one."
)
_STATUS_MESSAGES = frozendict(
    {
        "running": "This run is still running, so its report is incomplete.",
        "incomplete": "This run is incomplete.",
        "interrupted": "This run was interrupted, so it is incomplete.",
        "failed": "This run failed, so it is incomplete.",
        "waiting": "This run is waiting for approval.",
    }
)
MAX_REASONS = 8


def build_no_model_notice(report: Report) -> list[b.Block]:
    """Return a notice if the run uses no model."""
    if report.run.settings.has_model:
        return []
    if report.dry_run:
        return [b.Notice(b.Strong("No model would take part."))]
    return [b.Notice([b.Strong(NO_MODEL_NOTICE), " ", _NO_MODEL_HINT])]


def build_status_blocks(report: Report) -> list[b.Block]:
    """Return blocks with an unfinished run's failures and next command, or [] if it is complete."""
    run = report.run
    if run.status == "complete":
        return []
    reasons = list_failures(run)
    if len(reasons) > MAX_REASONS and not report.full:
        reasons[MAX_REASONS:] = [f"And {len(reasons) - MAX_REASONS} more."]
    command = get_next_command(report)
    message: list[b.InlineText] = [
        b.Strong(_STATUS_MESSAGES[run.status]),
        f" To continue: `{command}`" if command else "",
    ]
    if run.status == "waiting":
        message.append(f", or `reviewgraph reject {run.id} --reason TEXT`")
    blocks: list[b.Block] = [
        b.Notice(message, "warn" if run.status == "waiting" else "bad", reasons)
    ]
    for question, decision in report.questions:
        if decision is None:
            blocks.append(b.Listing(question.text))
    if run.result is None:
        proved_notes = [step.note for step in report.steps if has_proved_finding(step)]
        blocks += b.build_section("Proved so far", b.build_bullets(proved_notes))
    return blocks


def list_failures(run: Run) -> list[str]:
    """Return the run's error and the failures in its result, without duplicates."""
    result_failures = run.result.get("failures") if isinstance(run.result, dict) else None
    reasons = [run.error, *(map(str, result_failures) if isinstance(result_failures, list) else ())]
    return list(dict.fromkeys(filter(None, reasons)))


def get_next_command(report: Report) -> str:
    """Return the command that continues an unfinished run, or an empty string."""
    run = report.run
    if run.status in ("complete", "running"):
        return ""
    if run.status == "waiting":
        return f"reviewgraph approve {run.id}"
    exceeded_limits = {step.exceeded_limit for step in report.steps if step.status == "failed"}
    command = f"reviewgraph resume {run.id}"
    if "max_cost" in exceeded_limits:
        command += f" --max-cost {max(run.settings.max_cost * 2, 1):g}"
    if "max_tokens" in exceeded_limits:
        command += f" --max-tokens {max(run.settings.max_tokens * 2, 200_000)}"
    return command


def build_footer(report: Report) -> list[b.Block]:
    """Return the report's last line, with the run's id, duration, model and usage."""
    if report.dry_run:
        return [b.Paragraph("This was a dry run: nothing was spent or stored.", "faint")]
    run = report.run
    model = run.settings.model if run.settings.has_model else ""
    parts = [
        f"Run {run.id}",
        format_duration(report.active_seconds),
        model,
        format_usage(report.usage),
    ]
    message = f"{', '.join(filter(None, parts))}. In full: `reviewgraph show {run.id}`"
    return [b.Paragraph(message, "faint")]
