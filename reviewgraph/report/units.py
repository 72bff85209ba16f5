"""Format durations, timestamps, token counts and costs."""

import time
from collections.abc import Sequence
from functools import reduce
from operator import add

from reviewgraph.engine.records import Step
from reviewgraph.records import Usage
from reviewgraph.text.formatting import format_count


def sum_usage(steps: Sequence[Step]) -> Usage:
    """Sum the usage of `steps` field by field, which is fast enough for every live frame.

    `sum` compensates for rounding, so its cost would differ from the one that the budget counts.
    """
    columns = {name: [getattr(step.usage, name) for step in steps] for name in Usage.model_fields}
    return Usage(**{name: reduce(add, values, 0) for name, values in columns.items()})


def format_duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, remainder = divmod(round(seconds), 60)
    return (
        f"{minutes} min {remainder} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"
    )


def format_timestamp(timestamp: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(timestamp))


def format_cost(usage: Usage) -> str:
    """Format the cost of `usage` in US dollars. An unknown price is never reported as free."""
    if usage.unpriced_calls and not usage.cost:
        return "price unknown"
    amount = f"${usage.cost:.3f}" if 0 < usage.cost < 0.1 else f"${usage.cost:,.2f}"
    return f"over {amount}" if usage.unpriced_calls else amount


def format_tokens_and_cost(usage: Usage, *, short: bool = False) -> str:
    """Format the tokens and the cost of `usage`, or return "" if both are zero.

    With `short`, return only the cost, or the tokens if the cost is zero.
    """
    if not usage.tokens and not usage.cost:
        return ""
    tokens = format_count(usage.tokens, "token")
    if short:
        return format_cost(usage) if usage.cost else tokens
    return f"{tokens}, {format_cost(usage)}"


def format_usage(usage: Usage) -> str:
    """Format the calls, tokens and cost of `usage`, or return "" if no model was called."""
    calls = format_count(usage.calls, "model call") if usage.calls else ""
    reused = f"{usage.reused_calls:,} reused from earlier runs" if usage.reused_calls else ""
    return ", ".join(filter(None, [calls, reused, format_tokens_and_cost(usage)]))
