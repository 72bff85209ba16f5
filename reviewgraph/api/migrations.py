"""Migrate modules, fix a review's findings, or edit until a goal's checks pass."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from reviewgraph.api.calls import isolate_call
from reviewgraph.api.configuration import read_checkout_config, resolve_settings
from reviewgraph.api.delivery import add_pull_request_options, open_requested_pull_request
from reviewgraph.api.options import (
    EditOptions,
    MigrationOptions,
    RunOptions,
    check_options,
    to_tuple,
)
from reviewgraph.api.progress import ProgressCallback
from reviewgraph.api.results import MigrationRun
from reviewgraph.api.runs import (
    build_dry_run,
    check_run_ownership,
    find_run,
    list_repository_runs,
    start_run,
)
from reviewgraph.api.session import ApprovalCallback, Session, open_session
from reviewgraph.errors import ReviewgraphError, UsageError
from reviewgraph.settings import Settings
lazy from reviewgraph.migrate import fix
lazy from reviewgraph.migrate.patch_cache import load_cached_patches
lazy from reviewgraph.migrate.request import (
    AgentGrants,
    MigrationRequest,
    build_request,
    validate_migration,
)
lazy from reviewgraph.migrate.result import Migration
lazy from reviewgraph.migrate.scripts import attach_tool_digest
lazy from reviewgraph.migrate.spec import read_spec

NON_SPEC_OPTIONS = RunOptions.__optional_keys__ | {"agent_network", "agent_env"}
"""The options that do not override a key of a migration file."""


@isolate_call
def migrate_modules(
    task: str | Path,
    *,
    repository: str | Path = ".",
    pull_request: bool = False,
    on_progress: ProgressCallback | None = None,
    on_approval: ApprovalCallback | None = None,
    **options: Unpack[MigrationOptions],
) -> MigrationRun:
    """Migrate the files that match `paths`, and commit each module to a new branch.

    `task` describes the migration, or is the path of a YAML migration file. The plan needs
    approval: without `on_approval` or `yes`, the returned run is waiting. `pull_request` pushes the
    branch and opens a pull request.
    """
    check_options(options, MigrationOptions)
    will_run = not options.get("dry_run")
    with open_session(repository, on_progress, on_approval) as session:
        checkout = session.repository
        settings = resolve_settings(checkout, options, read_checkout_config(checkout))
        file = _find_migration_file(task, Path(repository))
        spec = read_spec(str(task), file, _get_spec_overrides(options))
        base = checkout.resolve_commit("HEAD")
        request = build_request(checkout, settings, spec, base, _build_grants(options))
        request = validate_migration(request, checkout, file, will_run=will_run)
        if pull_request and will_run:
            request = add_pull_request_options(request, checkout)
        return _run_migration(session, settings, request, options)


@isolate_call
def fix_findings(
    run_id: str | None = None,
    *,
    repository: str | Path = ".",
    only: Sequence[str] = (),
    on_progress: ProgressCallback | None = None,
    on_approval: ApprovalCallback | None = None,
    **options: Unpack[EditOptions],
) -> MigrationRun:
    """Fix the findings of the review `run_id`, by default the checkout's latest, on a new branch.

    `only` selects findings by the start of their fingerprint. Without it, the result has an `error`
    if the review was incomplete, because the unreviewed part of the change may have more bugs.
    """
    check_options(options, EditOptions)
    with open_session(repository, on_progress, on_approval) as session:
        checkout = session.repository
        settings = resolve_settings(checkout, options, read_checkout_config(checkout))
        runs = [find_run(session, run_id)] if run_id else list_repository_runs(session)
        review = fix.select_review(checkout, runs)
        check_run_ownership(checkout, review, "fix", has_id=bool(run_id))
        settings = fix.inherit_review_settings(review, settings)
        overrides, grants = _get_spec_overrides(options), _build_grants(options)
        request = fix.build_findings_request(
            checkout, settings, review, to_tuple(only), overrides, grants
        )
        incomplete_notice = fix.format_incomplete_review_notice(review)
        if request.modules:
            session.log_message(f"Fixing the findings of review {review.id} ({review.title}).")
        elif incomplete_notice:
            raise ReviewgraphError(incomplete_notice)
        else:
            session.log_message(
                f"Review {review.id} has no findings to fix. It reviewed {review.title}."
            )
        result = _run_migration(session, settings, request, options)
        if incomplete_notice and not only and result.status == "complete" and not result.exit_code:
            return replace(result, error=incomplete_notice)
        return result


@isolate_call
def fix_goal(
    goal: str,
    *,
    repository: str | Path = ".",
    paths: Sequence[str] = (),
    on_progress: ProgressCallback | None = None,
    on_approval: ApprovalCallback | None = None,
    **options: Unpack[EditOptions],
) -> MigrationRun:
    """Edit the code toward `goal` until the commands in `checks` pass, on a new branch.

    `paths` selects the files that may change: by default, all except tests and their settings.
    """
    check_options(options, EditOptions)
    if not options.get("checks"):
        raise UsageError("A goal needs `checks`: at least one command that must pass.")
    with open_session(repository, on_progress, on_approval) as session:
        checkout = session.repository
        settings = resolve_settings(checkout, options, read_checkout_config(checkout))
        overrides = _get_spec_overrides({**options, "paths": paths})
        request = fix.build_goal_request(
            checkout, settings, goal, overrides, _build_grants(options)
        )
        return _run_migration(session, settings, request, options)


def _run_migration(
    session: Session, settings: Settings, request: MigrationRequest, options: RunOptions
) -> MigrationRun:
    """Execute `request` with the patches cached by previous runs. A dry run only plans."""
    repository, is_dry_run = session.repository, bool(options.get("dry_run"))
    request = attach_tool_digest(request, repository)
    if not settings.fresh:
        request = load_cached_patches(request, repository, list_repository_runs(session))
    request = request.model_copy(update={"plan_only": is_dry_run})
    run = start_run(
        session, "migrate", request.spec.task, settings, request, [request.base], options
    )
    if not (is_dry_run and run.status == "complete"):
        return open_requested_pull_request(session, run)
    session.journal.delete_run(run.id)
    repository.store.unpin_run(run.id)
    plan = Migration.model_validate(run.result)
    return MigrationRun.from_run(session, build_dry_run("migrate", run.title, settings, plan))


def _find_migration_file(task: str | Path, directory: Path) -> Path | None:
    """Return the file that `task` names, or None for a description such as "Rewrite ci.yml"."""
    if isinstance(task, Path):
        return directory / task
    if not task.lower().endswith((".yml", ".yaml")):
        return None
    path = directory / task
    return path if len(task.split()) == 1 or path.is_file() else None


def _get_spec_overrides(options: Mapping[str, object]) -> dict[str, object]:
    """Return the non-empty `options` that override a key of a migration file."""
    return {
        name: dict(value) if isinstance(value, Mapping) else value
        for name, value in options.items()
        if name not in NON_SPEC_OPTIONS and value not in (None, (), [], {})
    }


def _build_grants(options: EditOptions) -> AgentGrants:
    """Return the permissions of an external agent, which no file can grant."""
    return AgentGrants(
        network=bool(options.get("agent_network")),
        variables=to_tuple(options.get("agent_env") or ()),
    )
