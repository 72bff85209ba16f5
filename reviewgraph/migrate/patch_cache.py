"""Reuse the patches that previous runs of the same task produced from the same files."""

from collections.abc import Sequence

from reviewgraph.engine.records import Run
from reviewgraph.git.command import GitError
from reviewgraph.git.repository import Repository
from reviewgraph.migrate.request import CachedPatch, MigrationRequest, Module
from reviewgraph.migrate.result import Migration, ModuleResult
from reviewgraph.patches.records import Patch

MAX_RUNS = 5


def load_cached_patches(
    request: MigrationRequest, repository: Repository, runs: Sequence[Run]
) -> MigrationRequest:
    """Return `request` with the reusable patches of `runs`, which are sorted newest first.

    Only runs with the same task and `tool_digest` are eligible. For each file, only the newest run
    that processed the file is used.
    """
    results = [
        Migration.model_validate(run.result)
        for run in runs
        if run.kind == "migrate"
        and isinstance(run.result, dict)
        and run.result.get("task") == request.spec.task
        and run.result.get("head")
        and run.result.get("tool_digest", "") == request.tool_digest
    ]
    cached_patches = []
    seen_keys: set[str] = set()
    for result in results[:MAX_RUNS]:
        try:
            changed_paths = set(repository.list_changed_paths(result.base, request.base))
        except GitError:  # `clean` and `git gc` have removed the commit.
            continue
        for module in result.modules:
            keys = {module.name} if request.modules else set(module.paths)
            if not module.started or seen_keys & keys:
                continue
            seen_keys |= keys
            # A fix may depend on any file, so any change invalidates it.
            is_stale = changed_paths if request.modules else changed_paths & set(module.paths)
            if not is_stale and (cached := _get_reusable_patch(request, repository, module)):
                cached_patches.append(cached)
    return request.model_copy(update={"cached_patches": tuple(cached_patches)})


def attach_cached_patches(
    request: MigrationRequest, modules: Sequence[Module]
) -> tuple[Module, ...]:
    """Return `modules`, each with its cached patch as the initial patch if `request` has one."""

    def get_key(module: Module | CachedPatch) -> tuple[str, tuple[str, ...]]:
        # The name identifies a finding, since one file can have several.
        return module.name if request.modules else "", module.paths

    updates = {
        get_key(cached): {
            "initial_patch": cached.patch,
            "is_cached": True,
            "by_codemod": cached.by_codemod,
        }
        for cached in request.cached_patches
    }
    return tuple(module.model_copy(update=updates.get(get_key(module))) for module in modules)


def _get_reusable_patch(
    request: MigrationRequest, repository: Repository, module: ModuleResult
) -> CachedPatch | None:
    if module.status != "migrated" or not module.base or not module.head:
        return None
    if request.model and module.is_ungated:
        return None
    # A run without an editor must produce its result from the codemods, which use no tokens.
    has_editor = request.model or request.spec.agent
    if request.spec.codemods and not has_editor and not module.is_codemod_only:
        return None
    try:
        repository.get_tree_id(module.head)
    except GitError:
        return None
    return CachedPatch(
        name=module.name,
        paths=module.paths,
        patch=Patch(base=module.base, head=module.head),
        by_codemod=module.is_codemod_only,
    )
