"""The provider-independent errors of a model call."""

from reviewgraph.errors import ReviewgraphError
from reviewgraph.text.formatting import format_one_line

TIME_LIMIT_MESSAGE = "The model gave no answer within its time limit."


class NoAnswerError(ReviewgraphError):
    """The conversation cannot produce a valid answer, so `resume` restarts it.

    The message is sent to a parent agent or to an editor's next round, so it is part of step keys
    and of the reply cache's keys.
    """


class ContextOverflowError(ReviewgraphError):
    """The request does not fit the model's context window."""


class NoCreditError(ReviewgraphError):
    """The account has no credit, so every other call would fail too."""


class RequestRejectedError(ReviewgraphError):
    """The server rejected the request, and a retry would fail too."""


class TransientError(ReviewgraphError):
    """The request may succeed if it is retried, after `retry_after` seconds if that is set."""

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class ModelRateLimitError(TransientError):
    """The server is rate-limiting requests."""


class RequestTimeoutError(TransientError):
    """The server did not reply within the `request_timeout` setting."""


def abbreviate_text(text: str, limit: int = 200) -> str:
    """Return a server's or a model's `text` as one line of at most `limit` characters."""
    return format_one_line(text[:10_000], limit)
