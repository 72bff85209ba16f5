"""Check that no file still imports a file that a module deleted or renamed."""

import posixpath
import re
from collections.abc import Sequence

from reviewgraph.git.renames import PACKAGE_ENTRY_NAMES, get_module_name
from reviewgraph.git.repository import Repository
from reviewgraph.patches.command_output import sanitize_output
from reviewgraph.patches.records import CheckFailure
from reviewgraph.records import Commit
from reviewgraph.source.imports import ImportResolver


def check_removed_imports(
    repository: Repository, head: Commit, changed_paths: Sequence[str]
) -> CheckFailure | None:
    """Return a failure if a file in `head` imports one of `changed_paths` that no longer exists."""
    deleted = {path for path in changed_paths if not repository.find_entry(head, path)}
    available = {_get_import_path(path) for path in changed_paths if path not in deleted}
    removed = {path for path in deleted if _get_import_path(path) not in available}
    if not removed:
        return None
    # The string "config.json" must not count as an import of config.py.
    files = {*repository.list_files(head), *removed}
    imports = ImportResolver(
        files, lambda path: repository.read_bytes(head, path), follows_strings=False
    )
    importers = {
        match.path
        for name in set(map(get_module_name, removed))
        for match in repository.search_files(head, rf"\b{re.escape(name)}\b")
    }
    stale_imports = [
        f"{importer} imports {path}"
        for importer in sorted(importers)
        for path in imports.resolve_imports(importer)
        if path in removed
    ]
    if not stale_imports:
        return None
    return CheckFailure(
        cause="removes a file that is still imported",
        detail=sanitize_output("\n".join(stale_imports)),
    )


def _get_import_path(path: str) -> str:
    """Return the import path of the file `path`: `a/b` for `a/b.ts` and for `a/b/index.js`."""
    stem = posixpath.splitext(path)[0]
    return posixpath.dirname(stem) if posixpath.basename(stem) in PACKAGE_ENTRY_NAMES else stem
