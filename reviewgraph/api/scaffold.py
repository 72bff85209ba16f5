"""The configuration file and the GitHub workflow that `init` writes."""

import json
import re
from importlib.metadata import distribution
from pathlib import Path

from reviewgraph.api.calls import isolate_call
from reviewgraph.api.session import open_session
from reviewgraph.errors import UsageError
from reviewgraph.hosting.github.address import PROJECT_PATTERN, parse_remote_url
from reviewgraph.settings import DEFAULT_MODEL, REPOSITORY_FILE, Settings

WORKFLOW_FILE = ".github/workflows/reviewgraph.yml"
ACTION_PLACEHOLDER = "OWNER/reviewgraph@COMMIT"
CONFIG_TEMPLATE = f"""\
# reviewgraph's settings for this repository. Flags and REVIEWGRAPH_* variables take precedence.
# This file cannot set the key or the endpoint: set OPENAI_API_KEY or OPENAI_BASE_URL.

# model = "{DEFAULT_MODEL}"

# The test command, if it is not detected, and one that installs what the tests need.
# test = "python -m pytest"
# setup = "python -m pip install -e . pytest"

# Files to skip, as in .gitignore, and the lenses to use.
# exclude = ["docs/", "*.snap"]
# lenses = ["correctness", "security", "performance", "tests"]

# Exit 1 on a finding of at least this severity.
# fail_on = "high"

# A run's budget in US dollars. This file can lower the user's budget, never raise it.
# max_cost = {Settings.model_fields["max_cost"].default}
"""
WORKFLOW_TEMPLATE = """\
name: Review
on:
  pull_request:
    types: [opened, synchronize, reopened, edited]
  merge_group:
permissions: {}
concurrency: ${{ github.workflow }}-${{ github.ref }}
jobs:
  review:
    runs-on: ubuntu-latest
    permissions: { contents: read, pull-requests: write }
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with: { persist-credentials: false }
      - uses: ACTION
        with:
          openai-api-key: ${{ secrets.OPENAI_API_KEY }}
"""


@isolate_call
def write_scaffold(
    *, repository: str | Path = ".", action: str | None = None, workflow: bool = True
) -> tuple[str, ...]:
    """Write the configuration file and, if `workflow`, the workflow. Existing files are unchanged.

    `action` is the Action's `owner/repo@ref`. Return one message for each file and remaining task.
    """
    with open_session(repository) as session:
        root = session.repository.root
    workflow_messages = _write_workflow(root, action) if workflow else []
    is_created = _create_file(root, REPOSITORY_FILE, CONFIG_TEMPLATE)
    return (_format_write_status(REPOSITORY_FILE, is_created), *workflow_messages)


def render_workflow(action: str | None) -> str:
    """Return the workflow's text, which uses `action` or else a placeholder."""
    if action and not re.fullmatch(rf"{PROJECT_PATTERN}(/[\w./-]+)?@[\w./-]+", action, re.ASCII):
        raise UsageError(f"--action must have the form owner/repo@commit, not {action!r}.")
    return WORKFLOW_TEMPLATE.replace("ACTION", action or ACTION_PLACEHOLDER)


def _write_workflow(root: Path, action: str | None) -> list[str]:
    action = action or _find_installed_action()
    is_created = _create_file(root, WORKFLOW_FILE, render_workflow(action))
    messages = [_format_write_status(WORKFLOW_FILE, is_created)]
    if is_created:
        if not action:
            messages.append(
                f"In it, replace `{ACTION_PLACEHOLDER}` with reviewgraph's repository and commit."
            )
        messages.append("On GitHub, add the repository secret `OPENAI_API_KEY`.")
    return messages


def _find_installed_action() -> str | None:
    """Return the `owner/repo@commit` of this installation, if it was installed from GitHub."""
    source = json.loads(distribution("reviewgraph").read_text("direct_url.json") or "{}")
    project = parse_remote_url(source.get("url", ""))
    commit = source.get("vcs_info", {}).get("commit_id")
    return f"{project.name}@{commit}" if project and "github" in project.host and commit else None


def _format_write_status(name: str, is_created: bool) -> str:
    return f"Wrote `{name}`." if is_created else f"Kept `{name}`, which exists already."


def _create_file(root: Path, name: str, text: str) -> bool:
    """Write `text` to the file `name` under `root`. Return False if the file already exists."""
    path = root / name
    if path.exists() or path.is_symlink():
        return False
    if not path.resolve().is_relative_to(root.resolve()):
        raise UsageError(f"{name} resolves to outside the repository. Remove the symlink first.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise UsageError(f"Cannot write {name}: {error.strerror}.") from None
    return True
