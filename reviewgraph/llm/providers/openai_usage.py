"""Parse the token counts of both OpenAI APIs, which differ only in their field names."""

from reviewgraph.llm.messages import Json, TokenCounts


def parse_token_counts(body: Json, input_field: str, output_field: str) -> TokenCounts | None:
    """Return the token counts in the response `body`, or None if the server reported none."""
    usage = body.get("usage") or {}
    if (usage.get(input_field) or 0) <= 0:
        return None
    details = usage.get(f"{input_field}_details") or {}
    # Some servers count reasoning tokens only in the total.
    non_input_tokens = (usage.get("total_tokens") or 0) - usage[input_field]
    return TokenCounts(
        input=usage[input_field],
        output=max(usage.get(output_field) or 0, non_input_tokens, 0),
        cache_read=details.get("cached_tokens") or 0,
        cache_write=details.get("cache_write_tokens") or 0,
    )
