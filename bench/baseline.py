"""The evaluation's baseline: a single model call that receives only the diff."""

from pathlib import Path

import click
from openai import OpenAI, OpenAIError
from pydantic import ValidationError

from reviewgraph.records import Edit, Record, Severity, Usage
from reviewgraph.review.anchor import QuoteAnchor, locate_quote
from reviewgraph.review.context import ChangeContext
from reviewgraph.review.records import Evidence, Finding, Fix

PROMPT_FILE = Path(__file__).with_suffix(".md")


class BaselineFinding(Record):
    """A finding in the JSON format that `PROMPT_FILE` requests."""

    path: str
    quote: str
    title: str
    claim: str = ""
    severity: Severity = "medium"
    fix: tuple[Edit, ...] | None = None


class BaselineAnswer(Record):
    findings: tuple[BaselineFinding, ...]


class EvaluationReport(Record):
    """The fields of a review's JSON report that scoring reads. The baseline has the same schema."""

    status: str = "complete"
    model: str | None
    usage: Usage
    findings: tuple[Finding, ...] = ()
    unverified: tuple[Finding, ...] = ()
    dropped: tuple[Finding, ...] = ()

    @property
    def all_findings(self) -> tuple[Finding, ...]:
        return (*self.findings, *self.unverified, *self.dropped)


def request_baseline_review(context: ChangeContext, model: str, timeout: float) -> EvaluationReport:
    """Send the diff of `context` to `model`, and return its findings as unverified."""
    patch = context.repository.format_patch(context.change.base, context.change.head)
    try:
        with OpenAI(timeout=timeout) as client:
            reply = client.chat.completions.create(
                model=model,
                messages=[
                    {"role": "system", "content": PROMPT_FILE.read_text(encoding="utf-8")},
                    {"role": "user", "content": patch},
                ],
            )
        text = reply.choices[0].message.content or ""
        answer = BaselineAnswer.model_validate_json(text[text.find("{") : text.rfind("}") + 1])
    except (OpenAIError, ValidationError) as error:
        raise click.ClickException(f"The diff-only call failed: {error}") from None
    usage = Usage(
        calls=1,
        input_tokens=reply.usage.prompt_tokens if reply.usage else 0,
        output_tokens=reply.usage.completion_tokens if reply.usage else 0,
    )
    findings = tuple(_convert_finding(context, finding) for finding in answer.findings)
    return EvaluationReport(model=model, usage=usage, unverified=findings)


def _convert_finding(context: ChangeContext, finding: BaselineFinding) -> Finding:
    """Return a `Finding` at the lines that `finding` quotes, or at line 1 if no line matches."""
    path = context.resolve_path(finding.path) or finding.path
    anchor = locate_quote(
        finding.quote, context.get_source(path, "head"), context.get_source(path, "base")
    )
    side, start_line, end_line = anchor or QuoteAnchor("head", 1, 1)
    return Finding(
        lenses=(),
        path=path,
        start_line=start_line,
        end_line=end_line,
        side=side,
        severity=finding.severity,
        title=finding.title,
        claim=finding.claim,
        quote=finding.quote,
        evidence=Evidence(level="unverified"),
        fix=Fix(tested=False, edits=finding.fix, patch="") if finding.fix else None,
    )
