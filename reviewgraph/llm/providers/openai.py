"""Send requests to an OpenAI-compatible server through the `openai` package."""

import asyncio
import re
from collections import defaultdict
from contextlib import suppress
from importlib import import_module
from typing import Self
from urllib.parse import urlsplit

from pydantic_core import from_json
lazy import openai

from reviewgraph.llm.endpoint import Endpoint
from reviewgraph.llm.errors import (
    TIME_LIMIT_MESSAGE,
    NoAnswerError,
    RequestTimeoutError,
    TransientError,
    abbreviate_text,
)
from reviewgraph.llm.messages import Json, ModelReply, ModelRequest
from reviewgraph.llm.providers import openai_chat, openai_responses
from reviewgraph.llm.providers.openai_errors import HttpResponse, classify_error
from reviewgraph.settings import Settings

CONNECT_TIMEOUT_SECONDS = 5
OLLAMA_PORT = 11434
MIN_OUTPUT_LIMIT = 2048
_OUTPUT_LIMIT_TOO_LARGE = re.compile(
    r"max_\w*tokens.{0,80}(too large|at most|less than|range|maximum|>)|\d+ in the completion"
)


def import_sdk(api: str) -> None:
    """Import the modules that `openai` would otherwise import during the first call to `api`."""
    import_module(f"openai.resources.{api}.{api}")
    with suppress(ImportError):  # The HTTP backend is not a direct dependency.
        import_module("httpcore2")


class OpenAITransport:
    """A connection to one endpoint.

    It records the optional parameters and output limits that each model rejects, and omits or
    lowers them in later requests.
    """

    def __init__(self, endpoint: Endpoint, settings: Settings) -> None:
        self._endpoint = endpoint
        self._settings = settings
        self._api = openai_responses if endpoint.api == "responses" else openai_chat
        # Ollama ignores this parameter instead of rejecting it.
        is_ollama = urlsplit(endpoint.url).port == OLLAMA_PORT
        ignored_parameters = {"max_completion_tokens"} if is_ollama else set()
        self._unsupported_by_model: dict[str, set[str]] = defaultdict(ignored_parameters.copy)
        self._output_limit_by_model: dict[str, int] = {}
        self._client = openai.AsyncOpenAI(
            base_url=endpoint.url,
            api_key=endpoint.key or "none",  # The package requires one; keyless servers ignore it.
            max_retries=0,
            timeout=openai.Timeout(None, connect=CONNECT_TIMEOUT_SECONDS),
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._client.close()

    async def send_request(self, request: ModelRequest, output_limit: int) -> ModelReply:
        """Return a reply of at most `output_limit` tokens, or raise an error from `llm.errors`.

        Invalid credentials or settings raise UsageError.
        """
        model = request.prompt.model
        while True:
            output_limit = min(output_limit, self._output_limit_by_model.get(model, output_limit))
            unsupported = set(self._unsupported_by_model[model])
            parameters = self._api.encode_request(
                request, output_limit, self._settings.reasoning_effort, unsupported
            )
            parameters = {
                name: value
                for name, value in parameters.items()
                if value is not None and name not in unsupported
            }
            response = await self._call_api(parameters, request.remaining_seconds)
            if response.status == 200 and (reply := self._decode_reply(response.text)):
                return reply
            if response.status in (400, 422):
                rejected = [
                    name
                    for name in self._api.OPTIONAL_PARAMETERS
                    if name in response.text and name not in unsupported
                ]
                if _OUTPUT_LIMIT_TOO_LARGE.search(response.text):
                    if output_limit > MIN_OUTPUT_LIMIT:
                        self._output_limit_by_model[model] = output_limit // 2
                        continue
                elif rejected:
                    self._unsupported_by_model[model].add(rejected[0])
                    continue
            raise classify_error(response, self._endpoint.address, model)

    def _decode_reply(self, text: str) -> ModelReply | None:
        """Parse the response body `text`. Return None if it is not a valid reply.

        Proxies send HTML, partial JSON and errors with status 200.
        """
        try:
            body = from_json(text)
            return None if body.get("error") else self._api.decode_reply(body)
        except ValueError, LookupError, TypeError, AttributeError:
            return None

    async def _call_api(self, parameters: Json, remaining_seconds: float) -> HttpResponse:
        """Send `parameters`, and return the HTTP response for any status code.

        Raise `NoAnswerError` after `remaining_seconds`, `RequestTimeoutError` after the
        `request_timeout` setting, and `TransientError` on a connection error.
        """
        address = self._endpoint.address
        request_timeout = self._settings.request_timeout
        try:
            async with asyncio.timeout(min(remaining_seconds, request_timeout)):
                return HttpResponse(200, await self._api.fetch_reply(self._client, parameters))
        except openai.APIStatusError as error:
            return HttpResponse(error.status_code, error.response.text, error.response.headers)
        except TimeoutError:
            if remaining_seconds < request_timeout:
                raise NoAnswerError(TIME_LIMIT_MESSAGE) from None
            raise RequestTimeoutError(
                f"{address} did not reply within {request_timeout:g} seconds. "
                "If it is just slow, raise REVIEWGRAPH_REQUEST_TIMEOUT or lower --jobs."
            ) from None
        except openai.APIConnectionError as error:
            cause = abbreviate_text(str(error.__cause__ or "") or str(error)).rstrip(".")
            raise TransientError(
                f"The connection to {address} failed ({cause}). Check OPENAI_BASE_URL."
            ) from None
