"""Run a `command` step. Its standard output is its result."""

import asyncio
from contextlib import suppress

from pydantic import JsonValue
from pydantic_core import from_json
from tenacity import AsyncRetrying, retry_if_result, stop_after_attempt, wait_exponential

from reviewgraph.agent.tools import is_path_writable
from reviewgraph.engine.node import Node
from reviewgraph.flow.expressions import encode_json
from reviewgraph.flow.jobs import CommandJob
from reviewgraph.flow.result import MAX_RESULT_CHARS, StepOutcome
from reviewgraph.flow.result_schemas import find_schema_violation
from reviewgraph.flow.shell import format_assignments
from reviewgraph.git.commits import EditError
from reviewgraph.git.renames import is_temporary_file
from reviewgraph.git.repository import Repository
from reviewgraph.patches.command_output import SHELL_ERROR, find_crash, sanitize_output
from reviewgraph.patches.user_commands import has_command_passed
from reviewgraph.sandbox.user_tools import mount_user_tools
from reviewgraph.source.preservation import apply_command_changes
from reviewgraph.text.formatting import format_list
from reviewgraph.text.masking import (
    contains_placeholder,
    mask_and_list_secrets,
    mask_values,
    truncate_middle,
)
from reviewgraph.workspace.testing.results import FAILING_STATUSES, Execution
from reviewgraph.workspace.workspace import Workspace, open_workspace

STDOUT_FILE = "flow-stdout"
FIRST_RETRY_DELAY_SECONDS = 0.5


async def run_command(node: Node, job: CommandJob) -> StepOutcome:
    """Run the command of `job`, and retry it with exponential backoff up to `job.retries` times."""
    workspace = await node.context.get_resource(open_workspace)
    retrying = AsyncRetrying(
        retry=retry_if_result(lambda outcome: outcome.status != "passed"),
        stop=stop_after_attempt(job.retries + 1),
        wait=wait_exponential(multiplier=FIRST_RETRY_DELAY_SECONDS),
        before_sleep=lambda state: node.set_note(f"retry {state.attempt_number} of {job.retries}"),
        retry_error_callback=lambda state: state.outcome and state.outcome.result(),
    )
    outcome: StepOutcome = await retrying(_run_attempt, workspace, job)
    node.set_note(outcome.reason.partition("\n")[0] or "passed")
    return outcome


async def _run_attempt(workspace: Workspace, job: CommandJob) -> StepOutcome:
    # Values are in `job.variables`, not in the script, so a result cannot cause a file mount.
    mounts = mount_user_tools(job.script, workspace.repository.root)
    preamble = f'set -e; exec >"$REVIEWGRAPH_OUT/{STDOUT_FILE}"; '
    execution = await workspace.run_command(
        job.start,
        f"{preamble}{format_assignments(job.variables)}{mounts.command}",
        timeout=job.timeout or workspace.settings.test_timeout,
        keep_changes=job.writes != (),
        artifact_names=[STDOUT_FILE],
        readable=mounts.readable,
    )
    stdout = execution.artifacts.get(STDOUT_FILE, b"").decode("utf-8-sig", "replace").strip()
    masked_stdout, secrets = mask_and_list_secrets(stdout)
    secrets += [value for value in job.secrets if value in masked_stdout]
    masked_stdout = mask_values(masked_stdout, secrets)
    result = _parse_stdout(stdout, job)
    outcome = StepOutcome(result=result)
    if secrets:
        outcome = StepOutcome(
            result=_parse_stdout(masked_stdout, job),
            secrets=tuple(sorted(set(secrets))),
            unmasked_result=result,
        )
    error = _find_execution_error(job, execution) or _find_result_error(
        job, stdout, result, secrets
    )
    if not error:
        return await asyncio.to_thread(
            _commit_changes, workspace.repository, job, execution, outcome
        )
    output = sanitize_output(mask_values(f"{masked_stdout}\n{execution.output}", job.secrets))
    failed_test_count = sum(status in FAILING_STATUSES for status in execution.tests.values())
    return outcome.mark_failed(f"{error}\n{output}".strip(), failure_count=failed_test_count or 1)


