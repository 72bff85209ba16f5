"""The claim-check pattern: the log stores payloads, and a workflow history only their digests."""

import hashlib
import json
from collections import deque
from collections.abc import Awaitable, Callable, Sequence

from temporalio import workflow
from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue
from temporalio.converter import PayloadCodec

from reviewgraph.records import Record
lazy from reviewgraph.cluster.worker_run import WorkerRun

CONTENT_ENCODING = b"reviewgraph/parcel"
CLAIM_ENCODING = b"reviewgraph/claim"

# The SDK encodes a workflow's payloads one at a time. This queue lets one push include them all.
_unencoded_payloads: deque[RawValue] = deque()


def pack_record(run_id: str, record: Record) -> RawValue:
    """Return `record` as a payload, which the codec will store in the log of `run_id`."""
    payload = _create_payload(run_id, record.model_dump_json())
    if workflow.in_workflow() and not workflow.unsafe.is_replaying():
        _unencoded_payloads.append(payload)
    return payload


def unpack_record[R: Record](record_type: type[R], value: RawValue) -> R:
    return record_type.model_validate_json(value.payload.data)


def get_digest_and_content(value: RawValue) -> tuple[str, str]:
    return hashlib.sha256(value.payload.data).hexdigest()[:32], value.payload.data.decode()


def create_claim(value: RawValue) -> RawValue:
    """Return the reference that replaces `value` in a history, once the log contains `value`."""
    digest, _ = get_digest_and_content(value)
    data = json.dumps([_get_run_id(value), digest]).encode()
    return RawValue(Payload(metadata={"encoding": CLAIM_ENCODING}, data=data))


class ClaimCheckCodec(PayloadCodec):
    """A worker's codec, which moves the content of payloads to and from their run's log."""

    def __init__(self, open_run: Callable[[str], Awaitable[WorkerRun]]) -> None:
        self._open_run = open_run

    async def encode(self, payloads: Sequence[Payload]) -> list[Payload]:
        while _unencoded_payloads:
            value = _unencoded_payloads.popleft()
            worker_run = await self._open_run(_get_run_id(value))
            worker_run.add_payload(*get_digest_and_content(value))
        return [await self._encode_payload(payload) for payload in payloads]

    async def decode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return [await self._decode_payload(payload) for payload in payloads]

    async def _encode_payload(self, payload: Payload) -> Payload:
        if payload.metadata.get("encoding") != CONTENT_ENCODING:
            return payload
        value = RawValue(payload)
        worker_run = await self._open_run(_get_run_id(value))
        digest, content = get_digest_and_content(value)
        worker_run.add_payload(digest, content)
        await worker_run.push_payload(digest)
        return create_claim(value).payload

    async def _decode_payload(self, payload: Payload) -> Payload:
        if payload.metadata.get("encoding") != CLAIM_ENCODING:
            return payload
        run_id, digest = json.loads(payload.data)
        worker_run = await self._open_run(run_id)
        return _create_payload(run_id, await worker_run.fetch_payload(digest)).payload


def _create_payload(run_id: str, content: str) -> RawValue:
    metadata = {"encoding": CONTENT_ENCODING, "run": run_id.encode()}
    return RawValue(Payload(metadata=metadata, data=content.encode()))


def _get_run_id(value: RawValue) -> str:
    return value.payload.metadata["run"].decode()
