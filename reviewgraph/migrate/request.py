"""The input of the migration pipeline, and its validation before a run starts."""

import operator
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from pydantic import Field

from reviewgraph.errors import UsageError
from reviewgraph.git.repository import Repository
from reviewgraph.git.run_ownership import get_snapshot_parent
from reviewgraph.migrate.spec import Spec
from reviewgraph.patches.branch import derive_branch_name
from reviewgraph.patches.records import Patch
from reviewgraph.paths import matches_patterns
from reviewgraph.records import Commit, Record
from reviewgraph.review.records import Evidence
from reviewgraph.sandbox.user_tools import PATHS_PLACEHOLDER
from reviewgraph.settings import Settings
from reviewgraph.text.formatting import format_list


class AgentGrants(Record):
    """The permissions of an external agent. Only the command line can set them, never a file."""

    network: bool = False
    variables: tuple[str, ...] = ()
    """Names of environment variables. Their values are read on the machine that runs the agent."""


class Module(Record):
    """A unit of work: files that are edited, checked and committed together."""

    name: str
    paths: tuple[str, ...]
    """The module's files. A test or a runner setting may change only if it is listed here."""
    writable: tuple[str, ...] | None = ()
    """Patterns of the new files that the module may add. None permits changes to any file."""
    needs: tuple[str, ...] = ()
    """The modules whose results this module starts from."""
    requires: tuple[str, ...] = ()
    """The subset of `needs` without which this module is not attempted."""
    tests: tuple[str, ...] | None = ()
    """Test files to run in addition to the covering tests, or None for the full suite."""
    importers: tuple[str, ...] = ()
    """Test files to run if no test covers the module."""
    hint: str = ""
    evidence: Evidence | None = None
    """For a finding: its evidence, which must no longer reproduce after the fix."""
    good_commit: Annotated[Commit | None, Field(alias="sound")] = None
    """For a finding: a commit from before the bug was introduced."""
    initial_patch: Annotated[Patch | None, Field(alias="seed")] = None
    """A patch to check before any codemod or editor runs."""
    is_cached: Annotated[bool, Field(alias="carried")] = False
    """Whether `initial_patch` is a previous run's result, which has passed the gate already."""
    by_codemod: bool = Field(default=False, exclude_if=operator.not_)
    """Whether only codemods produced the cached patch. If so, they rerun to verify the patch."""


class CachedPatch(Record):
    """The patch with which a previous run of the same task migrated the same files."""

    name: str
    paths: tuple[str, ...]
    patch: Patch
    by_codemod: bool = Field(default=False, exclude_if=operator.not_)


class PullRequestOptions(Record):
    """The options of the pull request to open for the result."""

    base: str | None
    """The target branch, or None for the default branch."""


class MigrationRequest(Record):
    """The input of the migration pipeline."""

    spec: Spec
    base: Commit
    model: str | None
    """None if the run uses no model."""
    modules: tuple[Module, ...] | None = None
    """Explicit modules, in order. If None, they are planned from `spec.paths`."""
    cached_patches: Annotated[tuple[CachedPatch, ...], Field(alias="carried")] = ()
    grants: AgentGrants = AgentGrants()
    branch: str | None = None
    """The branch to create, or None to leave the result as a commit."""
    pull_request: PullRequestOptions | None = None
    snapshot_parent: Annotated[Commit | None, Field(alias="uncommitted_on")] = None
    """The parent of `base`, if `base` is a snapshot of uncommitted work."""
    approval: str | None = "plan"
    """The name of the approval question for the plan, or None to proceed without approval."""
    plan_only: bool = False
    tool_digest: str = Field(default="", exclude_if=operator.not_)
    """A digest of the codemods, the agent and their scripts. Empty if there are none."""
    outside_scripts: dict[str, str] = Field(default_factory=dict, exclude_if=operator.not_)
    """The SHA-256 of each codemod or agent script outside the repository, by path."""
    notes: tuple[str, ...] = ()