def _find_execution_error(job: CommandJob, execution: Execution) -> str:
    """Return the reason that `execution` counts as failed, or an empty string."""
    if not has_command_passed(job.script, execution):
        if execution.stop_reason:
            return f"Stopped: {execution.stop_reason}."
        return f"Exit code {execution.exit_code}."
    if execution.commit != job.start and (crash := find_crash(execution)):
        return f"The command {crash} after changing files, although it exited with 0."
    if SHELL_ERROR.search(execution.output):
        return "The shell reported an error, although the command exited with 0."
    return ""


def _find_result_error(job: CommandJob, stdout: str, result: JsonValue, secrets: list[str]) -> str:
    """Return the reason that `result` is invalid, with `secrets` masked, or an empty string."""
    if len(stdout) > MAX_RESULT_CHARS and (job.result_schema or _is_bracketed(stdout)):
        return f"Its result is over the limit of {MAX_RESULT_CHARS:,} characters."
    if job.result_schema and (violation := find_schema_violation(job.result_schema, result)):
        detail = truncate_middle(mask_values(violation, secrets), 300)
        return f"What it printed does not match the schema: {detail}"
    return ""


def _is_bracketed(stdout: str) -> bool:
    """Return whether `stdout` starts and ends like a JSON array or object."""
    return stdout[:1] + stdout[-1:] in ("[]", "{}")


def _parse_stdout(stdout: str, job: CommandJob) -> JsonValue:
    """Parse `stdout` as JSON if it is unambiguously JSON. A version such as 1.10 stays text."""
    if len(stdout) <= MAX_RESULT_CHARS and (job.result_schema or {}).get("type") != "string":
        with suppress(ValueError):
            value: JsonValue = from_json(stdout, allow_inf_nan=False)
            if job.result_schema or _is_bracketed(stdout) or encode_json(value) == stdout:
                return value
    return truncate_middle(stdout, MAX_RESULT_CHARS)


def _commit_changes(
    repository: Repository, job: CommandJob, execution: Execution, outcome: StepOutcome
) -> StepOutcome:
    """Commit the command's changes that `job.writes` allows, and add the commit to `outcome`."""
    if execution.commit == job.start:
        return outcome
    changed_paths = [
        path
        for path in repository.list_changed_paths(job.start, execution.commit)
        if not is_temporary_file(path) or repository.find_entry(job.start, path)
    ]
    allowed_paths = [path for path in changed_paths if is_path_writable(job.writes, path)]
    if corrupted_paths := _find_written_placeholders(repository, job, execution, allowed_paths):
        return outcome.mark_failed(
            f"It wrote a masked or truncated result to {format_list(corrupted_paths)}, "
            "so its changes are discarded. Pass that text between the steps in a file."
        )
    try:
        head, _ = apply_command_changes(
            repository, job.start, execution.commit, allowed_paths, job.script
        )
    except EditError as error:
        return outcome.mark_failed(f"Its changes were discarded: {error}")
    dropped_paths = format_list(sorted(set(changed_paths) - set(allowed_paths)))
    notes = (f"Changes outside `writes` were dropped: {dropped_paths}",) if dropped_paths else ()
    commit = None if head == job.start else head
    return outcome.model_copy(update={"commit": commit, "notes": notes})


def _find_written_placeholders(
    repository: Repository, job: CommandJob, execution: Execution, paths: list[str]
) -> list[str]:
    """Return the `paths` into which the command copied a mask or a truncation marker."""
    if not any(map(contains_placeholder, job.variables.values())):
        return []
    return [
        path
        for path in paths
        if contains_placeholder(repository.read_text(execution.commit, path) or "")
        and not contains_placeholder(repository.read_text(job.start, path) or "")
    ]
