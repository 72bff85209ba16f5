"""Run a flow file."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Unpack

from pydantic import JsonValue

from reviewgraph.api.calls import isolate_call
from reviewgraph.api.configuration import read_checkout_config, resolve_settings
from reviewgraph.api.options import RunOptions, check_options, get_setting_overrides, to_tuple
from reviewgraph.api.progress import ProgressCallback
from reviewgraph.api.results import FlowRun
from reviewgraph.api.runs import build_dry_run, start_run
from reviewgraph.api.session import ApprovalCallback, open_session
from reviewgraph.settings import load_settings
lazy from reviewgraph.flow import drawing
lazy from reviewgraph.flow.inputs import read_inputs
lazy from reviewgraph.flow.request import build_flow_request, read_flow, require_model


@isolate_call
def run_flow(
    path: str | Path,
    *,
    repository: str | Path = ".",
    inputs: Mapping[str, JsonValue] | Sequence[str] = (),
    branch: str | None = None,
    on_progress: ProgressCallback | None = None,
    on_approval: ApprovalCallback | None = None,
    **options: Unpack[RunOptions],
) -> FlowRun:
    """Run the flow file at `path`, and commit what its steps change to a new `branch`.

    `inputs` maps the flow's input names to values, or is a sequence of `NAME=VALUE` strings.
    """
    check_options(options, RunOptions)
    is_dry_run = options.get("dry_run")
    with open_session(repository, on_progress, on_approval) as session:
        checkout = session.repository
        config = read_checkout_config(checkout)
        settings = resolve_settings(checkout, options, config)
        file = read_flow(Path(repository, path), checkout.root)
        values = read_inputs(file.flow, _format_inputs(inputs), will_run=not is_dry_run)
        title = file.flow.name
        if is_dry_run:
            run = build_dry_run("flow", title, settings, drawing.build_flow_plan(file.flow))
        else:
            is_model_requested = load_settings(get_setting_overrides(options), config).has_model
            require_model(file, settings, is_model_requested)
            request = build_flow_request(file, checkout, settings, values, branch)
            run = start_run(session, "flow", title, settings, request, request.commits, options)
        return FlowRun.from_run(session, run)


def _format_inputs(inputs: Mapping[str, JsonValue] | Sequence[str]) -> Sequence[str]:
    """Return `inputs` as `NAME=VALUE` strings, with JSON for each value that is not a string."""
    if not isinstance(inputs, Mapping):
        return to_tuple(inputs)
    return [
        f"{name}={value if isinstance(value, str) else json.dumps(value)}"
        for name, value in inputs.items()
        if value is not None
    ]
