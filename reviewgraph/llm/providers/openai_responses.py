"""The Responses API, which OpenAI's models need in order to both reason and call tools."""

lazy from openai import AsyncOpenAI

from reviewgraph.llm.messages import Json, ModelReply, ModelRequest, ToolCall
from reviewgraph.llm.providers.openai_usage import parse_token_counts

OPTIONAL_PARAMETERS = ("prompt_cache_breakpoint", "prompt_cache_key", "tool_choice", "include")


async def fetch_reply(client: AsyncOpenAI, parameters: Json) -> str:
    """Create a response, and return the raw body, since servers deviate from the SDK's types."""
    response = await client.responses.with_raw_response.create(**parameters)
    return response.text


def encode_request(
    request: ModelRequest, output_limit: int, effort: str | None, unsupported: set[str]
) -> Json:
    """Return the parameters for `request`, avoiding the `unsupported` optional ones."""
    prompt = request.prompt
    prefix_part: Json = {"type": "input_text", "text": prompt.shared_prefix}
    if "prompt_cache_breakpoint" not in unsupported:
        prefix_part["prompt_cache_breakpoint"] = {"mode": "explicit"}
    task_part = {"type": "input_text", "text": prompt.task}
    items: list[Json] = [
        {"role": "developer", "content": prompt.instructions},
        {"role": "user", "content": [part for part in (prefix_part, task_part) if part["text"]]},
        *request.encode_exchanges(_encode_tool_result),
    ]
    return {
        "model": prompt.model,
        "tools": [{"type": "function"} | tool for tool in prompt.tools],
        "input": [item for item in items if item.get("content") != ""],
        "max_output_tokens": output_limit,
        "reasoning": {"effort": effort} if effort else None,
        "tool_choice": "required",
        "store": False,
        "include": ["reasoning.encrypted_content"],
        "prompt_cache_key": prompt.prefix_key,
    }


def decode_reply(body: Json) -> ModelReply:
    reason = (body.get("incomplete_details") or {}).get("reason")
    is_truncated = body.get("status") == "incomplete" and reason != "content_filter"
    output = body["output"]
    parts = [part for item in output if item["type"] == "message" for part in item["content"]]
    refusal = "".join(part.get("refusal") or "" for part in parts)
    items = [] if is_truncated else list(output)
    # The API rejects a reasoning item that no message or call follows.
    while items and items[-1]["type"] == "reasoning":
        items.pop()
    return ModelReply(
        text="".join(part.get("text") or "" for part in parts),
        calls=tuple(
            ToolCall(id=item["call_id"], name=item["name"], arguments=item["arguments"] or "{}")
            for item in items
            if item["type"] == "function_call"
        ),
        refusal=refusal or ("content filter" if reason == "content_filter" else ""),
        is_truncated=is_truncated,
        items=tuple(
            {name: value for name, value in item.items() if value is not None} for item in items
        ),
        tokens=parse_token_counts(body, "input_tokens", "output_tokens"),
    )


def _encode_tool_result(call: ToolCall, text: str) -> Json:
    return {"type": "function_call_output", "call_id": call.id, "output": text}
