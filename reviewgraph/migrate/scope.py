"""Restrict a draft to the files that its module may change, and revert the rest."""

import posixpath
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from reviewgraph.git.renames import (
    find_inseparable_paths,
    find_renamed_paths,
    is_temporary_file,
    read_changes,
)
from reviewgraph.git.repository import Repository
from reviewgraph.migrate.request import Module
from reviewgraph.paths import is_runner_setting, is_test, matches_patterns
from reviewgraph.records import Commit

TOOL_STATE_FILES = (".*", "*.log")
"""Patterns of the state files and logs that coding agents and other tools create."""
COMPILED_FILES = ("*.pyc", "*.o", "*.so", "*.class", "*.map", "*.tsbuildinfo")


class ConfinedChanges(NamedTuple):
    """A draft, split into its allowed and its reverted changes."""

    commit: Commit
    """A commit with only the allowed changes."""
    allowed_paths: tuple[str, ...]
    reverted_paths: tuple[str, ...]
    missing_paths: tuple[str, ...]
    """The subset of `reverted_paths` without which `commit` is incomplete."""


def confine_changes(
    repository: Repository, module: Module, start: Commit, commit: Commit
) -> ConfinedChanges:
    """Reduce `start..commit` to the changes that `module` may make."""
    changed = repository.list_changed_paths(start, commit) if commit != start else ()
    module_paths = set(module.paths)
    repro = module.evidence.repro if module.evidence else None
    repro_paths = {file.path for file in repro.files} - module_paths if repro else set()

    def is_allowed(path: str) -> bool:
        if path in module_paths:
            return True
        if path in repro_paths or is_runner_setting(path):
            return False
        is_new = repository.find_entry(start, path) is None
        if module.writable is None:
            return is_new or not is_test(path)
        return is_new and matches_patterns(module.writable, path) and not is_temporary_file(path)

    allowed = tuple(filter(is_allowed, changed))
    required = find_inseparable_paths(repository, start, commit, allowed)
    new_paths = {
        path for path in changed if repository.find_entry(start, path) is None
    } - repro_paths
    if module.writable:
        # The new file of a rename or a split belongs to the module, whatever its name.
        allowed += tuple(
            path for path in required if path in new_paths and not is_runner_setting(path)
        )
    disallowed = set(changed) - set(allowed)
    reverted = sorted(
        path for path in disallowed - repro_paths if path in required or not is_temporary_file(path)
    )
    missing = set(required) | _find_unowned_paths(repository, start, commit, reverted)
    tree = repository.get_tree_id(
        repository.copy_paths(start, commit, allowed) if disallowed else commit
    )
    return ConfinedChanges(
        # Squash to one commit on `start`, so that equal trees have equal commit ids.
        commit=repository.commit_tree(start, tree),
        allowed_paths=allowed,
        reverted_paths=tuple(reverted),
        missing_paths=tuple(path for path in reverted if path in missing),
    )


def _find_unowned_paths(
    repository: Repository, start: Commit, commit: Commit, reverted_paths: list[str]
) -> set[str]:
    """Return the new files in `reverted_paths` that derive from no file of another module."""
    new_paths = {
        path
        for path in reverted_paths
        if repository.find_entry(start, path) is None
        and not matches_patterns(TOOL_STATE_FILES, path)
    }
    if not new_paths:
        return set()
    # A command that ignores {paths} also creates the new files of all other modules.
    new_paths -= find_renamed_paths(
        read_changes(repository, start, commit, reverted_paths), Counter()
    )
    stems = set(map(strip_extension, repository.list_files(start)))
    return {
        path
        for path in new_paths
        if stems.isdisjoint((strip_extension(path), strip_extension(strip_extension(path))))
    }


def find_ignored_outputs(module: Module, ignored: Iterable[str]) -> list[str]:
    """Return the `ignored` new files that `module` may add, except tool state and build output."""
    directories = set(map(posixpath.dirname, module.paths))
    return [
        path
        for path in ignored
        if posixpath.dirname(path) in directories
        and matches_patterns(module.writable or (), path)
        and not (
            is_temporary_file(path) or matches_patterns((*TOOL_STATE_FILES, *COMPILED_FILES), path)
        )
    ]


def strip_extension(path: str) -> str:
    """Return `path` without its extension, so `a.js` and `a.ts` both give `a`."""
    return posixpath.splitext(path)[0]
