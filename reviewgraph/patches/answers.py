"""The schema of a gate reviewer's answer.

The class names, field names and docstrings are sent to the model and are part of the reply cache's
key. A class docstring would be sent too.
"""

from reviewgraph.records import Record


class Item(Record):
    number: int
    evidence: str
    """The code that shows it, quoted, or what is missing."""
    passed: bool


class Answer(Record):
    items: tuple[Item, ...]
    """One for each item of the checklist."""
