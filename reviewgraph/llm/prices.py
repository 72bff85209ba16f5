"""Compute costs from the `prices` setting, or else from the offline table in genai-prices."""

from functools import cache

lazy import genai_prices

from reviewgraph.records import Usage
from reviewgraph.settings import Settings


def calculate_call_usage(
    settings: Settings,
    model: str,
    input_tokens: int,
    output_tokens: int,
    cache_read: int = 0,
    cache_write: int = 0,
) -> Usage:
    """Return the usage and cost of one call to `model`.

    `cache_read` and `cache_write` are the input tokens read from and written to the prompt cache.
    """
    cache_read = min(cache_read, input_tokens)
    cost: float | None = None
    if price := settings.prices.get(model):
        cached_price = price.input if price.cached is None else price.cached
        uncached_cost = (input_tokens - cache_read) * price.input
        cost = (uncached_cost + cache_read * cached_price + output_tokens * price.output) / 1e6
    elif has_price(settings, model):
        cache_write = min(cache_write, input_tokens - cache_read)
        cost = _compute_list_cost(model, input_tokens, output_tokens, cache_read, cache_write)
    return Usage(
        calls=1,
        unpriced_calls=1 if cost is None else 0,
        input_tokens=input_tokens,
        cached_tokens=cache_read,
        output_tokens=output_tokens,
        cost=cost or 0,
    )


def has_price(settings: Settings, model: str) -> bool:
    return model in settings.prices or _has_list_price(model)


@cache
def _has_list_price(model: str) -> bool:
    try:
        _compute_list_cost(model, 1, 1, 0, 0)
    except LookupError:
        return False
    return True


def _compute_list_cost(
    model: str, input_tokens: int, output_tokens: int, cache_read: int, cache_write: int
) -> float:
    usage = genai_prices.Usage(
        input_tokens=input_tokens,
        output_tokens=output_tokens,
        cache_read_tokens=cache_read,
        cache_write_tokens=cache_write,
    )
    # Gateways prefix the model's name with its provider, as in `openai/gpt-5.5`.
    return float(genai_prices.calc_price(usage, model.rpartition("/")[2]).total_price)
