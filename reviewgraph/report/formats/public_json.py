"""The public JSON of `--format json`.

A stored field is published only if it is listed here, under its stored name. To publish a new
field, add it to its list and to the documentation.
"""

from collections.abc import Mapping
from typing import Any

from reviewgraph.engine.records import Step, TranscriptMessage
from reviewgraph.records import Record
from reviewgraph.report import status
from reviewgraph.report.model import Report
from reviewgraph.review.lens import Lens

SCHEMA_VERSION = 1

type PublicFields = Mapping[str, PublicFields | None]
"""The public keys of an object, with the public keys of their values. None allows any value."""
_ANY_KEY = "*"


def _define_fields(names: str = "", /, **nested: PublicFields) -> PublicFields:
    """Combine the space-separated `names` of plain fields with the `nested` objects' fields."""
    return frozendict(dict.fromkeys(names.split()), **nested)


_USAGE = _define_fields(
    "calls reused_calls unpriced_calls input_tokens cached_tokens output_tokens cost"
)

_EDIT = _define_fields("path old new")
_NEW_FILE = _define_fields("path content")
_FINDING = _define_fields(
    "fingerprint lenses path start_line end_line side severity title claim quote also",
    evidence=_define_fields(
        "level kind reason tests",
        quotes=_define_fields("path quote"),
        repro=_define_fields("command expect", files=_NEW_FILE),
        trials=_define_fields("on passed output"),
        mutant=_EDIT,
        workload=_define_fields("command sizes", files=_NEW_FILE),
        measurements=_define_fields("size base head unit stopped"),
    ),
    fix=_define_fields(
        "tested patch note", edits=_EDIT, suggestion=_define_fields("start_line end_line text")
    ),
)
REVIEW_FIELDS = _define_fields(
    "status model notes failures",
    change=_define_fields("base head title intent notes unrun_suites"),
    findings=_FINDING,
    unverified=_FINDING,
    dropped=_FINDING,
    files=_define_fields("path status reason"),
    tests=_define_fields(
        "status command ran passed failed skipped could_not_run has_test_results reason output "
        "base_output",
        unchecked=_define_fields("test cause error"),
    ),
)
REVIEW_PLAN_FIELDS = _define_fields(
    "analyzers", shards=_define_fields("paths tokens lenses"), estimate=_USAGE
)
"""A dry run has these in addition to `REVIEW_FIELDS`."""

_CHECK_FAILURE = _define_fields("cause detail command tests")
MIGRATION_FIELDS = _define_fields(
    "status task model base head branch tool_digest notes failures next_step",
    modules=_define_fields(
        "name paths status rounds reason started needs labels base head", failure=_CHECK_FAILURE
    ),
    skipped=_define_fields("path reason"),
    causes=_define_fields("cause modules"),
    failure=_CHECK_FAILURE,
    estimate=_USAGE,
    review=REVIEW_FIELDS,
)
"""A dry run has the same fields."""

FLOW_FIELDS = _define_fields(
    "base head branch inputs needs_person notes failures",
    steps=_define_fields(
        "name kind needs round allow_failure status result reason faults commit items notes",
        reviews=REVIEW_FIELDS,
        migrations=MIGRATION_FIELDS,
    ),
    loops=_define_fields(
        "steps rounds kept gave_up", setbacks=_define_fields("round step reason tried")
    ),
    changes=_define_fields("name base head"),
)
_FLOW_STEP_SPEC = _define_fields(
    "instructions notes agent command approval needs when for_each schema writes timeout retries "
    "allow_failure",
    gate=_define_fields("instructions notes checklist reviewers agent base"),
    review=_define_fields("base lenses fail_on"),
    migrate=_define_fields(
        "task instructions notes examples codemods agent done checks checklist reviewers rounds "
        "may_remove paths exclude contains by needs shared hints final_check pilot branch review"
    ),
    loop=_define_fields("to rounds"),
)
FLOW_PLAN_FIELDS = _define_fields(
    "description drawing",
    flow=_define_fields(
        "instructions notes name description may_remove",
        inputs={_ANY_KEY: _define_fields("description default type")},
        steps={_ANY_KEY: _FLOW_STEP_SPEC},
    ),
)

