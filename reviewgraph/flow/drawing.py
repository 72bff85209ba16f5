"""Draw a flow as text for `--dry-run`: one row per step, and a vertical line per dependency."""

from collections.abc import Iterator

from reviewgraph.flow.expressions import strip_braces
from reviewgraph.flow.graph import StepGraph
from reviewgraph.flow.spec import Flow, FlowStep
from reviewgraph.records import PipelineResult

MAX_DETAIL_CHARS = 60
# Each digit of a key is 1 if a line leaves the cell in that direction: up, down, left, right.
_JUNCTION_CHARACTERS = frozendict(
    {"1101": "├", "1110": "┤", "1111": "┼", "1001": "╰", "1010": "╯"}
    | {"1011": "┴", "0101": "╭", "0110": "╮", "0111": "┬"}
)


class FlowPlan(PipelineResult):
    """The result of a flow's dry run."""

    description: str
    drawing: str
    flow: Flow


def build_flow_plan(flow: Flow) -> FlowPlan:
    """Return the dry-run plan of `flow`, with a drawing of its graph."""
    rows = list(_draw_rows(StepGraph(flow), flow))
    graph_width = max(len(cells) for cells, _ in rows)
    name_width = max(map(len, flow.steps))
    lines = (
        f"{cells:{graph_width}} {name:{name_width}}  {_format_step_details(flow.steps[name])}"
        if name
        else cells.rstrip()
        for cells, name in rows
    )
    return FlowPlan(description=flow.description, drawing="\n".join(lines), flow=flow)


def _draw_rows(graph: StepGraph, flow: Flow) -> Iterator[tuple[str, str]]:
    """Yield the graph cells and the step name of every row. A connecting row has no name."""
    # A dependency that another dependency implies is not drawn.
    direct_needs = {
        name: set(step.needs).difference(*map(graph.list_ancestors, step.needs))
        for name, step in flow.steps.items()
    }
    lanes: list[str] = []  # Per column, the step that its line leads to, or "" if it is unused.
    for name in graph.order:
        incoming = [index for index, target in enumerate(lanes) if target == name]
        column = incoming[0] if incoming else _allocate_lane(lanes)
        above = list(lanes)
        lanes = ["" if index in incoming[1:] else target for index, target in enumerate(lanes)]
        if len(incoming) > 1:
            yield _draw_junction(above, lanes, incoming), ""
        cells = (
            "●" if index == column else "│" if target else " " for index, target in enumerate(lanes)
        )
        yield "".join(f"{cell} " for cell in cells), name
        dependents = [other for other in graph.order if name in direct_needs[other]]
        lanes[column] = dependents[0] if dependents else ""
        above, outgoing = list(lanes), [column]
        for dependent in dependents[1:]:
            outgoing.append(_allocate_lane(lanes))
            lanes[outgoing[-1]] = dependent
        if len(outgoing) > 1:
            yield _draw_junction(above, lanes, outgoing), ""
        elif name != graph.order[-1] and not dependents:
            yield "".join("│ " if target else "  " for target in lanes), ""


def _allocate_lane(lanes: list[str]) -> int:
    """Return the index of the first unused lane, appending one to `lanes` if there is none."""
    if "" not in lanes:
        lanes.append("")
    return lanes.index("")


def _draw_junction(above: list[str], below: list[str], columns: list[int]) -> str:
    """Return the row that connects `columns`, given the lanes `above` and `below` the row."""
    first, last, row = min(columns), max(columns), ""
    for index, target in enumerate(below):
        if index in columns:
            directions = (index < len(above) and above[index], target, index > first, index < last)
            row += _JUNCTION_CHARACTERS["".join("1" if line else "0" for line in directions)]
        else:
            row += "│" if target else "─" if first < index < last else " "
        row += "─" if first <= index < last else " "
    return row


def _format_step_details(step: FlowStep) -> str:
    subject = step.agent or step.command or step.approval or (step.migrate and step.migrate.task)
    if step.gate:
        subject = f"{len(step.gate.checklist)} to check"
        if step.gate.reviewers > 1:
            subject += ", twice"
    details = [f"{step.kind}: {subject}" if subject else step.kind]
    if isinstance(step.for_each, str):
        details.append(f"for each of {strip_braces(step.for_each)}")
    elif isinstance(step.for_each, list):
        details.append(f"for each of {len(step.for_each)}")
    if step.when:
        details.append(f"when {strip_braces(step.when)}")
    if step.retries:
        details.append(f"retries: {step.retries}")
    if step.loop:
        details.append(f"↺ {', '.join(step.loop.to)} (rounds: {step.loop.rounds})")
    if step.allow_failure:
        details.append("may fail")
    return "; ".join(map(_truncate_detail, details))


def _truncate_detail(detail: str) -> str:
    line = " ".join(detail.split())
    return line[: MAX_DETAIL_CHARS - 1] + "…" if len(line) > MAX_DETAIL_CHARS else line
