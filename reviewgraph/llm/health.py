"""Check that the configured models are reachable and can call tools."""

from reviewgraph.errors import ReviewgraphError
from reviewgraph.llm.client import create_transport
from reviewgraph.llm.messages import InitialPrompt, ModelRequest
from reviewgraph.llm.tool_schemas import build_tool_definition
from reviewgraph.settings import Settings

PROBE_TIMEOUT_SECONDS = 30


async def probe_models(settings: Settings) -> str | None:
    """Request one tool call from each model, and return the first error message, if any."""
    submit = build_tool_definition("submit", "End the check.", {"type": "object", "properties": {}})
    try:
        async with create_transport(settings) as transport:
            for model in dict.fromkeys((settings.model, settings.effective_verifier_model)):
                request = ModelRequest(
                    InitialPrompt(model, (submit,), "This is a check.", "", "Call `submit`."),
                    requires_tool_call=True,
                    remaining_seconds=PROBE_TIMEOUT_SECONDS,
                )
                reply = await transport.send_request(request, 1024)
                if not (reply.calls or reply.is_truncated):
                    return f"{model} answered without calling a tool. Choose a model that can."
    except ReviewgraphError as error:
        return str(error)
    return None
