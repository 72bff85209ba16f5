"""Write results to stdout or --output, and messages to stderr.

Neither a closed pipe nor an encoding that lacks a character raises an error.
"""

import os
import sys
from collections.abc import Callable, Iterable
from typing import TextIO

from reviewgraph.cli.options import Destination
from reviewgraph.errors import UsageError
from reviewgraph.text.ci_escaping import escape_ci_commands
from reviewgraph.text.formatting import sanitize_text
lazy from reviewgraph.api.rendering import register_report


def write_report(render: Callable[..., str], destination: Destination) -> None:
    """Write the text that `render(format=..., terminal=...)` returns to `destination`."""
    format, path = destination
    if path:
        text = render(format=format, terminal=None)
        try:
            path.write_text(text, encoding="utf-8")
        except OSError as error:
            raise UsageError(
                f"Cannot write {path}: {error.strerror}. `reviewgraph show` prints the run."
            ) from None
        register_report(text)
        print_message(f"Wrote {path}")
        return
    terminal = sys.stdout if is_terminal(sys.stdout) else None
    text = escape_ci_commands(render(format=format, terminal=terminal))
    write_text(sys.stdout, text, None if format == "terminal" else "utf-8")
    if not terminal:  # The shell may redirect stdout to a file in the checkout.
        register_report(text)


def print_lines(messages: Iterable[str]) -> None:
    """Print `messages` on stdout, one per line, for a command that has no report."""
    write_text(
        sys.stdout,
        escape_ci_commands(sanitize_text("".join(f"{message}\n" for message in messages))),
    )


def print_message(text: str) -> None:
    """Sanitize `text`, which may come from a repository or a model, and print it on stderr."""
    write_text(sys.stderr, escape_ci_commands(sanitize_text(text)) + "\n")


def write_text(stream: TextIO | None, text: str, encoding: str | None = None) -> None:
    """Write the sanitized `text` to `stream` in `encoding`, by default the stream's."""
    if stream is None:  # The descriptor was closed when the process started.
        return
    try:
        stream.buffer.write(text.encode(encoding or stream.encoding, "backslashreplace"))
        stream.buffer.flush()
    except OSError as error:
        # Otherwise the buffer's flush at exit would fail again, and change the exit code.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        if stream is sys.stdout and not isinstance(error, BrokenPipeError):
            raise


def is_terminal(stream: TextIO | None) -> bool:
    """Return whether `stream` is a terminal that supports escape sequences."""
    return stream is not None and stream.isatty() and os.environ.get("TERM") != "dumb"
