"""The planning step: group the selected files into modules, order them and estimate the cost."""

import asyncio
import posixpath
import re
from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from reviewgraph.engine.node import Node
from reviewgraph.errors import UsageError
from reviewgraph.git.repository import Repository
from reviewgraph.llm.messages import CHARACTERS_PER_TOKEN
from reviewgraph.llm.prices import calculate_call_usage
from reviewgraph.migrate.dependencies import attach_test_files, order_modules
from reviewgraph.migrate.patch_cache import attach_cached_patches
from reviewgraph.migrate.preflight import verify_commands_start
from reviewgraph.migrate.request import MigrationRequest, Module, format_group_name
from reviewgraph.migrate.result import SkippedFile
from reviewgraph.migrate.scope import strip_extension
from reviewgraph.migrate.selection import select_files
from reviewgraph.migrate.spec import Spec
from reviewgraph.patches.user_commands import find_passing_groups
from reviewgraph.paths import PROJECT_FILES, matches_patterns
from reviewgraph.records import Record, Usage
from reviewgraph.settings import Settings
from reviewgraph.source.imports import ImportResolver
from reviewgraph.workspace.testing.baseline import get_baseline
from reviewgraph.workspace.workspace import Workspace, open_workspace

SHARED_MODULE_NAME = "shared files"
MAX_MODULES = 10_000
ESTIMATED_PROMPT_TOKENS = 1500
ESTIMATED_REPLY_TOKENS = 1000
ESTIMATED_EDITOR_TURNS = 3


class MigrationPlan(Record):
    """The result of the planning step. An alias is the name in stored runs."""

    modules: tuple[Module, ...] = ()
    """The modules to run concurrently, in dependency order."""
    shared_module: Annotated[Module | None, Field(alias="last")] = None
    """The module of shared files, which runs after all others are integrated."""
    shared_done_paths: Annotated[tuple[str, ...], Field(alias="last_done")] = ()
    """The files of `shared_module` that the `done` command applies to."""
    done_modules: Annotated[tuple[Module, ...], Field(alias="done")] = ()
    """The modules on which the `done` command already passes."""
    deferred_modules: Annotated[tuple[Module, ...], Field(alias="later")] = ()
    """The modules beyond the `pilot` limit."""
    estimate: Usage | None = None
    skipped: tuple[SkippedFile, ...] = ()

    @property
    def scheduled_modules(self) -> tuple[Module, ...]:
        """All modules that this run processes, in order."""
        return (*self.modules, self.shared_module) if self.shared_module else self.modules


async def create_plan(node: Node, request: MigrationRequest) -> MigrationPlan:
    """Plan the modules of `request`, and verify that its commands can start."""
    workspace = await node.context.get_resource(open_workspace)
    repository = workspace.repository
    test_files = (await get_baseline(node, request.base)).selectable_files
    files = await asyncio.to_thread(repository.list_files, request.base)
    imports = ImportResolver(files, lambda path: repository.read_bytes(request.base, path))
    if request.modules is None:
        plan = await _plan_selected_files(workspace, request, files, imports)
    else:
        plan = MigrationPlan(modules=request.modules)
        if request.modules:
            await verify_commands_start(workspace, request, request.modules[0].paths)
    modules = await asyncio.to_thread(attach_test_files, plan.modules, test_files, imports)
    update: dict[str, object] = {"modules": attach_cached_patches(request, modules)}
    if plan.shared_module:
        (update["shared_module"],) = attach_cached_patches(request, [plan.shared_module])
    plan = _apply_pilot_limit(plan.model_copy(update=update), request.spec.pilot)
    uncached = [module for module in plan.scheduled_modules if not module.is_cached]
    usage = await asyncio.to_thread(_estimate_usage, repository, request, node.settings, uncached)
    node.set_note(f"{len(uncached)} modules to migrate, {len(plan.done_modules)} already done")
    return plan.model_copy(update={"estimate": usage})


