"""Separate a Jupyter notebook's source from the results of executing it."""

import re

TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[][{},]')
GENERATED_KEYS = {
    (3, '"outputs"'),
    (3, '"execution_count"'),
    (3, '"attachments"'),
    (2, '"widgets"'),
}
"""Each key with its nesting depth: 3 in a cell, and 2 in the notebook's metadata."""
COLON = re.compile(r"\s*:")


def strip_outputs(text: str) -> str:
    """Return the notebook's JSON `text` without the generated members.

    Line numbers stay the same, which parsing and serializing the JSON would not preserve.
    """
    parts: list[str] = []
    depth = copied_until = 0
    member_start = member_depth = 0
    for token in TOKEN.finditer(text):
        value = token[0]
        if member_start and depth == member_depth and value in (",", "}"):
            member_end = token.end() if value == "," else token.start()
            parts += (
                text[copied_until:member_start],
                "\n" * text.count("\n", member_start, member_end),
            )
            copied_until, member_start = member_end, 0
        if value in ("[", "{"):
            depth += 1
        elif value in ("]", "}"):
            depth -= 1
        elif (
            not member_start and (depth, value) in GENERATED_KEYS and COLON.match(text, token.end())
        ):
            member_start, member_depth = token.start(), depth
    return "".join([*parts, text[copied_until:]])
