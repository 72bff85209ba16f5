"""Select the files that match `--paths`, and record why any of them is skipped."""

import re
from typing import NamedTuple

from reviewgraph.errors import UsageError
from reviewgraph.git.command import Git
from reviewgraph.git.encoding import BOM, decode_text, is_utf16_or_utf32
from reviewgraph.git.objects import SUBMODULE, SYMLINK
from reviewgraph.git.repository import Repository
from reviewgraph.migrate.result import SkippedFile
from reviewgraph.migrate.spec import Spec
from reviewgraph.paths import matches_patterns
from reviewgraph.records import Commit
from reviewgraph.source.preservation import find_conversions
from reviewgraph.text.formatting import format_list, sanitize_text

WIDE_ENCODING = "UTF-16 or UTF-32 text, which must be converted to UTF-8 first"
LFS_POINTER = "version https://git-lfs.github.com/spec/"
BINARY_PROBE_LENGTH = 8000


class FileSelection(NamedTuple):
    """The files to migrate, and the matching files that are skipped."""

    paths: list[str]
    skipped: list[SkippedFile]


def select_files(repository: Repository, commit: Commit, spec: Spec) -> FileSelection:
    """Return the files in `commit` that `spec` selects.

    Raise `UsageError` if a pattern matches nothing, or if no file can be migrated.
    """
    rows = repository.get_store_git(commit).read_fields("ls-tree", "-rz", commit)
    modes = {row.partition("\t")[2]: row.partition(" ")[0] for row in rows}
    for pattern in (*spec.paths, *spec.shared, *spec.hints, *spec.needs):
        if not pattern.startswith("!") and not any(
            matches_patterns([pattern], path) for path in modes
        ):
            raise UsageError(
                f"No committed file matches {pattern!r}. Patterns are written as in .gitignore, "
                "from the repository's root: `git ls-files` lists the files."
            )
    converts_encoding = find_conversions(spec.request_text).encoding
    selection = FileSelection([], [])
    for path, mode in modes.items():
        names = [path, *_list_submodule_paths(repository, path)] if mode == SUBMODULE else [path]
        if not any(matches_patterns(spec.paths, name) for name in names):
            continue
        if matches_patterns(spec.exclude, path):
            reason = "excluded"
        elif mode in (SYMLINK, SUBMODULE):
            reason = "symbolic link" if mode == SYMLINK else "submodule"
        else:
            content = repository.read_bytes(commit, path) or b""
            text = decode_text(content).removeprefix(BOM).replace("\r\n", "\n")
            if "\0" in text[:BINARY_PROBE_LENGTH]:
                reason = "binary (contains a NUL byte)"
            elif text.startswith(LFS_POINTER):
                reason = "stored in Git LFS"
            elif spec.contains and not re.search(spec.contains, text, re.MULTILINE):
                continue
            elif is_utf16_or_utf32(content) and not converts_encoding:
                reason = WIDE_ENCODING
            else:
                selection.paths.append(_require_utf8_name(path))
                continue
        selection.skipped.append(SkippedFile(path=sanitize_text(path), reason=reason))
    if not selection.paths:
        message = "--exclude and --contains leave no text file of --paths. Change or remove them."
        if skipped := [f"{file.path} ({file.reason})" for file in selection.skipped]:
            message = (
                f"--paths selects no file that can be migrated. Skipped: {format_list(skipped)}."
            )
        raise UsageError(message)
    return selection


def _list_submodule_paths(repository: Repository, path: str) -> list[str]:
    """Return the submodule's directory and, if it is checked out, the files in it."""
    directory = repository.root / path
    if not (directory / ".git").exists():
        return [f"{path}/"]
    listing = Git(directory).try_command("ls-tree", "-rz", "--name-only", "HEAD") or ""
    return [f"{path}/{name}" for name in listing.split("\0")]


def _require_utf8_name(path: str) -> str:
    if re.search("[\ud800-\udfff]", path):
        raise UsageError(f"The name {path!r} is not UTF-8. Rename the file, or use --exclude.")
    return path
