"""The model client of one run. It queues calls, charges them to the budget, and retries them."""

import asyncio
import random
import secrets
import threading
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from reviewgraph.engine.node import Node, RunContext
from reviewgraph.errors import OutOfBudgetError, ReviewgraphError, UsageError
from reviewgraph.llm.concurrency import AdaptiveLimiter, PrefixCacheWarmup
from reviewgraph.llm.endpoint import find_endpoint
from reviewgraph.llm.errors import (
    ContextOverflowError,
    ModelRateLimitError,
    NoCreditError,
    RequestTimeoutError,
    TransientError,
)
from reviewgraph.llm.messages import CHARACTERS_PER_TOKEN, ModelReply, ModelRequest, TokenCounts
from reviewgraph.llm.prices import calculate_call_usage, has_price
from reviewgraph.llm.providers.openai import OpenAITransport, import_sdk
from reviewgraph.records import Usage
from reviewgraph.settings import Settings

DEFAULT_OUTPUT_LIMIT = 16_384
OUTPUT_LIMIT_AFTER_PROSE = 2048
MIN_OUTPUT_LIMIT = 256
MAX_FAILURES_BY_ERROR = frozendict(
    {TransientError: 5, ModelRateLimitError: 6, RequestTimeoutError: 2}
)
MAX_ATTEMPTS = 30
INITIAL_BACKOFF_SECONDS = 0.25
MAX_TOTAL_BACKOFF_SECONDS = 65  # Rate limits are counted per minute.
CIRCUIT_FAILURE_THRESHOLD = 8
CIRCUIT_OPEN_SECONDS = 30  # A worker outlives a failed run, and must serve it when it is resumed.

type ReplyCallback = Callable[[ModelReply, float], None]
"""Receives a reply and the duration of its request in seconds."""


@asynccontextmanager
async def open_client(context: RunContext) -> AsyncIterator[ModelClient]:
    """Open the client that all steps of the run share."""
    settings = context.run.settings
    await asyncio.to_thread(import_libraries, settings)
    async with create_transport(settings) as transport:
        yield ModelClient(transport, settings.jobs)


def create_transport(settings: Settings) -> OpenAITransport:
    """Return the provider's transport for this machine's endpoint."""
    return OpenAITransport(find_endpoint(settings), settings)


def preload_libraries(settings: Settings) -> None:
    """Start the client's slow imports in a background thread, to overlap them with git commands."""
    if settings.has_model:
        threading.Thread(target=import_libraries, args=(settings,), name="preload").start()


def import_libraries(settings: Settings) -> None:
    """Import the price table and the provider's SDK."""
    # Prices come first: compiling their table takes 75 MB, which the SDK can then reuse.
    has_price(settings, settings.model)
    with suppress(UsageError):  # `create_transport` reports an invalid endpoint.
        import_sdk(find_endpoint(settings).api)


class ModelClient:
    """Sends requests with a concurrency limit, retries and a circuit breaker."""

    def __init__(self, transport: OpenAITransport, max_concurrency: int) -> None:
        self._transport = transport
        self._limiter = AdaptiveLimiter(max_concurrency)
        self._warmup = PrefixCacheWarmup()
        self._circuit = CircuitBreaker()
        self._reply_count = 0
        self._has_seen_tool_call = False
        """Until a reply calls a tool, a timeout is not retried and prose gets a lower limit."""

    async def request_reply(
        self, node: Node, request: ModelRequest, save_reply: ReplyCallback
    ) -> None:
        """Send `request`, and pass the reply to `save_reply`.

        The callback runs before the next `await`, so a cancellation cannot discard a paid reply.
        """
        try:
            async with self._warmup.wait_for_prefix(request.prompt):
                await self._send_with_retries(node, request, save_reply)
        except OutOfBudgetError as error:
            node.update_step(exceeded_limit=error.limit)
            raise

    async def _send_with_retries(
        self, node: Node, request: ModelRequest, save_reply: ReplyCallback
    ) -> None:
        failure_count, total_delay, previous_reply_count = 0, 0.0, self._reply_count
        attempt = 0
        while True:
            attempt += 1
            # Started conversations, and those without siblings such as a verifier's, have priority.
            is_new_sibling = attempt == 1 and not request.exchanges and request.prompt.shared_prefix
            try:
                async with self._limiter.acquire_slot(priority=1 if is_new_sibling else 0):
                    return await self._send_once(node, request, save_reply)
            except TransientError as error:
                if isinstance(error, RequestTimeoutError) and not self._has_seen_tool_call:
                    self._circuit.record_failure(error, CIRCUIT_FAILURE_THRESHOLD)
                    raise
                has_progress = self._reply_count > previous_reply_count
                if isinstance(error, ModelRateLimitError) and has_progress:
                    failure_count, total_delay, previous_reply_count = 0, 0.0, self._reply_count
                delay = _compute_retry_delay(error, failure_count)
                failure_count += 1
                total_delay += delay
                if (
                    failure_count >= MAX_FAILURES_BY_ERROR[type(error)]
                    or total_delay > MAX_TOTAL_BACKOFF_SECONDS
                    or attempt == MAX_ATTEMPTS
                ):
                    self._circuit.record_failure(error)
                    raise
                node.set_note(f"retrying in {delay:.1f} s: {error}")
                await asyncio.sleep(delay)

    async def _send_once(
        self, node: Node, request: ModelRequest, save_reply: ReplyCallback
    ) -> None:
        self._circuit.raise_if_open()
        reservation_id, usage = secrets.token_hex(8), Usage()
        output_limit, budget_error = await _reserve_budget(
            node, reservation_id, request, self._choose_output_limit(request)
        )
        try:
            self._circuit.raise_if_open()
            self._warmup.start_timer(request.prompt)
            started = time.monotonic()
            reply = await self._transport.send_request(request, output_limit)
            self._record_reply(request, reply)
            self._limiter.increase_limit()
            tokens = reply.tokens or _estimate_token_counts(request, reply)
            counts = (tokens.input, tokens.output, tokens.cache_read, tokens.cache_write)
            usage = calculate_call_usage(node.settings, request.prompt.model, *counts)
            try:
                if reply.is_truncated and budget_error:
                    raise budget_error
                _check_input_truncation(request, reply)
                save_reply(reply.model_copy(update={"tokens": tokens}), time.monotonic() - started)
            finally:
                node.add_usage(usage)
        except ModelRateLimitError:
            self._limiter.decrease_limit()
            raise
        except (NoCreditError, UsageError) as error:
            self._circuit.open_circuit(error)
            raise
        finally:
            await node.context.budget.settle_reservation(reservation_id, usage)

    def _choose_output_limit(self, request: ModelRequest) -> int:
        """Return the output token limit for `request`, doubled per truncated reply, at most twice.

        Truncated prose does not raise the limit, since more prose would not be an answer.
        """
        replies = [exchange.reply for exchange in request.exchanges]
        if replies and replies[-1].is_prose and not self._has_seen_tool_call:
            return OUTPUT_LIMIT_AFTER_PROSE
        truncated_count = sum(reply.is_truncated and not reply.is_prose for reply in replies)
        return DEFAULT_OUTPUT_LIMIT << min(2, truncated_count)

    def _record_reply(self, request: ModelRequest, reply: ModelReply) -> None:
        self._reply_count += 1
        if reply.calls:
            self._has_seen_tool_call = True
        if not reply.is_prose:
            self._circuit.reset_failures()
        elif request.requires_tool_call:
            cause = f"{request.prompt.model} keeps answering in prose."
            error = ReviewgraphError(f"{cause} Choose a --model that can call tools.")
            self._circuit.record_failure(error)


