"""The built-in tools' arguments. These docstrings are sent to the model and key the reply cache."""

from typing import Literal

from pydantic import Field

from reviewgraph.records import Record


class RevisionArguments(Record):
    at: Literal["head", "base"] = "head"
    """`base` for the code before the change. By default, the current code."""


class ReadArguments(RevisionArguments):
    """Read a file, with line numbers, or list a folder (`.` is the root)."""

    path: str
    start_line: int = 1
    end_line: int | None = None


class SearchArguments(RevisionArguments):
    """Find the lines that match a Perl-style regular expression, in the whole repository."""

    pattern: str = Field(min_length=1)
    glob: str | None = None
    """Only these paths, such as `*.py` or `src/`."""


class RunArguments(RevisionArguments):
    """Run a shell command at the repository's root, in the project's environment, offline.

    Each call gets a new shell. Only files in the repository are kept between calls.
    """

    command: str = Field(min_length=1)


class EditArguments(Record):
    """Replace text in a file."""

    path: str
    old: str
    """Text that stands exactly once in the file, without line numbers."""
    new: str


class WriteArguments(Record):
    """Create a file, or replace all of one."""

    path: str
    content: str


BUILT_IN_TOOLS: frozendict[str, type[Record]] = frozendict(
    read=ReadArguments,
    search=SearchArguments,
    run=RunArguments,
    edit=EditArguments,
    write=WriteArguments,
)
