"""The schemas of the answers that the finder, verifier and deduplication models submit.

Class names, field names, field order and docstrings in this module are sent to the model, and are
part of the reply cache's key. Edit them only to change what the model sees; use comments for notes
to developers. None of these classes is stored: the stored types are in `records`.
"""

from typing import Literal

from pydantic import Field

from reviewgraph.records import Record, Severity

# The finder's answer.


class Candidate(Record):
    path: str
    quote: str
    line: int | None = Field(None, description="Roughly where, if the quote stands more than once.")
    title: str
    claim: str
    severity: Severity


class Candidates(Record):
    findings: tuple[Candidate, ...]


# The verifier's answer.


class Quote(Record):
    path: str
    quote: str


class NewFile(Record):
    path: str
    content: str


class Edit(Record):
    """Replace `old`, which stands once in the file, with `new`."""

    path: str
    old: str
    new: str


class Repro(Record):
    files: tuple[NewFile, ...]
    """New files only. A repro may not change an existing one."""
    command: str
    """A shell command, run from the repository's root. It fails while the fault is there."""
    expect: str
    """A short piece of the error or output that it prints when it fails."""


class Workload(Record):
    files: tuple[NewFile, ...]
    """New files only."""
    command: str
    """A shell command that does the work once; `{size}` stands for the input size."""
    sizes: tuple[int, ...]
    """Two input sizes, the smaller first."""


class Verdict(Record):
    # Models write fields in this order, so the evidence comes before the verdict.
    reason: str
    quotes: tuple[Quote, ...] = ()
    kind: Literal["fault", "slowdown", "test-gap"] | None = None
    repro: Repro | None = None
    workload: Workload | None = None
    mutant: tuple[Edit, ...] | None = None
    fix: tuple[Edit, ...] | None = None
    verdict: Literal["confirmed", "refuted", "intended", "pre-existing", "unsure"]
    severity: Severity | None = None


# The deduplication model's answer: groups of 1-based finding numbers that share a cause.


class Groups(Record):
    groups: tuple[tuple[int, ...], ...]
