"""Color and wrap a report's lines for a TTY."""

from collections.abc import Iterable
from typing import TextIO

from rich.console import Console
from rich.text import Text

from reviewgraph.report.formats.terminal import TerminalLine
from reviewgraph.text.ci_escaping import escape_ci_commands

MAX_WIDTH = 110
_TONES = frozendict({"plain": "", "faint": "dim", "good": "green", "warn": "yellow", "bad": "red"})
_STYLES = frozendict({"plain": "", "strong": "bold", "code": "cyan", "badge": "bold"})


def render_colored_lines(lines: Iterable[TerminalLine], terminal: TextIO) -> str:
    """Return `lines` with ANSI styles, wrapped to the width of `terminal`."""
    console = Console(file=terminal)
    output = Text()
    for line in lines:
        text = Text.assemble(
            *(
                (
                    escape_ci_commands(span.text),
                    f"{_TONES[span.tone]} {_STYLES[span.style]}".strip(),
                )
                for span in line.spans
            )
        )
        available_width = max(min(console.width, MAX_WIDTH) - line.indent - len(line.marker), 20)
        for index, row in enumerate(text.wrap(console, available_width) if line.wrap else [text]):
            output.append(" " * line.indent)
            output.append(" " * len(line.marker) if index else line.marker, "dim")
            output.append("\\" if index and row.plain.startswith("::") else "")
            output.append(row).append("\n")
    with console.capture() as capture:
        console.print(output, soft_wrap=True, end="")
    return capture.get()
