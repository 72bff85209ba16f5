"""Connect to the Temporal server, list its workers, and inspect or close a run's workflows."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cache

from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client, WorkflowExecutionStatus, WorkflowFailureError
from temporalio.converter import DataConverter, PayloadCodec
from temporalio.envconfig import ClientConfig
from temporalio.runtime import Runtime, TelemetryConfig
from temporalio.service import RPCError, RPCStatusCode

from reviewgraph.cluster.identifiers import (
    DISCOVERY_QUEUE,
    WorkerIdentity,
    get_budget_workflow_id,
    get_code_version,
    get_task_queue,
    get_workflow_id,
    shorten_repository_id,
)
from reviewgraph.errors import ReviewgraphError, UsageError
from reviewgraph.text.masking import mask_secrets

RPC_TIMEOUT = timedelta(seconds=10)
WORKER_STARTUP_SECONDS = 4
"""How long to wait for a worker that was started at the same time as the run."""

TRANSPORT_ERROR_CAUSES = frozendict(
    {
        "refused": "connection refused",
        "dns error": "no such host",
        "InvalidContentType": "it does not support TLS, which an API key also enables",
        "InvalidCertificate": (
            "its certificate is not trusted (see TEMPORAL_TLS_SERVER_CA_CERT_PATH)"
        ),
        "h2 protocol error": "that is not its gRPC port (usually 7233), or it requires TLS",
    }
)
"""The cause to report for each substring of the SDK's errors, which have no error code."""


async def connect_client(
    address: str, codec: PayloadCodec | None = None, identity: WorkerIdentity | None = None
) -> Client:
    """Connect to `address` with the TEMPORAL_* environment settings, or raise UsageError."""
    if "/" in address:
        raise UsageError("--temporal takes HOST:PORT, not a URL. TEMPORAL_TLS=true enables TLS.")
    try:
        config = ClientConfig.load_client_connect_config()
        config["target_host"] = address
        async with asyncio.timeout(RPC_TIMEOUT.total_seconds()):
            return await Client.connect(
                **config,
                data_converter=DataConverter(payload_codec=codec),
                identity=" ".join(identity) if identity else None,
                runtime=_get_runtime(),
            )
    except (RuntimeError, ValueError, OSError) as error:
        raise UsageError(_format_server_error(address, error)) from None


@contextmanager
def translate_rpc_errors(address: str) -> Iterator[None]:
    """Convert an RPCError to a ReviewgraphError that names `address` and the cause."""
    try:
        yield
    except RPCError as error:
        raise ReviewgraphError(_format_server_error(address, error)) from None


async def find_workers(client: Client, repository_id: str) -> list[WorkerIdentity]:
    """Return the workers that can serve `repository_id`. Raise UsageError if there is none."""
    deadline = time.monotonic() + WORKER_STARTUP_SECONDS
    while not (workers := await list_pollers(client, get_task_queue(repository_id))):
        if time.monotonic() > deadline:
            raise UsageError(await diagnose_missing_workers(client, repository_id))
        await asyncio.sleep(0.25)
    return workers


async def list_pollers(client: Client, task_queue: str) -> list[WorkerIdentity]:
    """Return the workers that have recently polled `task_queue`."""
    request = DescribeTaskQueueRequest(
        namespace=client.namespace,
        task_queue=TaskQueue(name=task_queue),
        task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW,
    )
    try:
        response = await client.workflow_service.describe_task_queue(request, timeout=RPC_TIMEOUT)
    except RPCError as error:
        raise UsageError(_format_server_error(_get_address(client), error)) from None
    identities = (poller.identity.split() for poller in response.pollers)
    field_count = len(WorkerIdentity._fields)
    return [WorkerIdentity(*fields) for fields in identities if len(fields) == field_count]


async def diagnose_missing_workers(client: Client, repository_id: str) -> str:
    """Return an error message that explains why no worker serves `repository_id`."""
    address = _get_address(client)
    workers = await list_pollers(client, DISCOVERY_QUEUE)
    prefix = shorten_repository_id(repository_id)
    versions = {worker.version for worker in workers if worker.repository_prefix == prefix}
    if other_versions := sorted(versions - {get_code_version()}):
        return (
            f"The workers at {address} run another version of reviewgraph "
            f"({', '.join(other_versions)}), and this is {get_code_version()}. "
            "Install the same version everywhere and restart the workers."
        )
    hint = f"Run `reviewgraph worker --temporal {address}` in a clone of this repository."
    if workers and not versions:
        return f"The workers at {address} serve another repository, or a shallow clone. {hint}"
    return f"No worker at {address} responds for this repository. {hint}"


async def find_active_task_queue(client: Client, run_id: str) -> str | None:
    """Return the task queue of the root workflow of `run_id`, or None unless it is running."""
    handle = client.get_workflow_handle(get_workflow_id(run_id))
    try:
        description = await handle.describe(rpc_timeout=RPC_TIMEOUT)
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
        return None
    return description.task_queue if description.status == WorkflowExecutionStatus.RUNNING else None


async def terminate_workflow(client: Client, workflow_id: str) -> None:
    """Terminate `workflow_id` on the server, without a worker. Suppress an RPCError."""
    with suppress(RPCError):
        await client.get_workflow_handle(workflow_id).terminate(rpc_timeout=RPC_TIMEOUT)


async def terminate_run_workflows(client: Client, run_id: str) -> None:
    await asyncio.gather(
        terminate_workflow(client, get_workflow_id(run_id)),
        terminate_workflow(client, get_budget_workflow_id(run_id)),
    )


async def close_workflows(client: Client, run_id: str) -> None:
    """Wait up to RPC_TIMEOUT for the root workflow to close, then terminate the run's workflows.

    Call it before deleting the log, without which a workflow cannot complete.
    """
    with suppress(RPCError, WorkflowFailureError, TimeoutError):
        handle = client.get_workflow_handle(get_workflow_id(run_id))
        await asyncio.wait_for(handle.result(), RPC_TIMEOUT.total_seconds())
    await terminate_run_workflows(client, run_id)


def _get_address(client: Client) -> str:
    return client.service_client.config.target_host


@cache
def _get_runtime() -> Runtime:
    """Return a runtime with the SDK's logging disabled, since it would mix with the report."""
    return Runtime(telemetry=TelemetryConfig(logging=None), worker_heartbeat_interval=None)


def _format_server_error(address: str, error: Exception) -> str:
    text = str(error)
    causes = (cause for substring, cause in TRANSPORT_ERROR_CAUSES.items() if substring in text)
    cause = next(causes, text[:200] or "no response")
    return mask_secrets(
        f"Cannot use the Temporal server at {address}: {cause.rstrip('.')}. Check the HOST:PORT, "
        "and TEMPORAL_NAMESPACE, TEMPORAL_TLS and TEMPORAL_API_KEY."
    )
