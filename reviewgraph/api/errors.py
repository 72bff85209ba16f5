"""The message for an exception that is not a `ReviewgraphError`."""

import os

from reviewgraph.errors import describe_error


def describe_unexpected_error(error: Exception) -> str:
    """Return a one-line message for `error`, or re-raise it if REVIEWGRAPH_DEBUG is set."""
    if os.environ.get("REVIEWGRAPH_DEBUG"):
        raise error
    if isinstance(error, OSError):
        return describe_error(error)
    return f"{describe_error(error)} Set REVIEWGRAPH_DEBUG=1 for details to report."
