"""Errors that are shown to the user. A message names the cause and the corrective action."""

import traceback
from pathlib import PurePath
from typing import Literal

type BudgetLimit = Literal["max_cost", "max_tokens"]
"""The name of a setting that limits a run's budget."""


class ReviewgraphError(Exception):
    """An operation could not finish. A step that raises it is retried on `resume`."""

    exit_code = 3


class UsageError(ReviewgraphError):
    """The arguments or settings are invalid. It ends the run, since other steps would fail too."""

    exit_code = 2


class OutOfBudgetError(ReviewgraphError):
    """The next model call could exceed the setting that `limit` names."""

    def __init__(self, message: str, limit: BudgetLimit) -> None:
        super().__init__(message)
        self.limit = limit


def describe_error(error: BaseException) -> str:
    """Return a message for `error`. An unexpected exception is described as a bug."""
    if isinstance(error, ReviewgraphError | OSError):
        return str(error)
    if not isinstance(error, Exception):
        return "Interrupted."
    frame = traceback.extract_tb(error.__traceback__)[-1]
    location = f"{PurePath(frame.filename).name}:{frame.lineno}"
    return f"A bug in reviewgraph ({type(error).__name__} at {location}: {str(error)[:300]})."
