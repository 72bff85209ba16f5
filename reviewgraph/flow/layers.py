"""A step's input files: the flow's base commit, plus one layer per job that changed files."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from reviewgraph.engine.records import StepName
from reviewgraph.engine.steps import StepFailedError
from reviewgraph.flow.executor import execute_job
from reviewgraph.flow.jobs import AgentJob, AnyJob, CommandJob
from reviewgraph.patches.integration import ReworkRequest, integrate_patches
from reviewgraph.patches.records import CheckFailure, Patch
from reviewgraph.records import Commit


class Layer(NamedTuple):
    """A patch and the job that produced it. The job is rerun if the patch needs rework."""

    patch: Patch
    job: AnyJob


@dataclass(frozen=True)
class LayerStack:
    """A base commit and the patches applied on top of it."""

    base: Commit
    layers: Mapping[str, Layer] = frozendict()
    """The layers by name. The base of each patch is the head of the previous patch."""
    excluded: Mapping[str, str] = frozendict()
    """The names of the layers that could not be integrated, with the reason."""

    @property
    def head(self) -> Commit:
        return list(self.layers.values())[-1].patch.head if self.layers else self.base

    def add_layer(self, job: AnyJob, commit: Commit) -> LayerStack:
        """Return a copy of this stack with the changes of `job`, up to `commit`, on top."""
        layer = Layer(Patch(base=self.head, head=commit), job)
        layers = {**self.layers, format_layer_name(job.name): layer}
        return LayerStack(self.base, layers, self.excluded)


def format_layer_name(job_name: StepName) -> str:
    """Return the step name and item label of `job_name`. The result is the same in every round."""
    return f"{job_name.stage}: {job_name.subject}" if job_name.subject else job_name.stage


def format_exclusion(layer_name: str, reason: str) -> str:
    return f"{layer_name} was left out: it {reason}"


async def merge_stacks(
    base: Commit, stacks: Iterable[LayerStack], may_remove: tuple[str, ...]
) -> LayerStack:
    """Merge `stacks` into one. Diverged stacks are integrated from their last common layer.

    `may_remove` lists the tests that a layer may remove. This is pipeline code: it does no I/O.
    """
    layers: dict[str, Layer] = {}
    excluded: dict[str, str] = {}
    diverged: list[LayerStack] = []
    for stack in sorted(stacks, key=lambda stack: -len(stack.layers) - len(stack.excluded)):
        new_layers = {
            name: layer
            for name, layer in stack.layers.items()
            if name not in layers and name not in excluded
        }
        if new_layers:
            diverged.append(stack)
        layers |= new_layers
        excluded |= {name: reason for name, reason in stack.excluded.items() if name not in layers}
    if len(diverged) < 2:
        return LayerStack(base, layers, excluded)

    async def rework_layer(request: ReworkRequest) -> Patch | None:
        return await _rerun_job(layers[request.name].job, request)

    common_layers = _find_common_layers(diverged)
    fork_point = LayerStack(base, common_layers).head
    patches = {name: layer.patch for name, layer in layers.items() if name not in common_layers}
    integration = await integrate_patches(fork_point, patches, rework_layer, may_remove)
    excluded |= {name: _format_failure(failure) for name, failure in integration.excluded.items()}
    merged = LayerStack(base, common_layers, excluded)
    for name, commit in integration.commits.items():
        merged = merged.add_layer(layers[name].job, commit)
    return merged


def _find_common_layers(stacks: list[LayerStack]) -> dict[str, Layer]:
    """Return the longest prefix of layers that all `stacks` share."""
    common_layers: dict[str, Layer] = {}
    for name, layer in stacks[0].layers.items():
        if any(
            name not in stack.layers or stack.layers[name].patch != layer.patch for stack in stacks
        ):
            break
        common_layers[name] = layer
    return common_layers


async def _rerun_job(job: AnyJob, request: ReworkRequest) -> Patch | None:
    """Run `job` again on `request.start` and return its new patch.

    Return None if the job is not an agent or a command, or if it changes nothing. Its layer is
    then excluded, which the report shows.
    """
    updates: dict[str, object] = {
        "name": StepName("rework", request.name, job.name.round),
        "start": request.start,
    }
    if isinstance(job, AgentJob):
        updates["previous_patch"] = request.patch
        updates["integration_error"] = _format_failure(request.failure)
    elif not isinstance(job, CommandJob):
        return None
    outcome = await execute_job(job.model_copy(update=updates))
    if outcome.status == "incomplete":
        raise StepFailedError(f"Reworking {request.name}: {outcome.reason}")
    return Patch(base=request.start, head=outcome.commit) if outcome.commit else None


def _format_failure(failure: CheckFailure) -> str:
    return f"{failure.cause}.\n{failure.detail}".strip()
