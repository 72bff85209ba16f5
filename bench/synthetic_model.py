"""The scripted model that reviewgraph calls in the speed benchmark.

Its findings are not real bugs. A repro runs the reported file and then fails on that file's
checksum, so reviewgraph performs a full verification although no bug was inserted in the change.
"""

import hashlib
import re
from dataclasses import dataclass, field
from pathlib import Path

from tests.model_server import Call, Request, make_submit_call

# The first lens is unsuitable, because it never waits for the provider's prompt cache.
LENS_HEADING = "# Your lens: security"
FILE_HEADING_PATTERN = re.compile(
    r"^## (\S+) \((?:added|modified|renamed|deleted).*\)$", re.MULTILINE
)
TITLE_PATTERN = re.compile(r"Stand-in \d+ in \S+")
REPRO_TEMPLATE = """\
import contextlib, hashlib, pathlib, runpy, sys
sys.path.insert(0, "src")
import click
path = pathlib.Path({path!r})
with contextlib.suppress(Exception):
    runpy.run_path(str(path))
assert not path.exists() or hashlib.sha256(path.read_bytes()).hexdigest() != {checksum!r}
"""


def extract_finding_title(request: Request) -> str | None:
    """Return the title of the synthetic finding that `request` verifies, or None."""
    match = TITLE_PATTERN.search(request.task) if request.role == "verifier" else None
    return match[0] if match else None


@dataclass
class SyntheticModel:
    """A `ModelServer` script for reviews of `repo`."""

    repo: Path
    reports_findings: bool
    """Whether to report one finding for every shard that adds a line."""
    reported_lines: dict[str, tuple[str, str]] = field(default_factory=dict)
    """The path and the quoted line of every reported finding, by title."""
    finder_requests: dict[str, Request] = field(default_factory=dict)
    """The request that produced every reported finding, by title."""
    fixed_line: str = ""
    """No finding is reported for a shard that adds this line."""

    def __call__(self, request: Request) -> Call:
        if request.role == "finder":
            is_fixed = self.fixed_line and f"+{self.fixed_line}\n" in request.task
            if self.reports_findings and LENS_HEADING in request.task and not is_fixed:
                return make_submit_call(findings=self._create_findings(request))
            return make_submit_call(findings=[])
        if request.role != "verifier":
            return make_submit_call(groups=[])
        if not (title := extract_finding_title(request)):
            return make_submit_call(
                reason="The script verifies only its findings.", verdict="unsure"
            )
        path, line = self.reported_lines[title]
        checksum = hashlib.sha256((self.repo / path).read_bytes()).hexdigest()
        file = {"path": "repro.py", "content": REPRO_TEMPLATE.format(path=path, checksum=checksum)}
        return make_submit_call(
            reason="The repro shows it.",
            repro={"files": [file], "command": "python repro.py", "expect": "AssertionError"},
            fix=[{"path": path, "old": line, "new": f"{line} "}],
            verdict="confirmed",
        )

    def _create_findings(self, request: Request) -> list[dict[str, str]]:
        """Return at most one finding, on an added line that is unique in its file."""
        parts = FILE_HEADING_PATTERN.split(request.task)[1:]
        files = zip(parts[::2], parts[1::2], strict=True)
        for path, diff in sorted(files, key=lambda file: not file[0].endswith(".py")):
            for line in re.findall(r"^\+(.{20,}[^\\\n])$", diff, re.MULTILINE):
                text = (self.repo / path).read_text(encoding="utf-8")
                if text.count(line) == 1:
                    title = f"Stand-in {text.index(line)} in {path}"
                    self.reported_lines[title] = path, line
                    self.finder_requests[title] = request
                    description = {"title": title, "claim": "It fails.", "severity": "high"}
                    return [{"path": path, "quote": line} | description]
        return []