_QUESTION = _define_fields("name text")
_DECISION = _define_fields("approved reason")
_STEP = _define_fields("key name status started ended note", usage=_USAGE)
_MESSAGE = _define_fields("role text")
_LENS = _define_fields(
    "name description tools model body paths idle_on enabled source",
    limits=_define_fields("turns seconds tokens"),
    analyzers=_define_fields("name command"),
)


def serialize_report(report: Report) -> dict[str, object]:
    """Return the JSON report: the fields that all runs have, then those of the run's result."""
    run = report.run
    run_status = "planned" if report.dry_run else run.status
    return {
        **({} if run.settings.has_model else {"notice": status.NO_MODEL_NOTICE}),
        "schema_version": SCHEMA_VERSION,
        "run_id": run.id or None,
        "kind": run.kind,
        "title": run.title,
        "status": run_status,
        "run_status": run_status,
        "error": run.error or None,
        "next_command": status.get_next_command(report) or None,
        "model": run.settings.model if run.settings.has_model else None,
        "usage": _select_fields(report.usage, _USAGE),
        "questions": [
            _select_fields(question, _QUESTION) | {"decision": _select_fields(decision, _DECISION)}
            for question, decision in report.questions
        ],
        **_serialize_result(report),
    }


def serialize_run_summary(report: Report, summary: str) -> dict[str, object]:
    """Return one entry of `reviewgraph runs`."""
    run = report.run
    return {
        "run_id": run.id,
        "kind": run.kind,
        "title": run.title,
        "created": run.created,
        "status": run.status,
        "summary": summary,
        "usage": _select_fields(report.usage, _USAGE),
    }


def serialize_step(number: int, step: Step) -> dict[str, object]:
    """Return one entry of `reviewgraph show --steps`."""
    return {
        "number": number,
        **_select_fields(step, _STEP),
        "name": str(step.name),
        "stage": step.name.stage,
        "subject": step.name.subject,
        "round": step.name.round,
    }


def serialize_transcript(
    number: int, step: Step, messages: list[TranscriptMessage]
) -> dict[str, object]:
    """Return the output of `reviewgraph show --step`."""
    return serialize_step(number, step) | {"transcript": _select_fields(messages, _MESSAGE)}


def serialize_lens(lens: Lens) -> object:
    """Return one entry of `reviewgraph lenses`."""
    return _select_fields(lens, _LENS)


def _serialize_result(report: Report) -> dict[str, object]:
    """Return the public fields of the run's result, with defaults for a run that has none yet."""
    run = report.run
    stored_result = run.result if isinstance(run.result, dict) else {}
    overrides: dict[str, object] = {"failures": status.list_failures(run)}
    defaults: dict[str, object]
    match run.kind:
        case "review":
            defaults = {
                name: [] for name in ("findings", "unverified", "dropped", "files", "notes")
            }
            defaults["tests"] = None
            fields = {**REVIEW_FIELDS, **REVIEW_PLAN_FIELDS}
            is_complete = run.status == "complete" and not report.dry_run
            overrides["status"] = "complete" if is_complete else "incomplete"
        case "migrate":
            defaults = {"branch": None, "modules": []}
            fields = {**MIGRATION_FIELDS}
        case "flow":
            defaults = {"branch": None, "steps": [], "needs_person": []}
            fields = {**FLOW_FIELDS, **FLOW_PLAN_FIELDS}
    fields.pop("status", None)  # The top-level `status` describes the run, not its stored result.
    return {**defaults, **_select_fields(stored_result, fields), **overrides}


def _select_fields(value: object, fields: PublicFields | None) -> Any:
    """Return `value` as JSON data with only the public `fields`, in their stored order.

    For a list, `fields` applies to every item.
    """
    if isinstance(value, Record):
        value = value.model_dump(mode="json")
    if fields is None:
        return value
    if isinstance(value, list):
        return [_select_fields(item, fields) for item in value]
    if isinstance(value, dict):
        return {
            key: _select_fields(item, fields.get(key, fields.get(_ANY_KEY)))
            for key, item in value.items()
            if key in fields or _ANY_KEY in fields
        }
    return value