class CircuitBreaker:
    """Fails all calls for `CIRCUIT_OPEN_SECONDS` after a fatal error or too many failures."""

    def __init__(self) -> None:
        self._failure_count = 0
        self._error: ReviewgraphError | None = None
        self._opened_at = 0.0

    def record_failure(self, error: ReviewgraphError, weight: int = 1) -> None:
        self._failure_count += weight
        if self._failure_count >= CIRCUIT_FAILURE_THRESHOLD:
            # The base class prevents retries of a transient error.
            self.open_circuit(ReviewgraphError(str(error)))

    def reset_failures(self) -> None:
        self._failure_count = 0

    def open_circuit(self, error: ReviewgraphError) -> None:
        self._error, self._opened_at = error, time.monotonic()

    def raise_if_open(self) -> None:
        if self._error and time.monotonic() - self._opened_at < CIRCUIT_OPEN_SECONDS:
            raise type(self._error)(str(self._error))


def _compute_retry_delay(error: TransientError, failure_count: int) -> float:
    backoff = INITIAL_BACKOFF_SECONDS * 2.0**failure_count * random.uniform(0.75, 1.25)
    return backoff if error.retry_after is None else max(backoff / 8, error.retry_after)


async def _reserve_budget(
    node: Node, reservation_id: str, request: ModelRequest, output_limit: int
) -> tuple[int, OutOfBudgetError | None]:
    """Reserve the call's worst-case usage, halving `output_limit` until it fits the budget.

    Return the reserved output limit, and the budget error if the limit had to be lowered.
    """
    input_tokens = request.estimated_tokens * 4 // 3  # Dense code has a token per three bytes.
    model, budget_error = request.prompt.model, None
    while True:
        worst_case = calculate_call_usage(
            node.settings, model, input_tokens, output_limit, cache_write=input_tokens
        )
        try:
            await node.context.budget.reserve_usage(reservation_id, worst_case)
        except OutOfBudgetError as error:
            if output_limit <= MIN_OUTPUT_LIMIT:
                raise
            output_limit, budget_error = output_limit // 2, error
        else:
            return output_limit, budget_error


def _estimate_token_counts(request: ModelRequest, reply: ModelReply) -> TokenCounts:
    length = len(reply.text) + sum(len(call.arguments) for call in reply.calls)
    return TokenCounts(input=request.estimated_tokens, output=1 + length // CHARACTERS_PER_TOKEN)


def _check_input_truncation(request: ModelRequest, reply: ModelReply) -> None:
    """Raise ContextOverflowError if the token counts show that the server dropped input.

    Ollama silently truncates a prompt to its context size, a power of two, or omits earlier
    messages. A review of a truncated change could wrongly find nothing. A low count alone is not
    evidence, since some gateways report a constant.
    """
    if reply.tokens is None:
        return
    reported = reply.tokens.input
    previous = request.exchanges[-1].reply.tokens if request.exchanges else None
    fills_context = any(abs(reported - 2**power) <= 2**power // 100 for power in range(11, 18))
    if fills_context or (previous and reported < previous.input):
        lower_bound = sum(len("".join(text.split())) for text in request.texts) // 5
        if reported < lower_bound and lower_bound > 2048:
            raise ContextOverflowError(
                f"The server read only {reported:,} of about {request.estimated_tokens:,} input "
                "tokens. Raise its context size (for Ollama, OLLAMA_CONTEXT_LENGTH)."
            )
