"""The names of workflows, activities, task queues and workers on the Temporal server."""

import hashlib
import os
import socket
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple, Self

# Workflow histories contain these names, so their values must not change.
ROOT_WORKFLOW = "run"
CHILD_WORKFLOW = "branch"
ADMISSION_WORKFLOW = "admit"
BUDGET_WORKFLOW = "budget"
STEP_ACTIVITY = "step"
EVENT_ACTIVITY = "tell"
ADMISSION_ACTIVITY = "admit"
REQUEST_SIGNAL = "order"
RESERVATION_UPDATE = "state"

DISCOVERY_QUEUE = "reviewgraph"
"""A task queue without tasks. Every worker polls it, so that clients can list all workers."""


class WorkerIdentity(NamedTuple):
    """The space-separated fields of a worker's Temporal identity string."""

    version: str
    repository_prefix: str
    model_flag: str
    """`model` if the worker has a model endpoint, and otherwise `no-model`."""
    process: str
    """`PID@HOSTNAME`."""

    @classmethod
    def from_current_process(cls, repository_id: str, has_model: bool) -> Self:
        return cls(
            version=get_code_version(),
            repository_prefix=shorten_repository_id(repository_id),
            model_flag="model" if has_model else "no-model",
            process=f"{os.getpid()}@{socket.gethostname()}".replace(" ", "-"),
        )

    @property
    def has_model(self) -> bool:
        return self.model_flag == "model"


@cache
def get_code_version() -> str:
    """Return the package version with a digest of the source code.

    A workflow can be replayed on another worker only if that worker has identical code.
    """
    source_hash = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        source_hash.update(path.read_bytes())
    return f"{version('reviewgraph')}+{source_hash.hexdigest()[:8]}"


def shorten_repository_id(repository_id: str) -> str:
    return repository_id[:12]


def get_task_queue(repository_id: str) -> str:
    """Return the task queue that only workers of this repository and code version poll."""
    return f"reviewgraph-{shorten_repository_id(repository_id)}-{get_code_version()}"


def get_workflow_id(run_id: str) -> str:
    return f"reviewgraph-{run_id}"


def get_budget_workflow_id(run_id: str) -> str:
    return f"{get_workflow_id(run_id)}.budget"
