"""Ask the user to approve the plan."""

from reviewgraph.engine.records import ApprovalRequest, Decision
from reviewgraph.engine.steps import wait_for_approval
from reviewgraph.migrate.plan import MigrationPlan
from reviewgraph.migrate.request import MigrationRequest, Module
from reviewgraph.migrate.result import Migration, ModuleLabel
from reviewgraph.text.formatting import format_list

MAX_LISTED_MODULES = 60
MAX_LISTED_DEPENDENCIES = 3


async def request_plan_approval(
    request: MigrationRequest, plan: MigrationPlan, preview: Migration
) -> Decision | None:
    """Wait for the user's decision, or return None if no approval is required. Pipeline code."""
    if not (request.approval and plan.scheduled_modules):
        return None
    question = ApprovalRequest(name=request.approval, text=_format_plan(request, plan, preview))
    return await wait_for_approval(question, preview)


def _format_plan(request: MigrationRequest, plan: MigrationPlan, preview: Migration) -> str:
    spec, modules = request.spec, plan.scheduled_modules
    lines = [spec.task, "", f"{len(modules)} of {len(preview.modules)} modules, in this order:"]
    lines += map(_format_module, modules[:MAX_LISTED_MODULES])
    if len(modules) > MAX_LISTED_MODULES:
        lines.append(f"  and {len(modules) - MAX_LISTED_MODULES} more")
    for reason, paths in preview.skipped_by_reason.items():
        lines.append(f"Skipped, {reason}: {format_list(paths)}")
    commands_by_title = {
        "Codemod": spec.codemods,
        "Agent": (spec.agent,),
        "Done when": (spec.done,),
        "Check": spec.checks,
        "Final check": (spec.final_check,),
    }
    for title, commands in commands_by_title.items():
        lines += [f"{title}: {command}" for command in commands if command]
    permissions = list(request.grants.variables)
    if request.grants.network:
        permissions.insert(0, "the network")
    if permissions:
        lines.append(f"The agent gets: {', '.join(permissions)}")
    if usage := preview.estimate:
        price = "the model's price is unknown" if usage.unpriced_calls else f"${usage.cost:.2f}"
        lines.append(f"Estimate: {usage.tokens:,} tokens, {price}")
    return "\n".join([*lines, *preview.notes])


def _format_module(module: Module) -> str:
    remarks = []
    if dependencies := list(module.needs[:MAX_LISTED_DEPENDENCIES]):
        if len(module.needs) > MAX_LISTED_DEPENDENCIES:
            dependencies.append("…")
        remarks.append(f"after {', '.join(dependencies)}")
    if module.is_cached:
        remarks.append(ModuleLabel.CACHED)
    return f"  {module.name}  ({'; '.join(remarks)})" if remarks else f"  {module.name}"
