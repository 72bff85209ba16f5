"""A scripted model endpoint with simulated latency."""

import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Literal
from unittest.mock import patch

from tests.model_server import ModelServer, Request

type Delay = float | Literal["uneven"]
"""The latency of every call in seconds, or "uneven" for a different latency per request."""


def compute_delay(request: Request, delay: Delay) -> float:
    """Return the latency of `request` in seconds.

    An uneven latency is log-normal with a median of 5 s and a maximum of 20 s. Its seed is the role
    and the prompt's headings, so it depends only on the files and on the lens or claim.
    """
    if delay != "uneven":
        return delay
    headings = [line for line in request.task.split("\n") if line.startswith(("## ", "# Your"))]
    return min(20, 5 * random.Random(f"{request.role}{headings}").lognormvariate(0, 0.6))


def add_delay(script: Callable[[Request], Any], delay: Delay) -> Callable[[Request], Any]:
    """Return a script that sleeps for `delay` and then calls `script`."""

    def answer_request(request: Request) -> Any:
        time.sleep(compute_delay(request, delay))
        return script(request)

    return answer_request


@contextmanager
def serve_model(script: Callable[[Request], Any], delay: Delay = 0) -> Iterator[ModelServer]:
    """Run a `ModelServer` for `script`. On exit, raise the first error that the server recorded."""
    # Request validation is disabled because the peers send parameters that it rejects.
    with (
        patch("tests.model_server.check_request", lambda _: None),
        ModelServer(add_delay(script, delay)) as model,
    ):
        yield model
    if model.errors:
        raise model.errors[0]
