"""Estimates of token usage and diff coverage, from the requests that a model server received."""

import json
import re
from collections.abc import Sequence
from itertools import accumulate

from tests.model_server import Request

CHARACTERS_PER_TOKEN = 4
CACHE_BLOCK_TOKENS = 128
MIN_CACHED_TOKENS = 1024
CACHE_READ_PRICE_FACTOR = 0.1
CACHE_WRITE_PRICE_FACTOR = 1.25
ADDED_LINE_PATTERN = re.compile(r"^(?:\d+ )?\+(.*)", re.MULTILINE)


def serialize_prompt(request: Request) -> str:
    """Return the tool schemas and the messages of `request` as one string."""
    return json.dumps(request.body.get("tools", [])) + request.text


def estimate_input_tokens(requests: Sequence[Request]) -> int:
    return sum(len(serialize_prompt(request)) for request in requests) // CHARACTERS_PER_TOKEN


def estimate_billed_tokens(requests: Sequence[Request]) -> int:
    """Return the cost of `requests` in full-price input tokens, simulating a prefix cache.

    A prompt enters the cache when its reply starts.
    """
    cache_time_by_prefix: dict[int, float] = {}
    total = 0.0
    for request in sorted(requests, key=lambda request: request.started):
        prompt = serialize_prompt(request)
        token_count = len(prompt) / CHARACTERS_PER_TOKEN
        cached_tokens = 0
        for prefix in _hash_prefixes(prompt):
            cache_time = cache_time_by_prefix.get(prefix, float("inf"))
            if cache_time <= request.started:
                cached_tokens += CACHE_BLOCK_TOKENS
            cache_time_by_prefix[prefix] = min(cache_time, request.ended)
        if cached_tokens < MIN_CACHED_TOKENS:
            cached_tokens = 0
        factor = CACHE_WRITE_PRICE_FACTOR if token_count >= MIN_CACHED_TOKENS else 1
        total += cached_tokens * CACHE_READ_PRICE_FACTOR + (token_count - cached_tokens) * factor
    return round(total)


def _hash_prefixes(prompt: str) -> list[int]:
    """Return a hash for every prefix of `prompt` that ends at a cache block boundary."""
    size = CACHE_BLOCK_TOKENS * CHARACTERS_PER_TOKEN
    blocks = (prompt[start : start + size] for start in range(0, len(prompt) - size + 1, size))
    return list(accumulate(blocks, lambda prefix, block: hash((prefix, block)), initial=0))[1:]


def compute_line_coverage(added_lines: Sequence[str], requests: Sequence[Request]) -> float:
    """Return the fraction of `added_lines` that occur, marked with `+`, in any of `requests`."""
    sent_lines = {
        line.strip() for request in requests for line in ADDED_LINE_PATTERN.findall(request.text)
    }
    return sum(line in sent_lines for line in added_lines) / len(added_lines)