def format_group_name(names: Sequence[str]) -> str:
    """Return the name of the module that combines the modules `names`."""
    return names[0] if len(names) == 1 else f"{names[0]} and {len(names) - 1} more"


def build_request(
    repository: Repository, settings: Settings, spec: Spec, base: Commit, grants: AgentGrants
) -> MigrationRequest:
    """Build the request for `migrate` or `fix`. Raise `UsageError` if an option is invalid."""
    if spec.final_check and PATHS_PLACEHOLDER in spec.final_check:
        raise UsageError(
            f"--final-check runs once, on the whole result, so it takes no {PATHS_PLACEHOLDER}."
        )
    if (grants.network or grants.variables) and not spec.agent:
        raise UsageError("--agent-network and --agent-env require --agent CMD.")
    for name in grants.variables:
        read_agent_variable(name)
    for path in spec.examples:
        if repository.read_bytes(base, path) is None:
            raise UsageError(f"The example {path!r} is not a committed file. Commit it first.")
    if spec.branch:
        repository.check_new_branch(spec.branch)
    is_head = base == repository.resolve_commit("HEAD")
    return MigrationRequest(
        spec=spec.model_copy(update={"exclude": (*spec.exclude, *settings.exclude)}),
        base=base,
        model=settings.model if settings.has_model else None,
        grants=grants,
        branch=spec.branch or derive_branch_name(spec.task),
        snapshot_parent=None if is_head else get_snapshot_parent(repository, base),
    )


def validate_request(request: MigrationRequest, will_run: bool) -> None:
    """Raise `UsageError` unless `request` has the options that `migrate` needs and `fix` does not.

    An editor is required only if `will_run` is true, so that a dry run works without a model.
    """
    spec = request.spec
    if not spec.paths:
        raise UsageError("Specify the files to migrate, for example: --paths 'src/**/*.py'.")
    if spec.done and PATHS_PLACEHOLDER not in spec.done:
        raise UsageError(
            f"--done checks one module at a time, so it needs {PATHS_PLACEHOLDER}. "
            "For a command on the whole result, use --final-check."
        )
    if will_run and not spec.codemods:
        require_editor(request, "--codemod or --agent")


def validate_migration(
    request: MigrationRequest, repository: Repository, file: Path | None, will_run: bool
) -> MigrationRequest:
    """Validate `request` and the checkout, and return `request` with a note on untracked files.

    The checkout must have no uncommitted work, except for the migration file `file`.
    """
    validate_request(request, will_run)
    rows = repository.git.with_settings(GIT_OPTIONAL_LOCKS="0").read_fields(
        "status", "--porcelain", "-z", "--no-renames", "-uall", "--ignore-submodules=dirty"
    )
    spec_path = file and file.resolve()
    states = {row[3:]: row[:2] for row in rows if repository.root / row[3:] != spec_path}
    patterns = (*request.spec.paths, *request.spec.shared)
    dirty_paths = [
        path for path, state in states.items() if state != "??" or matches_patterns(patterns, path)
    ]
    if dirty_paths:
        raise UsageError(
            "The checkout has uncommitted work, which a migration would exclude: "
            f"{format_list(dirty_paths)}. Commit it, or run `git stash -u`."
        )
    if not states:
        return request
    note = f"Untracked files are excluded from the migration: {format_list(list(states))}."
    return request.model_copy(update={"notes": (*request.notes, note)})


def require_editor(request: MigrationRequest, alternative_options: str) -> None:
    """Raise `UsageError` if `request` has neither a model nor an agent."""
    if not (request.model or request.spec.agent):
        raise UsageError(
            "Nothing can make the change: no model or agent is configured. "
            f"Set OPENAI_API_KEY or OPENAI_BASE_URL, or pass {alternative_options}."
        )


def read_agent_variable(name: str) -> str:
    """Return the value of the environment variable that `--agent-env name` passes to the agent."""
    if name not in os.environ:
        raise UsageError(f"--agent-env {name}: that variable is not set. Export it first.")
    return os.environ[name]
