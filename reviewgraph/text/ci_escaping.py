"""Prevent text in a CI log from being interpreted as a workflow command."""

import re

_COMMAND_START = re.compile(r"^([^\S\n]*)::", re.MULTILINE)


def escape_ci_commands(text: str) -> str:
    """Escape GitHub Actions' command markers: `::` at the start of a line, and `##[` anywhere."""
    return _COMMAND_START.sub(r"\1\\::", text).replace("##[", "##\\[")
