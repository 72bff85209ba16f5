import pytest

from reviewgraph.cluster.messages import RemoteCall
from reviewgraph.cluster.rpc import get_function_name, resolve_call
from reviewgraph.engine.steps import execute_step
from reviewgraph.errors import UsageError
from reviewgraph.patches.branch import BranchRequest, find_unused_branch_name, make_branch


def parse_stored_call(function_name, argument=None):
    """Return a call from its JSON fields in a log."""
    parameters = {"run": "0" * 8, "serial": 1, "decisions": {}, "yes": False}
    fields = {"key": "", "name": ["branch"], "function": function_name, "value": argument}
    return RemoteCall.model_validate({"terms": parameters, **fields})


@pytest.mark.parametrize(
    "function_name",
    [
        "asyncio:sleep",
        "reviewgraph.cluster.engine:publish_event",  # outside the pipeline packages
        get_function_name(find_unused_branch_name),  # not a coroutine function
        f"reviewgraph.patches.stack:{execute_step.__name__}",  # imported there, not defined
        "reviewgraph.patches.branch:asyncio.sleep",
    ],
)
def test_function_is_rejected_unless_pipeline_package_defines_it(function_name):
    with pytest.raises(UsageError, match="not one of reviewgraph's steps"):
        resolve_call(parse_stored_call(function_name))


@pytest.mark.parametrize(
    "function_name", ["reviewgraph.migrate.branch:make_branch", get_function_name(make_branch)]
)
def test_branch_step_resolves_by_name_in_release_0_1_0_and_by_current_name(function_name):
    argument = {"name": "result", "base": "a" * 40, "commits": [["b" * 40, "Message"]]}
    assert resolve_call(parse_stored_call(function_name, argument)) == (
        make_branch,
        BranchRequest(name="result", base="a" * 40, commits=(("b" * 40, "Message"),)),
    )
