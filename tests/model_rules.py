"""Validate requests as real model servers do, and reject those that would leak or drop data."""

import re

COMMON_PARAMETERS = {
    "model",
    "tools",
    "tool_choice",
    "parallel_tool_calls",
    "prompt_cache_key",
    "store",
}
PARAMETERS = {
    "chat": COMMON_PARAMETERS
    | {"messages", "max_completion_tokens", "max_tokens", "reasoning_effort"},
    "responses": COMMON_PARAMETERS
    | {"input", "max_output_tokens", "reasoning", "include", "prompt_cache_options"},
}


class InvalidRequestError(Exception):
    """A request violates one of the rules."""


def check_rule(condition, rule):
    if not condition:
        raise InvalidRequestError(rule)


def check_request(request):
    """Raise InvalidRequestError if `request` violates a rule of its API."""
    body = request.body
    unknown = body.keys() - PARAMETERS[request.api]
    check_rule(not unknown, f"unsupported parameters: {unknown}")
    check_rule(None not in body.values(), "a parameter is null")
    check_rule(not {"max_tokens", "max_completion_tokens"} <= body.keys(), "two output limits")
    check_rule(not re.search("[\ud800-\udfff]", request.text), "the text is not valid Unicode")
    for tool in body.get("tools", ()):
        check_rule(
            ("function" in tool) == (request.api == "chat"), "a tool in the other API's form"
        )
        tool = tool.get("function", tool)
        check_rule(re.fullmatch(r"[\w-]{1,64}", tool["name"]), "an invalid tool name")
        check_rule(tool["parameters"].get("type") == "object", "a schema's root must be an object")
        if tool.get("strict"):
            check_rule("anyOf" not in tool["parameters"], "anyOf at a schema's root")
            _check_strict_schema(tool["parameters"], 0)
    if request.api == "chat":
        _check_chat_request(request)
    else:
        _check_responses_request(request)


def _check_strict_schema(schema, depth):
    check_rule(depth <= 10, "a schema is over 10 levels deep")
    check_rule(
        not schema.keys() & {"allOf", "oneOf", "not", "if", "default"}, f"not strict: {schema}"
    )
    check_rule(schema.keys() & {"type", "anyOf", "$ref"}, f"a schema without a type: {schema}")
    check_rule("$ref" not in schema or len(schema) == 1, "$ref cannot have other keywords")
    properties = schema.get("properties", {})
    if "object" in schema.get("type", ""):
        check_rule(
            schema.get("additionalProperties") is False, "additionalProperties must be false"
        )
        check_rule(set(schema.get("required", ())) == set(properties), "a property is not required")
    if "array" in schema.get("type", ""):
        check_rule("items" in schema, "an array without items")
        _check_strict_schema(schema["items"], depth)
    for inner in (*schema.get("anyOf", ()), *schema.get("$defs", {}).values()):
        _check_strict_schema(inner, depth)
    for inner in properties.values():
        _check_strict_schema(inner, depth + 1)


def _check_chat_request(request):
    pending_call_ids = set()
    for message in request.items:
        if message["role"] == "tool":
            check_rule(
                message["tool_call_id"] in pending_call_ids, "a tool result without its call"
            )
            pending_call_ids.remove(message["tool_call_id"])
            continue
        check_rule(not pending_call_ids, "a tool call without its result")
        check_rule(message.get("content") or message.get("tool_calls"), "an empty message")
        check_rule(message.get("tool_calls") != [], "an empty list of tool calls")
        for call in message.get("tool_calls") or ():
            if call["id"].startswith("call_"):
                check_rule("extra_content" in call, "a tool call lost its thought signature")
            pending_call_ids.add(call["id"])
    check_rule(not pending_call_ids, "a tool call without its result")


def _check_responses_request(request):
    body, items = request.body, request.items
    check_rule(body.get("store") is False, "the provider would store the code for 30 days")
    check_rule(body.get("max_output_tokens", 16) >= 16, "max_output_tokens is under 16")
    check_rule(len(body.get("prompt_cache_key", "")) <= 64, "prompt_cache_key is too long")
    for item, next_item in zip(items, [*items[1:], {}], strict=True):
        if item.get("type") == "reasoning":
            check_rule(item.get("encrypted_content"), "reasoning without its encrypted content")
            check_rule(next_item.get("type") in ("message", "function_call"), "reasoning alone")
        if item.get("role") == "assistant":
            check_rule("phase" in item, "an assistant message lost its phase")
    calls = [item["call_id"] for item in items if item.get("type") == "function_call"]
    results = [item["call_id"] for item in items if item.get("type") == "function_call_output"]
    check_rule(sorted(calls) == sorted(results), "tool calls and results do not pair up")
    parts = [
        part for item in items if isinstance(item.get("content"), list) for part in item["content"]
    ]
    check_rule(sum("prompt_cache_breakpoint" in part for part in parts) <= 4, "over 4 breakpoints")
