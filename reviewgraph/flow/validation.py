"""Check the semantics of a parsed flow before it runs: names, keys, cycles and references."""

import re
from collections.abc import Iterator
from graphlib import CycleError

from reviewgraph.flow.graph import StepGraph
from reviewgraph.flow.references import MIGRATION_TEMPLATE_KEYS, find_reference_errors, suggest_name
from reviewgraph.flow.result_schemas import find_schema_errors
from reviewgraph.flow.spec import MAX_ITEMS, STEP_KINDS, Flow, FlowStep, StepKind
from reviewgraph.migrate.spec import Spec
from reviewgraph.user_files import Location

type LocatedError = tuple[Location, str]
"""The path of a key in the flow file, and a message."""

_NAME_PATTERN = re.compile(r"[^\W\d][\w-]{0,59}")
_INVALID_NAME = "a name is up to 60 letters, digits, `_` and `-`, and starts with a letter"
_AUTOMATED_KINDS: tuple[StepKind, ...] = tuple(kind for kind in STEP_KINDS if kind != "approval")
_ALLOWED_KINDS_BY_FIELD: frozendict[str, tuple[StepKind, ...]] = frozendict(
    result_schema=("agent", "command"),
    writes=("agent", "command"),
    timeout=("command",),
    for_each=_AUTOMATED_KINDS,
    retries=_AUTOMATED_KINDS,
)


def validate_flow(flow: Flow) -> list[LocatedError]:
    """Return the errors in `flow`. The graph is checked only if all names and steps are valid."""
    errors: list[LocatedError] = [
        (("inputs", name), _INVALID_NAME)
        for name in flow.inputs
        if not _NAME_PATTERN.fullmatch(name)
    ]
    for name, step in flow.steps.items():
        errors += _prefix_locations(("steps", name), _validate_step(flow, name, step))
    if errors:
        return errors
    try:
        graph = StepGraph(flow)
    except CycleError as error:
        cycle = error.args[1][::-1]
        message = f"a cycle: {' needs '.join(cycle)}. To repeat steps, use `loop`."
        return [(("steps", cycle[0], "needs"), message)]
    return [*_validate_loop_targets(flow, graph), *find_reference_errors(flow, graph)]


def _prefix_locations(prefix: Location, errors: Iterator[LocatedError]) -> list[LocatedError]:
    return [((*prefix, *location), message) for location, message in errors]


def _validate_loop_targets(flow: Flow, graph: StepGraph) -> Iterator[LocatedError]:
    for name, step in flow.steps.items():
        location = ("steps", name, "loop", "to")
        for target in step.loop.to if step.loop else ():
            if target == name:
                yield location, "must name an earlier step. To repeat this step, use `retries`."
            elif target not in graph.list_ancestors(name):
                yield location, f"`{target}` does not come before this step. Add it to `needs`."


def _validate_step(flow: Flow, name: str, step: FlowStep) -> Iterator[LocatedError]:
    if not _NAME_PATTERN.fullmatch(name):
        yield (), _INVALID_NAME
    if len(step.declared_kinds) > 1:
        kinds = " and ".join(step.declared_kinds)
        yield (), f"a step has one kind, not {kinds}. Split it into two steps."
        return
    if not step.declared_kinds:
        yield (), f"needs a value for one of: {', '.join(STEP_KINDS)} (such as `review: true`)."
        return
    for field, allowed_kinds in _ALLOWED_KINDS_BY_FIELD.items():
        field_info = FlowStep.model_fields[field]
        if getattr(step, field) != field_info.default and step.kind not in allowed_kinds:
            message = f"only for these kinds of step: {', '.join(allowed_kinds)}."
            yield (field_info.alias or field,), message
    loop_targets = step.loop.to if step.loop else ()
    for location, targets in ((("needs",), step.needs), (("loop", "to"), loop_targets)):
        for target in targets:
            if target not in flow.steps:
                suggestion = suggest_name(target, flow.steps)
                yield location, f"there is no step called `{target}`. {suggestion}"
    if not isinstance(step.for_each, str | list | None):
        yield ("for_each",), "must be a list, or an expression that evaluates to a list."
    if isinstance(step.for_each, list) and len(step.for_each) > MAX_ITEMS:
        yield ("for_each",), f"{len(step.for_each):,} items are over the limit of {MAX_ITEMS}."
    if step.review and step.loop and not step.review.fail_on:
        yield ("loop",), "this review cannot fail. Set its `fail_on`."
    if step.result_schema is not None:
        yield from _prefix_locations(("schema",), find_schema_errors(step.result_schema))
    if step.migrate:
        yield from _prefix_locations(("migrate",), _validate_migration(step.migrate))


def _validate_migration(spec: Spec) -> Iterator[LocatedError]:
    if not spec.paths:
        yield (), "set `paths` to the files to migrate."
    if spec.branch:
        yield ("branch",), "a flow creates one branch. Name it with --branch."
    for key, value in spec:
        has_reference = re.search(r"\{\{\s*(inputs|steps|item)\b", str(value))
        if has_reference and key not in MIGRATION_TEMPLATE_KEYS:
            yield (key,), f"references are allowed only in: {', '.join(MIGRATION_TEMPLATE_KEYS)}."
