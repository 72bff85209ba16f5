"""The schema of the model editor's answer.

The class name, field names and docstrings are sent to the model and are part of the reply cache's
key. A class docstring would be sent too.
"""

from reviewgraph.records import Record


class Submission(Record):
    summary: str = ""
    """What you changed, in a sentence."""
    needs_callers: bool = False
    """True if tests cannot pass until files of other modules follow this change."""
    blocked: str | None = None
    """Only if the task cannot be done within the rules: why not."""
