"""Classify the error responses of OpenAI-compatible servers."""

import re
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from time import time
from typing import NamedTuple

from pydantic_core import from_json

from reviewgraph.errors import ReviewgraphError, UsageError
from reviewgraph.llm.errors import (
    ContextOverflowError,
    ModelRateLimitError,
    NoAnswerError,
    NoCreditError,
    RequestRejectedError,
    TransientError,
    abbreviate_text,
)

# Compatible servers have no common error codes, so these match the response body.
_NO_CREDIT = re.compile(r"insufficient_quota|credit balance is too low", re.IGNORECASE)
_CONTEXT_OVERFLOW = re.compile(
    r"context[ _](length|size|window)|prompt is too long|request too large|input token count",
    re.IGNORECASE,
)
_NO_TOOLS = re.compile(r"not support tools|tool-call-parser|--jinja|/v1/responses", re.IGNORECASE)
_NO_MODEL = re.compile(r"model_not_found|invalid.model|not a valid model", re.IGNORECASE)
_INVALID_KEY = re.compile(r"invalid_api_key|API key not valid|valid API key", re.IGNORECASE)


class HttpResponse(NamedTuple):
    status: int
    text: str
    headers: Mapping[str, str] = frozendict()


def classify_error(response: HttpResponse, address: str, model: str) -> ReviewgraphError:
    """Return the error for a `response` from the server at `address` that contains no reply."""
    status, text, headers = response
    detail = f"HTTP {status}: {_extract_message(text)}"
    if status == 402 or _NO_CREDIT.search(text):
        return NoCreditError(f"The account at {address} is out of credit ({detail}). Add credit.")
    if status in (401, 403) or _INVALID_KEY.search(text):
        return UsageError(f"{address} refused the key ({detail}). Check OPENAI_API_KEY.")
    if status in (404, 405) or _NO_MODEL.search(text):
        return UsageError(
            f"{address} does not serve the model {model} ({detail}). "
            "Check --model, and that OPENAI_BASE_URL ends with the API's path, such as /v1."
        )
    if status == 413 or _CONTEXT_OVERFLOW.search(text):
        return ContextOverflowError(
            f"The input is too long for the context of {model} ({detail}). "
            "Raise the server's context size, or choose another --model."
        )
    if _NO_TOOLS.search(text):
        return UsageError(
            f"{model} cannot call tools at {address} ({detail}). "
            "Choose another --model, or set REVIEWGRAPH_API=responses if the server has that API."
        )
    retry_after = _parse_retry_after(headers)
    if status == 429:
        return ModelRateLimitError(f"{address} is rate-limiting calls ({detail}).", retry_after)
    if "invalid_encrypted_content" in text:
        return NoAnswerError(f"{address} cannot read the model's earlier reasoning ({detail}).")
    if 400 <= status < 500 and status not in (408, 409):
        return RequestRejectedError(f"{address} rejected the request ({detail}).")
    return TransientError(f"{address} returned no valid reply ({detail}).", retry_after)


def _extract_message(text: str) -> str:
    with suppress(ValueError, LookupError, AttributeError):
        body = from_json(text)
        body = body[0] if isinstance(body, list) else body  # Gemini sends a list.
        error = body.get("error") or body
        text = str(error if isinstance(error, str) else error["message"])
    return abbreviate_text(text).rstrip(".") or "an empty body"


def _parse_retry_after(headers: Mapping[str, str]) -> float | None:
    """Return the delay in seconds that `headers` request, if any."""
    with suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    with suppress(KeyError, ValueError):
        return float(headers["retry-after"])
    with suppress(KeyError, ValueError):
        return parsedate_to_datetime(headers["retry-after"]).timestamp() - time()
    return None
