"""Record the blob ids of the reports that reviewgraph writes, so that reviews skip them."""

import hashlib
from functools import cached_property
from pathlib import Path

from reviewgraph.git.command import decode_lossless

MAX_REPORT_BYTES = 64 * 2**20


class ReportIndex:
    """Identifies reports by content, so they are recognized after a rename or a commit."""

    def __init__(self, state_dir: Path, object_format: str) -> None:
        self._path = state_dir / "reports"
        self._object_format = object_format

    def add_report(self, content: bytes) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        with self._path.open("a", encoding="ascii") as stream:
            stream.write(f"{self._hash_blob(content)}\n")

    def contains_blob(self, blob_id: str) -> bool:
        return blob_id in self._blob_ids

    def contains_file(self, path: Path) -> bool:
        if not self._blob_ids or path.is_symlink() or path.stat().st_size > MAX_REPORT_BYTES:
            return False
        return self.contains_blob(self._hash_blob(path.read_bytes()))

    @cached_property
    def _blob_ids(self) -> set[str]:
        return (
            set(decode_lossless(self._path.read_bytes()).split()) if self._path.is_file() else set()
        )

    def _hash_blob(self, content: bytes) -> str:
        return hashlib.new(self._object_format, b"blob %d\0" % len(content) + content).hexdigest()
