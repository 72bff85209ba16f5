"""The Chat Completions API, which every OpenAI-compatible server supports."""

import json
from contextlib import suppress

from pydantic_core import from_json
lazy from openai import AsyncOpenAI

from reviewgraph.llm.messages import Json, ModelReply, ModelRequest, ToolCall
from reviewgraph.llm.providers.openai_usage import parse_token_counts

OPTIONAL_PARAMETERS = ("tool_choice", "strict", "max_completion_tokens")


async def fetch_reply(client: AsyncOpenAI, parameters: Json) -> str:
    """Create a completion, and return the raw body, since servers deviate from the SDK's types."""
    response = await client.chat.completions.with_raw_response.create(**parameters)
    return response.text


def encode_request(
    request: ModelRequest, output_limit: int, effort: str | None, unsupported: set[str]
) -> Json:
    """Return the parameters for `request`, avoiding the `unsupported` optional ones."""
    prompt = request.prompt
    messages: list[Json] = [
        {"role": "system", "content": prompt.instructions},
        {"role": "user", "content": prompt.user_message},
        *request.encode_exchanges(_encode_tool_result),
    ]
    tools = [
        {name: value for name, value in tool.items() if name not in unsupported}
        for tool in prompt.tools
    ]
    limit_name = "max_tokens" if "max_completion_tokens" in unsupported else "max_completion_tokens"
    return {
        "model": prompt.model,
        "tools": [{"type": "function", "function": tool} for tool in tools],
        "messages": [message for message in messages if message.get("content") != ""],
        limit_name: output_limit,
        "reasoning_effort": effort,
        "tool_choice": "required" if request.requires_tool_call else None,
    }


def decode_reply(body: Json) -> ModelReply:
    choice = body["choices"][0]
    message, finish_reason = choice["message"], choice.get("finish_reason")
    is_truncated = finish_reason == "length"
    text = message.get("content") or ""
    if isinstance(text, list):
        text = "".join(part.get("text", "") for part in text)
    raw_calls = [] if is_truncated else message.get("tool_calls") or []
    calls = tuple(_decode_tool_call(index, raw_call) for index, raw_call in enumerate(raw_calls))
    # Sending truncated text back would fill the context.
    history_text = "" if is_truncated else text
    item: Json = {"role": "assistant", "content": history_text or (None if calls else "(no reply)")}
    if calls:
        item["tool_calls"] = list(map(_encode_tool_call, calls, raw_calls, strict=True))
        for name in ("reasoning_content", "reasoning_details"):
            if message.get(name):
                item[name] = message[name]
    filter_refusal = "content filter" if finish_reason == "content_filter" else ""
    return ModelReply(
        text=text,
        calls=calls,
        refusal=message.get("refusal") or filter_refusal,
        is_truncated=is_truncated,
        items=(item,),
        tokens=parse_token_counts(body, "prompt_tokens", "completion_tokens"),
    )


def _encode_tool_result(call: ToolCall, text: str) -> Json:
    return {"role": "tool", "tool_call_id": call.id, "content": text}


def _decode_tool_call(index: int, raw_call: Json) -> ToolCall:
    arguments = raw_call["function"].get("arguments") or "{}"
    return ToolCall(
        id=raw_call.get("id") or f"tool{index:05}",
        name=raw_call["function"]["name"],
        arguments=arguments if isinstance(arguments, str) else json.dumps(arguments),
    )


def _encode_tool_call(call: ToolCall, raw_call: Json) -> Json:
    """Return `call` as later requests send it, with the signature from `raw_call`."""
    # Servers parse previous arguments to render their chat template, and fail on invalid JSON.
    arguments = call.arguments if _is_json_object(call.arguments) else "{}"
    function = {"name": call.name, "arguments": arguments}
    encoded: Json = {"id": call.id, "type": "function", "function": function}
    if signature := raw_call.get("extra_content"):
        encoded["extra_content"] = signature
    return encoded


def _is_json_object(text: str) -> bool:
    with suppress(ValueError):
        return isinstance(from_json(text), dict)
    return False
