"""Write events for the host to read. Each is written immediately, so a crash loses none."""

# These names are bound at import time, because tests may replace them with mocks.
from os import O_APPEND, O_CREAT, O_WRONLY, close, environ, write
from os import open as open_file
from os.path import abspath

VARIABLES = dict(environ)
ROOT = VARIABLES.get("REVIEWGRAPH_ROOT", "") + "/"
OUTPUT_DIRECTORY = VARIABLES.get("REVIEWGRAPH_OUT", "")
CURRENT_TEST_VARIABLE = "REVIEWGRAPH_RUNNING"
"""Holds the id of the running test. A runner that starts while it is set is part of that test."""


def record_event(*fields: str) -> None:
    """Append one event to the log. U+001F separates its `fields`, and U+001E ends it."""
    text = "\x1f".join(field.replace("\x1e", " ").replace("\x1f", " ") for field in fields)
    try:
        descriptor = open_file(OUTPUT_DIRECTORY + "/.events", O_WRONLY | O_APPEND | O_CREAT, 0o600)
        write(descriptor, (text + "\x1e").encode("utf-8", "backslashreplace"))
        close(descriptor)
    except OSError:
        pass


def get_project_path(filename: str) -> str:
    """Return `filename` relative to the repository, or "" if it is outside or a dependency."""
    if filename.startswith("<") or "/site-packages/" in filename:
        return ""
    path = abspath(filename)  # noqa: PTH100 - pathlib is slow to import
    return path[len(ROOT) :] if path.startswith(ROOT) else ""


def read_selection() -> "frozenset[str]":
    """Return the selected test ids and files. An empty set selects all tests."""
    if "REVIEWGRAPH_ONLY" not in VARIABLES:
        return frozenset()
    with open(VARIABLES["REVIEWGRAPH_ONLY"], encoding="utf-8") as file:  # noqa: PTH123
        return frozenset(file.read().split("\0"))


def is_selected(test_id: str, selection: "frozenset[str]") -> bool:
    """Return whether `selection` includes `test_id` or its function, class, file or directory."""
    ends = [index for index, character in enumerate(test_id) if character in "/:["]
    return not selection or test_id in selection or any(test_id[:end] in selection for end in ends)
