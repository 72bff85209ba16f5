"""Posted comments store these tags and field names, so they must never change."""

import base64
import json
import re
import zlib

import pytest

from reviewgraph.hosting.markers import (
    FindingMarker,
    OverflowMarker,
    SummaryMarker,
    decode_marker,
    encode_marker,
)

FINDING_PAYLOAD = {
    "finding": {
        "lenses": ["correctness"],
        "path": "a.py",
        "start_line": 1,
        "end_line": 1,
        "severity": "high",
        "title": "Title",
        "claim": "Claim.",
        "evidence": {"level": "traced"},
    },
    "commit": "head",
    "state": "fixed",
    "is_cause_removed": True,
    "is_refuted": True,
    "is_proof_omitted": True,
    "left_resolved": True,
    "base": "base",
    "job": "job",
    "run": "run",
    "in_diff": False,
    "cause_paths": ["b.py"],
}
SUMMARY_PAYLOAD = {
    "commit": "head",
    "started": 1.5,
    "raised": [FINDING_PAYLOAD],
    "base": "base",
    "job": "job",
    "open_threads": [7],
}
OVERFLOW_PAYLOAD = {"job": "job", "raised": [FINDING_PAYLOAD]}


@pytest.mark.parametrize(
    ("marker_type", "tag", "payload"),
    [
        (FindingMarker, "raised", FINDING_PAYLOAD),
        (SummaryMarker, "summary", SUMMARY_PAYLOAD),
        (OverflowMarker, "overflow", OVERFLOW_PAYLOAD),
    ],
)
def test_marker_round_trip_preserves_stored_tag_and_fields(marker_type, tag, payload):
    encoded = base64.b64encode(zlib.compress(json.dumps(payload).encode())).decode()

    decoded = decode_marker(marker_type, f"<!-- reviewgraph:{tag} {encoded} -->\nText")

    match = re.fullmatch(rf"<!-- reviewgraph:{tag} (\S+) -->", encode_marker(decoded))
    assert json.loads(zlib.decompress(base64.b64decode(match[1]))) == payload
