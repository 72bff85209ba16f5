"""Serialize function references, return values and errors for calls between machines."""

import inspect
import re
from collections.abc import Awaitable, Callable
from pkgutil import resolve_name
from typing import Any

from pydantic import ConfigDict

from reviewgraph.cluster.messages import CallResult, RemoteCall
from reviewgraph.engine.serialization import get_type_adapter
from reviewgraph.engine.steps import ApprovalPendingError, StepFailedError
from reviewgraph.errors import UsageError, describe_error
from reviewgraph.records import PipelineResult
from reviewgraph.text.masking import replace_invalid_utf8
lazy from reviewgraph.patches.branch import make_branch

type AsyncFunction = Callable[..., Awaitable[Any]]

_ALLOWED_FUNCTION = re.compile(r"reviewgraph\.(review|patches|migrate|flow)(\.[a-z]\w*)*:\w+")
_LEGACY_BRANCH_FUNCTION = "reviewgraph.migrate.branch:make_branch"
"""The only client-side step of release 0.1.0.

No other stored name needs a mapping: workers receive only calls from their own code version.
"""


class OpaqueResult(PipelineResult):
    """The partial result of any pipeline. It preserves the fields that it does not declare."""

    model_config = ConfigDict(extra="allow")


def get_function_name(function: AsyncFunction) -> str:
    return f"{function.__module__}:{function.__qualname__}"


def resolve_call(call: RemoteCall) -> tuple[AsyncFunction, Any]:
    """Return the function of `call` and its validated argument."""
    function = _resolve_function(call.function_name)
    return function, get_type_adapter(function, "input").validate_python(call.argument)


def _resolve_function(name: str) -> AsyncFunction:
    """Import `name`. Raise UsageError unless a pipeline package defines it as a coroutine."""
    if name == _LEGACY_BRANCH_FUNCTION:
        return make_branch
    function = resolve_name(name) if _ALLOWED_FUNCTION.fullmatch(name) else None
    if not (inspect.iscoroutinefunction(function) and get_function_name(function) == name):
        raise UsageError(f"{name!r} is not one of reviewgraph's steps or pipelines.")
    return function


async def execute_call(
    call: RemoteCall, invoke: Callable[[AsyncFunction, Any], Awaitable[Any]]
) -> CallResult:
    """Pass the function and argument of `call` to `invoke`, and serialize its value or error."""
    try:
        function, argument = resolve_call(call)
        value = await invoke(function, argument)
    except ApprovalPendingError as error:
        partial_json = (
            error.partial_result.model_dump(mode="json") if error.partial_result else None
        )
        return CallResult(kind="waiting", value=partial_json)
    except Exception as error:
        message = replace_invalid_utf8(describe_error(error))
        return CallResult(
            kind="usage" if isinstance(error, UsageError) else "failed", error=message
        )
    return CallResult(
        kind="done", value=get_type_adapter(function, "return").dump_python(value, mode="json")
    )


def unwrap_result(function: AsyncFunction, result: CallResult) -> Any:
    """Return the value in `result` as the return type of `function`, or raise its error."""
    match result.kind:
        case "waiting":
            raise ApprovalPendingError(
                OpaqueResult.model_validate(result.value) if result.value else None
            )
        case "usage":
            raise UsageError(result.error)
        case "failed":
            raise StepFailedError(result.error)
    return get_type_adapter(function, "return").validate_python(result.value)


def format_placeholder(step_key: str) -> str:
    """Return the text that replaces a client-side step's result until the client executes it."""
    return f"pending-{step_key[:12]}"
