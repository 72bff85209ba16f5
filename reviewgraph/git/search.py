"""Search a commit with `git grep`, with limits on time and output."""

import re
from typing import NamedTuple

from reviewgraph.errors import ReviewgraphError
from reviewgraph.git.command import Git, GitError, decode_lossless
from reviewgraph.records import Commit

MAX_MATCHES = 2000
MAX_BYTES = 4 * 2**20
MAX_LINE_LENGTH = 500
TIMEOUT_SECONDS = 20
ROW = re.compile(rb"[0-9a-f]+:([^\0]+)\0(\d+)\0([^\n]*)\n?")


class SearchMatch(NamedTuple):
    path: str
    line: int
    text: str


class SearchError(ReviewgraphError):
    """The search pattern is invalid, or the search timed out."""


def search_commit(git: Git, commit: Commit, pattern: str, glob: str | None) -> list[SearchMatch]:
    """Return the first MAX_MATCHES lines that match `pattern`, in files that match `glob`."""
    if "\0" in pattern + (glob or "") or len(pattern) + len(glob or "") > 10_000:
        raise SearchError("A pattern holds at most 10,000 characters, and no NUL.")
    # Without (*ANYCRLF), `$` would never match in a CRLF file.
    dialects = (("-P", f"(*ANYCRLF){pattern}"), ("-E", pattern))
    for dialect, expression in dialects:
        command = ("grep", "-Inz", dialect, "-e", expression, commit, "--", *_build_pathspecs(glob))
        try:
            output = git.read_bounded_output(*command, max_bytes=MAX_BYTES, timeout=TIMEOUT_SECONDS)
        except TimeoutError:
            raise SearchError(f"The search took over {TIMEOUT_SECONDS} s. Narrow it.") from None
        except GitError as error:
            if "USE_LIBPCRE" in error.cause:
                continue
            if error.status != 1:
                raise SearchError(error.cause.replace("(*ANYCRLF)", "")) from None
            break
        return _parse_matches(output)
    return []


def _parse_matches(output: bytes) -> list[SearchMatch]:
    matches: list[SearchMatch] = []
    position = 0
    while len(matches) < MAX_MATCHES and (row := ROW.match(output, position)):
        text = decode_lossless(row[3]).removesuffix("\r")[:MAX_LINE_LENGTH]
        matches.append(SearchMatch(decode_lossless(row[1]), int(row[2]), text))
        position = row.end()
    return matches


def _build_pathspecs(glob: str | None) -> list[str]:
    """Return the pathspecs for `glob`, which is a gitignore-style pattern or an exact path."""
    path = (glob or "").removeprefix("./").strip("/")
    if path in ("", "."):
        return []
    pattern = path if "/" in (glob or "").rstrip("/") else f"**/{path}"
    return [f":(literal){path}", f":(glob){pattern}", f":(glob){pattern}/**"]