async def _plan_selected_files(
    workspace: Workspace, request: MigrationRequest, files: Sequence[str], imports: ImportResolver
) -> MigrationPlan:
    """Plan the files that `--paths` selects. Project files go into the shared module."""
    spec, base = request.spec, request.base
    paths, skipped = await asyncio.to_thread(select_files, workspace.repository, base, spec)
    shared_patterns = (*PROJECT_FILES, *spec.shared)
    modules = _group_files(
        request, [path for path in paths if not matches_patterns(shared_patterns, path)]
    )
    project_paths = [path for path in paths if matches_patterns(shared_patterns, path)]
    all_modules = modules + [_build_module(spec, path, [path]) for path in project_paths]
    await verify_commands_start(workspace, request, all_modules[0].paths)
    done_names: set[str] = set()
    if spec.done:
        paths_by_name = {module.name: module.paths for module in all_modules}
        done_names = await find_passing_groups(workspace, base, spec.done, paths_by_name)
    shared_done_paths = tuple(path for path in project_paths if path not in done_names)
    shared_paths = {
        *shared_done_paths,
        *(path for path in files if matches_patterns(spec.shared, path)),
    }
    shared_module = _build_module(spec, SHARED_MODULE_NAME, sorted(shared_paths))
    remaining = [module for module in modules if module.name not in done_names]
    done_names -= shared_paths
    return MigrationPlan(
        modules=tuple(await asyncio.to_thread(order_modules, remaining, imports, spec)),
        shared_module=shared_module.model_copy(update={"tests": None}) if shared_paths else None,
        shared_done_paths=shared_done_paths,
        skipped=tuple(file for file in skipped if file.path not in shared_paths),
        done_modules=tuple(module for module in all_modules if module.name in done_names),
    )


def _group_files(request: MigrationRequest, paths: Sequence[str]) -> list[Module]:
    """Group `paths` by file or by directory. Files that a previous run joined remain one module."""
    is_by_file = request.spec.by == "file"
    ungrouped = dict.fromkeys(paths)
    groups: dict[str, list[str]] = {}
    for cached in request.cached_patches:
        if is_by_file and len(cached.paths) > 1 and ungrouped.keys() >= set(cached.paths):
            groups[format_group_name(cached.paths)] = list(cached.paths)
            for path in cached.paths:
                del ungrouped[path]
    for path in ungrouped:
        name = path if is_by_file else f"{posixpath.dirname(path) or '.'}/"
        groups.setdefault(name, []).append(path)
    if len(groups) > MAX_MODULES:
        raise UsageError(
            f"--paths selects {len(groups):,} modules, and the limit is {MAX_MODULES:,}. "
            "Narrow --paths, or use --by directory."
        )
    return [_build_module(request.spec, name, files) for name, files in sorted(groups.items())]


def _build_module(spec: Spec, name: str, paths: Sequence[str]) -> Module:
    """Return the module `name` with `paths`, and set the patterns of the files that it may add.

    A directory module may add any file in its directory. Other modules may add a file that differs
    from one of `paths` only in its extension.
    """
    writable: tuple[str, ...]
    if name.endswith("/"):
        writable = (f"{_escape_pattern(name.removeprefix('./'))}*",)
    else:
        writable = tuple(f"{_escape_pattern(strip_extension(path))}.*" for path in paths)
    return Module(name=name, paths=tuple(paths), writable=writable, hint=spec.collect_hints(paths))


def _escape_pattern(path: str) -> str:
    """Return a gitignore pattern that matches `path` literally, from the repository's root."""
    return "/" + re.sub(r"([\\*?\[\]])", r"\\\1", path)


def _apply_pilot_limit(plan: MigrationPlan, limit: int | None) -> MigrationPlan:
    """Defer all modules after the first `limit` uncached ones, including the shared module."""
    uncached_indexes = [index for index, module in enumerate(plan.modules) if not module.is_cached]
    if not limit or len(uncached_indexes) < limit:
        return plan
    end = uncached_indexes[limit] if len(uncached_indexes) > limit else len(plan.modules)
    return plan.model_copy(
        update={
            "modules": plan.modules[:end],
            "shared_module": None,
            "deferred_modules": plan.scheduled_modules[end:],
        }
    )


def _estimate_usage(
    repository: Repository, request: MigrationRequest, settings: Settings, modules: Sequence[Module]
) -> Usage | None:
    """Estimate the usage of one round per module and of the final review. None without a model."""
    if request.model is None:
        return None
    spec = request.spec
    prompt_tokens, reply_tokens = ESTIMATED_PROMPT_TOKENS, ESTIMATED_REPLY_TOKENS
    calls: list[Usage] = []
    for module in modules:
        size = sum(len(repository.read_bytes(request.base, path) or b"") for path in module.paths)
        tokens = size // CHARACTERS_PER_TOKEN
        if spec.agent is None:
            editor_call = calculate_call_usage(
                settings, request.model, prompt_tokens + tokens, reply_tokens
            )
            calls += [editor_call] * ESTIMATED_EDITOR_TURNS
        gate_tokens = prompt_tokens + tokens // 4
        gate_call = calculate_call_usage(
            settings, settings.effective_verifier_model, gate_tokens, reply_tokens
        )
        calls += [gate_call] * spec.reviewers
        if spec.review:
            calls.append(calculate_call_usage(settings, request.model, tokens, reply_tokens // 4))
    return sum(calls, Usage())
