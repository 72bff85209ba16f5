"""Markers: the state that a posted comment stores for later runs, in a hidden first line.

Only a marker at the very start of a comment is read, and text from a model or a repository is never
written there. Posted comments contain the tags and the serialized field names, so those must not
change, and a new field needs a default.
"""

import base64
import re
import zlib
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from reviewgraph.records import Commit, Record
from reviewgraph.review.records import Finding
from reviewgraph.text.masking import mask_secrets

MARKER_PATTERN = re.compile(r"<!-- reviewgraph:(?P<tag>\w+) (?P<payload>[A-Za-z0-9+/=]+) -->")
MAX_MARKER_LENGTH = 24_000
MAX_TEXT_FIELD_LENGTH = 2000
MAX_DECOMPRESSED_BYTES = 4_000_000


class Marker(Record):
    """The base class of markers. `TAG` identifies the subclass in a comment."""

    TAG: ClassVar[str]


class FindingMarker(Marker):
    """The stored state of one finding that a review posted on the pull request."""

    TAG = "raised"

    finding: Finding
    commit: Commit
    """The head on which the finding was reported, or on which `state` last changed."""
    state: Literal["open", "fixed"] = "open"
    is_cause_removed: bool = False
    """`state` is `fixed` because the change no longer contains the cause. No proof passed."""
    is_refuted: bool = False
    """A later review dismissed this finding, whose level is `traced`. A new report resets it."""
    is_proof_omitted: bool = False
    """The proof was too large for the marker, or contained a secret."""
    left_resolved: bool = False
    """The bug recurred and the token could not reopen the thread, which is not a dismissal."""
    base: Commit = ""
    """The merge base of `commit`. Empty in a marker from 0.1.0."""
    job: str | None = None
    """The key of the job that reported the finding. None in a marker from 0.1.0."""
    run: str = ""
    """The id of the run that reported the finding, which distinguishes concurrent posts."""
    in_diff: bool | None = None
    """Whether the change added or removed a line of the finding. None in a marker from 0.1.0."""
    cause_paths: tuple[str, ...] = ()
    """For a finding outside the diff, the changed files that its evidence refers to."""


class SummaryMarker(Marker):
    """The stored state of a job's latest review, in the job's summary comment."""

    TAG = "summary"

    commit: Commit
    """The head that was reviewed."""
    started: float
    """The Unix time at which the run was created."""
    finding_markers: Annotated[tuple[FindingMarker, ...], Field(alias="raised")] = ()
    """The findings that have no inline comment."""
    base: Commit = ""
    job: str | None = None
    open_threads: tuple[int, ...] = ()
    """The ids of the inline comments whose findings are open on `commit`."""


class OverflowMarker(Marker):
    """The findings that do not fit in the marker of a job's summary comment."""

    TAG = "overflow"

    job: str
    finding_markers: Annotated[tuple[FindingMarker, ...], Field(alias="raised")]


def encode_marker(marker: Marker) -> str:
    """Return `marker` as an HTML comment that contains its compressed JSON."""
    compressed = zlib.compress(marker.model_dump_json(exclude_defaults=True).encode())
    return f"<!-- reviewgraph:{marker.TAG} {base64.b64encode(compressed).decode()} -->"


def decode_marker[M: Marker](marker_type: type[M], body: str) -> M | None:
    """Return the marker at the start of `body`, or None if it is not a valid `marker_type`."""
    match = MARKER_PATTERN.match(body)
    if not match or match["tag"] != marker_type.TAG:
        return None
    try:
        compressed = base64.b64decode(match["payload"])
        payload = zlib.decompressobj().decompress(compressed, MAX_DECOMPRESSED_BYTES)
        return marker_type.model_validate_json(payload)
    except ValueError, zlib.error:
        return None


def sanitize_text_field(text: str) -> str:
    """Return a finding's title, claim or quote as a marker stores it: masked and truncated."""
    return mask_secrets(text)[:MAX_TEXT_FIELD_LENGTH]


def compact_marker(marker: FindingMarker, max_length: int = MAX_MARKER_LENGTH) -> FindingMarker:
    """Return `marker` with only the parts of its finding that a comment stores.

    The proof is included unless it contains a secret or the marker would exceed `max_length`.
    """
    finding = marker.finding
    evidence = finding.evidence.model_copy(
        update={"trials": (), "quotes": (), "measurements": (), "reason": ""}
    )
    finding = finding.model_copy(
        update={
            "title": sanitize_text_field(finding.title),
            "claim": sanitize_text_field(finding.claim),
            "quote": sanitize_text_field(finding.quote),
            "evidence": evidence,
            "fix": None,
            "also": (),
        }
    )
    marker = marker.model_copy(update={"finding": finding})
    proof_text = evidence.model_dump_json(include={"repro", "workload", "mutant"})
    proof_text = proof_text.replace("\\n", "\n").replace('\\"', '"')
    if mask_secrets(proof_text) == proof_text and len(encode_marker(marker)) <= max_length:
        return marker
    evidence = evidence.model_copy(update={"repro": None, "workload": None, "mutant": ()})
    finding = finding.model_copy(update={"evidence": evidence})
    return marker.model_copy(update={"finding": finding, "is_proof_omitted": True})
