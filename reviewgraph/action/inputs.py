"""Read the workflow event and the Action's inputs, and reject unsafe combinations."""

import json
import os
import re
import time
from pathlib import Path
from typing import Any, NamedTuple

from reviewgraph.action.outputs import print_log
from reviewgraph.api.options import ReviewOptions
from reviewgraph.errors import UsageError
from reviewgraph.hosting.github.address import find_token, parse_address
from reviewgraph.hosting.github.client import GitHubClient
from reviewgraph.hosting.github.pull_requests import parse_pull_request, read_pull_request
from reviewgraph.hosting.records import PullRequestMetadata
from reviewgraph.records import SEVERITIES, Commit, Severity
from reviewgraph.settings import NO_MODEL, load_user_settings

QUEUE_BRANCH = re.compile(r"refs/heads/gh-readonly-queue/.+/pr-(\d+)-[0-9a-f]+")
POLL_DELAYS = (1, 2, 4, 6, 8)
"""The seconds between requests while the API still returns the state before the event."""
ANALYZERS_ONLY = (
    "Analyzers only: a pull request from {} gets no secrets, so no model read it and nothing "
    "was posted. A maintainer can ask for a full review."
)


class ActionInputs(NamedTuple):
    """The arguments for `review_pull_request`, and a notice for the step summary."""

    number: int
    post: bool
    head: str | None
    merge_group: tuple[Commit, Commit] | None
    options: ReviewOptions
    notice: str
    """The reason why only the analyzers run, or an empty string."""


def read_inputs() -> ActionInputs:
    """Return the review that the event and the inputs request, or raise UsageError."""
    trigger = os.environ["GITHUB_EVENT_NAME"]
    event = json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes())
    pull = _find_pull_request(event)
    post, options = _parse_boolean("post"), _read_options()
    has_key = os.environ.get("OPENAI_API_KEY") or os.environ.get("OPENAI_BASE_URL")
    notice = ""
    if pull.is_fork:
        _check_fork_safety(trigger)
        notice = ANALYZERS_ONLY.format("a fork") if trigger == "pull_request" else ""
    elif os.environ.get("GITHUB_ACTOR") == "dependabot[bot]" and not has_key:
        notice = ANALYZERS_ONLY.format("Dependabot")
    if notice:
        options["model"] = NO_MODEL
    elif not has_key and (options["model"] or load_user_settings().model) != NO_MODEL:
        raise UsageError(
            "The Action has no model key. Add the secret OPENAI_API_KEY and pass it as "
            "`openai-api-key`, or set `model: none` to run only the analyzers."
        )
    if group := event.get("merge_group"):
        merge_group = group["base_sha"], group["head_sha"]
        return ActionInputs(pull.number, False, None, merge_group, options, notice)
    head = _resolve_head(event, pull)
    return ActionInputs(pull.number, post and not notice, head, None, options, notice)


def _get_input(name: str) -> str:
    return os.environ.get(f"INPUT_{name.upper().replace('-', '_')}", "").strip()


def _read_options() -> ReviewOptions:
    """Return the Action's inputs that override a setting. An omitted input is None."""
    return ReviewOptions(
        model=_get_input("model") or None,
        fail_on=_parse_fail_on(),
        max_cost=_parse_max_cost(),
        setup=_get_input("setup") or None,
        test=_get_input("test") or None,
        run_tests=None if _parse_boolean("run-tests") else False,
    )


def _resolve_head(event: Any, pull: PullRequestMetadata) -> str | None:
    """Return the commit that `pull` must be at: the event's head, or else the `commit` input."""
    commit = _get_input("commit")
    if not (event_head := _get_event_head(event, pull)):
        return commit or None
    if not event_head.startswith(commit.lower()):
        raise UsageError(f"`commit` is {commit}, but the event is for {event_head}.")
    _wait_until_api_matches_event(event, pull.number, event_head)
    return event_head


