"""The records that describe a patch and a failed check."""

from collections.abc import Sequence

from reviewgraph.records import Commit, Record


class Patch(Record):
    """The changes from the commit `base` to the commit `head`."""

    base: Commit
    head: Commit


class CheckFailure(Record):
    """The reason why a patch was rejected."""

    cause: str
    """A short description, identical for all patches that fail in the same way."""
    detail: str = ""
    """The evidence: a command's output, the regressed tests, or a reviewer's explanation."""
    command: str = ""
    """The exact command that failed, if any."""
    tests: tuple[str, ...] = ()
    """The ids of the first regressed tests."""

    @classmethod
    def from_blocked_dependencies(cls, names: Sequence[str]) -> CheckFailure:
        """Return the failure of a patch that depends on the blocked patches `names`."""
        return cls(cause=f"needs {names[0]}, which is blocked", detail="\n".join(names[1:20]))
