"""The tool schemas that a flow's agents receive.

Class names, field names, docstrings and descriptions in this module are sent to the model and are
part of the reply cache's key.
"""

from reviewgraph.agent.role import ToolName
from reviewgraph.llm.messages import Json
from reviewgraph.records import Record

SUMMARY_SCHEMA: Json = {
    "type": "object",
    "properties": {"summary": {"type": "string", "description": "What you found, or did."}},
    "required": ["summary"],
}
DELEGATE_DESCRIPTION = (
    "Hand a subtask to another agent, and wait for its answer. It starts from your files and sees "
    "nothing of this conversation. Its changes become yours, and its turns count as yours."
)


class Subtask(Record):
    task: str
    tools: tuple[ToolName, ...] | None = None
    """Some of your own tools. By default, all of them."""