def _parse_fail_on() -> Severity | None:
    value = _get_input("fail-on")
    severity = next((severity for severity in SEVERITIES if severity == value.lower()), None)
    if value and not severity:
        choices = ", ".join(SEVERITIES)
        raise UsageError(f"The Action's `fail-on` must be one of {choices}, not {value!r}.")
    return severity


def _parse_max_cost() -> float | None:
    value = _get_input("max-cost")
    try:
        return float(value) if value else None
    except ValueError:
        raise UsageError(f"The Action's `max-cost` must be a number, not {value!r}.") from None


def _parse_boolean(name: str) -> bool:
    """Parse the input `name`, whose default is true."""
    value = _get_input(name).lower()
    if value not in ("", "true", "false"):
        raise UsageError(f"The Action's `{name}` must be true or false.")
    return value != "false"


def _find_pull_request(event: Any) -> PullRequestMetadata:
    """Return the pull request that `event` or the `pull-request` input names."""
    if group := event.get("merge_group"):
        if not (match := QUEUE_BRANCH.fullmatch(group["head_ref"])):
            raise UsageError(f"The merge queue branch {group['head_ref']} names no pull request.")
        return _fetch_pull_request(match[1])
    if _get_input("pull-request"):
        return _fetch_pull_request(_get_input("pull-request"))
    if "pull_request" not in event:
        raise UsageError("This event has no pull request. Set the Action's `pull-request` input.")
    return parse_pull_request(event["pull_request"])


def _fetch_pull_request(target: str) -> PullRequestMetadata:
    address = parse_address(target, [])
    if address.project.lower() != os.environ["GITHUB_REPOSITORY"].lower():
        raise UsageError(f"{address} is not a pull request of this repository.")
    with GitHubClient(address.server, find_token(address.server), print_log) as github:
        return read_pull_request(github, address)


def _get_event_head(event: Any, pull: PullRequestMetadata) -> str | None:
    """Return the head of `pull` that `event` refers to, or None for other events."""
    match event:
        case {"pull_request": {"number": number, "head": {"sha": str(commit)}}} if (
            number == pull.number
        ):
            return commit
        case {"workflow_run": {"head_branch": branch, "head_sha": str(commit)}} if (
            branch == pull.head_branch
        ):
            return commit
        case {"ref": ref, "after": str(commit)} if ref == f"refs/heads/{pull.head_branch}":
            return commit
    return None


def _wait_until_api_matches_event(event: Any, number: int, head: str) -> None:
    """Poll until pull request `number` is at `head` and has the base branch that `event` set.

    Raise UsageError if the API still returns the previous state after POLL_DELAYS.
    """
    old_base = event.get("changes", {}).get("base", {}).get("ref", {}).get("from")
    if old_base and old_base == event["pull_request"]["base"]["ref"]:
        old_base = None
    for delay in (0, *POLL_DELAYS):
        time.sleep(delay)
        pull = _fetch_pull_request(str(number))
        if pull.head_commit != head:
            mismatch = f"This event is for {head}, but GitHub reports {pull.head_commit}."
        elif pull.base_branch == old_base:
            mismatch = f"This event replaced the base {old_base}, but GitHub still reports it."
        else:
            return
    raise UsageError(f"{mismatch} Unless the pull request has changed since, run the job again.")


def _check_fork_safety(trigger: str) -> None:
    """Raise UsageError unless it is safe to run a fork's code on the event `trigger`.

    Only a user with write access can dispatch a workflow or queue a merge.
    """
    if trigger not in ("pull_request", "workflow_dispatch", "merge_group"):
        raise UsageError(
            f"A fork's code is never run on {trigger}. "
            "Use pull_request, or workflow_dispatch for a full review."
        )
    if trigger == "workflow_dispatch" and len(_get_input("commit")) < 40:
        raise UsageError("A fork's full review needs `commit`: the full id of the head you read.")
    if not load_user_settings().sandbox:
        raise UsageError("A fork's code is never run without the sandbox.")
