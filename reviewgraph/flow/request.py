"""Read and validate a flow file, and build its `FlowRequest`."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from pydantic import JsonValue

from reviewgraph.errors import UsageError
from reviewgraph.flow.expressions import ExpressionError, render_template
from reviewgraph.flow.graph import StepGraph
from reviewgraph.flow.result import FlowRequest
from reviewgraph.flow.spec import AgentSpec, Flow, FlowStep
from reviewgraph.flow.validation import LocatedError, validate_flow
from reviewgraph.git.repository import SNAPSHOT_MESSAGE, Repository
from reviewgraph.migrate.request import AgentGrants, build_request, validate_request
from reviewgraph.patches.branch import derive_branch_name
from reviewgraph.records import Commit
from reviewgraph.review.change import resolve_local_change
from reviewgraph.review.lens import load_lenses
from reviewgraph.review.request import read_custom_lenses
from reviewgraph.settings import Settings
from reviewgraph.text.masking import replace_invalid_utf8
from reviewgraph.user_files import find_yaml_line, read_markdown, read_text, read_yaml

AGENTS_DIRECTORY = ".reviewgraph/agents"
MAX_AGENT_NAME_CHARS = 200
MAX_REPORTED_ERRORS = 10


class FlowFile(NamedTuple):
    """A parsed flow file and the agent files that it refers to."""

    path: Path
    text: str
    flow: Flow
    agents: dict[str, AgentSpec]
    agent_paths: list[Path]

    def raise_errors(self, errors: Sequence[LocatedError]) -> None:
        """Raise a `UsageError` that lists `errors` with their line numbers, if there are any."""
        lines = [
            f"{self.path}:{find_yaml_line(self.text, location)}: "
            f"{'.'.join(map(str, location))}: {message}"
            for location, message in errors[:MAX_REPORTED_ERRORS]
        ]
        if lines:
            raise UsageError("\n".join(lines))


def read_flow(path: Path, root: Path) -> FlowFile:
    """Read and validate the flow at `path` and its agents. `root` is the repository's directory."""
    text = read_text(path)
    flow = read_yaml(Flow, text, str(path), name=replace_invalid_utf8(path.stem))
    file = FlowFile(path, text, flow, {}, [])
    errors = validate_flow(flow)
    for name, step in flow.steps.items():
        agent_name = step.gate.agent if step.gate else step.agent
        if not agent_name:
            continue
        location = ("steps", name, "gate", "agent") if step.gate else ("steps", name, "agent")
        candidates = _list_agent_paths(agent_name, path.parent, root)
        agent_path = None
        if len(agent_name) < MAX_AGENT_NAME_CHARS:
            agent_path = next(filter(Path.is_file, candidates), None)
        if agent_path is None:
            alternatives = " or ".join(map(str, candidates))
            errors.append((location, f"there is no such agent. Write {alternatives}."))
            continue
        agent = file.agents[agent_name] = _read_agent(agent_path)
        file.agent_paths.append(agent_path)
        if step.gate and agent.can_write:
            errors.append((location, "a gate's agent cannot have `edit` or `write`."))
        if step.agent and step.writes and not (agent.can_write or "run" in agent.tools):
            errors.append((("steps", name, "writes"), f"`{agent_name}` has no tool that writes."))
    file.raise_errors(errors)
    return file


def _list_agent_paths(agent_name: str, flow_directory: Path, root: Path) -> list[Path]:
    """Return the paths that can define the agent `agent_name`, in lookup order."""
    if agent_name.lower().endswith(".md"):
        return [flow_directory / agent_name]
    file_name = f"{agent_name}.md"
    return [flow_directory / "agents" / file_name, root / AGENTS_DIRECTORY / file_name]


def _read_agent(path: Path) -> AgentSpec:
    text = read_text(path)
    if not text.strip():
        raise UsageError(f"{path} is empty. Add the agent's tools or instructions.")
    return read_markdown(AgentSpec, text, str(path), name=path.stem)


def require_model(file: FlowFile, settings: Settings, is_model_requested: bool) -> None:
    """Raise `UsageError` if a step needs a model and `settings` has none.

    A review step with `fail_on` needs a model if `is_model_requested`, so that a missing API key
    cannot make the step pass.
    """
    if settings.has_model:
        return
    for name, step in file.flow.steps.items():
        if _needs_model(step, is_model_requested):
            message = "needs a model. Set OPENAI_API_KEY or OPENAI_BASE_URL."
            file.raise_errors([(("steps", name, step.kind), message)])


def _needs_model(step: FlowStep, is_model_requested: bool) -> bool:
    if step.review:
        return bool(step.review.fail_on) and is_model_requested
    if step.migrate:
        return not (step.migrate.codemods or step.migrate.agent)
    return bool(step.agent or step.gate)


def build_flow_request(
    file: FlowFile,
    repository: Repository,
    settings: Settings,
    inputs: dict[str, JsonValue],
    branch: str | None,
) -> FlowRequest:
    """Build the request that runs `file` on a snapshot of the working tree of `repository`."""
    if branch:
        repository.check_new_branch(branch)
    head = repository.resolve_commit("HEAD")
    base, notes = repository.create_snapshot_with_notes()
    # Uncommitted edits to the flow file and its agent files are excluded from the snapshot.
    definition_paths = {path.resolve() for path in (file.path, *file.agent_paths)}
    changed_paths = repository.list_changed_paths(head, base) if base != head else ()
    other_paths = [path for path in changed_paths if repository.root / path not in definition_paths]
    if len(other_paths) < len(changed_paths):
        base = repository.copy_paths(head, base, other_paths, SNAPSHOT_MESSAGE)
    _validate_migration_steps(file, repository, settings, base)
    return FlowRequest(
        flow=file.flow,
        agents=file.agents,
        inputs=inputs,
        base=base,
        snapshot_parent=head if base != head else None,
        diff_bases=_resolve_diff_bases(file, repository, inputs),
        branch=branch or derive_branch_name(file.flow.name),
        fail_on=settings.fail_on,
        notes=notes,
    )


def _validate_migration_steps(
    file: FlowFile, repository: Repository, settings: Settings, base: Commit
) -> None:
    for name, step in file.flow.steps.items():
        if step.migrate:
            # Examples are not checked, because an earlier step may create them.
            spec = step.migrate.model_copy(update={"examples": ()})
            try:
                validate_request(
                    build_request(repository, settings, spec, base, AgentGrants()), will_run=False
                )
            except UsageError as error:
                file.raise_errors([(("steps", name, "migrate"), str(error))])


def _resolve_diff_bases(
    file: FlowFile, repository: Repository, inputs: dict[str, JsonValue]
) -> dict[str, Commit]:
    """Return `FlowRequest.diff_bases`, and check that the lenses of every review exist.

    If no ancestor of a review step can write files, its diff is the user's local change.
    """
    steps, graph, diff_bases = file.flow.steps, StepGraph(file.flow), {}
    for name, step in steps.items():
        if not (spec := step.gate or step.review):
            continue
        follows_writer = any(
            ancestor.migrate or (ancestor.agent and file.agents[ancestor.agent].can_write)
            for ancestor in map(steps.__getitem__, graph.list_ancestors(name))
        )
        try:
            if step.review and step.review.lenses:
                load_lenses(read_custom_lenses(repository, None), step.review.lenses)
            if spec.base or (step.review and not follows_writer):
                revision = render_template(spec.base or "", {"inputs": inputs})
                diff_bases[name] = resolve_local_change(repository, revision).base
        except (UsageError, ExpressionError) as error:
            file.raise_errors([(("steps", name, step.kind), str(error))])
    return diff_bases
