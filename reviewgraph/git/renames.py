"""Find the files that must be committed with a change, such as the other side of a rename."""

import posixpath
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from reviewgraph.git.encoding import BOM, decode_text
from reviewgraph.git.objects import SYMLINK
from reviewgraph.git.repository import Repository
from reviewgraph.paths import matches_patterns
from reviewgraph.records import Commit

TEMPORARY_FILE_PATTERNS = ("__pycache__/", ".*_cache/", "*.bak", "*.orig", "*~", ".coverage")
# Punctuation, comments, imports and module metadata recur in unrelated files.
BOILERPLATE = re.compile(r"\W*$|#|//|/?\*|(?:import|from|use|using|package)\b|__\w+__ *=")
IMPORT = re.compile(r"\b(?:import|from|require\w*|include|source|use|mod)\b")
PACKAGE_ENTRY_NAMES = ("__init__", "index", "mod")


class FileChange(NamedTuple):
    """A file's content before and after a change. None means that it does not exist."""

    old: bytes | None
    new: bytes | None


type Changes = Mapping[str, FileChange]


def is_temporary_file(path: str) -> bool:
    return matches_patterns(TEMPORARY_FILE_PATTERNS, path)


def read_changes(
    repository: Repository, before: Commit, after: Commit, paths: Iterable[str]
) -> dict[str, FileChange]:
    """Read both versions of `paths`. A symbolic link has its target as its content."""

    def read_blob(commit: Commit, path: str) -> bytes | None:
        entry = repository.find_entry(commit, path)
        if entry is None or not (entry.is_file or entry.mode == SYMLINK):
            return None
        return repository.get_object_reader(commit).read_content(entry.id)

    return {path: FileChange(read_blob(before, path), read_blob(after, path)) for path in paths}


def count_code_lines(*contents: bytes | None) -> Counter[str]:
    """Count the stripped lines of `contents` that are not boilerplate."""
    return Counter(line for line in _split_lines(contents) if not BOILERPLATE.match(line))


def find_inseparable_paths(
    repository: Repository, before: Commit, after: Commit, retained: Collection[str]
) -> list[str]:
    """Return the other paths of `before..after` that the changes to `retained` depend on."""
    others = set(repository.list_changed_paths(before, after)).difference(retained)
    if not (retained and others):
        return []
    return find_required_paths(
        read_changes(repository, before, after, retained),
        read_changes(repository, before, after, others),
        (*repository.list_files(before), *retained),
    )


def find_required_refused_paths(
    repository: Repository, before: Commit, after: Commit, refused: Collection[str]
) -> tuple[str, ...]:
    """Return the `refused` paths that `after` lacks and that `before..after` may depend on.

    Their content is unknown, so all are returned if the change has a net loss of code lines.
    """
    absent = [path for path in refused if repository.find_entry(after, path) is None]
    if not absent:
        return ()
    changes = read_changes(repository, before, after, repository.list_changed_paths(before, after))
    old_lines = count_code_lines(*(change.old for change in changes.values()))
    new_lines = count_code_lines(*(change.new for change in changes.values()))
    if new_lines.total() < old_lines.total():
        return tuple(absent)
    return tuple(find_referenced_paths(changes, absent))


def find_required_paths(retained: Changes, others: Changes, existing: Collection[str]) -> list[str]:
    """Return the paths in `others` that the changes in `retained` depend on.

    Those are files that code moved to or from, and new files that `retained` refers to. `existing`
    lists the files that remain if `others` is dropped.
    """
    old_lines = count_code_lines(*(change.old for change in retained.values()))
    new_lines = count_code_lines(*(change.new for change in retained.values()))
    removed_lines, added_lines = old_lines - new_lines, new_lines - old_lines
    deleted = {path: change.old for path, change in retained.items() if change.new is None}
    is_replaced = any(change.old is None for change in retained.values())
    remaining = tuple(retained.keys() - deleted.keys())
    unrelated_renames = find_renamed_paths(others, removed_lines)
    required, new_paths = [], []
    for path, (old, new) in others.items():
        if old is None and new in deleted.values() and not is_replaced:
            required.append(path)
        elif path in unrelated_renames or is_temporary_file(path) or _is_backup(path, remaining):
            continue
        elif _has_majority_overlap(
            count_code_lines(new) - count_code_lines(old), removed_lines
        ) or (new is None and _has_majority_overlap(count_code_lines(old), added_lines)):
            required.append(path)
        elif old is None:
            new_paths.append(path)
    if deleted and not is_replaced:
        # A translated file shares no line with its source, and may not share its name.
        names = set(map(get_module_name, deleted))
        required += [path for path in new_paths if get_module_name(path) in names]
        if not required and len(new_paths) <= 2 * len(deleted):
            required += new_paths
    existing_names = set(map(get_module_name, existing)) if new_paths else set()
    unambiguous = [path for path in new_paths if get_module_name(path) not in existing_names]
    return sorted({*required, *find_referenced_paths(retained, unambiguous)})


def find_renamed_paths(changes: Changes, competing_lines: Counter[str]) -> set[str]:
    """Return the new files in `changes` that replace a file that `changes` deletes.

    A file that shares at least as many lines with `competing_lines` is excluded.
    """
    deleted = {path: change.old for path, change in changes.items() if change.new is None}
    stems = {posixpath.splitext(path)[0] for path in deleted}
    deleted_lines = count_code_lines(*deleted.values())
    renamed = set()
    for path, (old, new) in changes.items():
        if old is None and deleted:
            lines = count_code_lines(new)
            is_closer = (lines & deleted_lines).total() > (lines & competing_lines).total()
            if is_closer or posixpath.splitext(path)[0] in stems:
                renamed.add(path)
    return renamed


def find_referenced_paths(changes: Changes, paths: Collection[str]) -> list[str]:
    """Return those of `paths` that a line added by `changes` imports or names."""
    if not paths:
        return []
    added = set(_split_lines(change.new for change in changes.values()))
    added -= set(_split_lines(change.old for change in changes.values()))
    imported = set(re.findall(r"[\w-]+", "\n".join(filter(IMPORT.search, added))))
    file_names = set(re.findall(r"[\w.-]*\.\w+", "\n".join(added)))
    return [
        path
        for path in paths
        if get_module_name(path) in imported or posixpath.basename(path) in file_names
    ]


def get_module_name(path: str) -> str:
    """Return the name that imports use for `path`: `b` for `a/b.py` and `a/b/__init__.py`."""
    directory, file_name = posixpath.split(path)
    name = file_name.partition(".")[0] or file_name
    return posixpath.basename(directory) if directory and name in PACKAGE_ENTRY_NAMES else name


def _split_lines(contents: Iterable[bytes | None]) -> list[str]:
    texts = (decode_text(content).removeprefix(BOM) for content in contents if content)
    return [line.strip() for text in texts for line in text.splitlines()]


def _is_backup(path: str, originals: Iterable[str]) -> bool:
    return any(path.startswith((f"{original}.", f"{original}-")) for original in originals)


def _has_majority_overlap(lines: Counter[str], source: Counter[str]) -> bool:
    """Return whether at least half of `lines` occur in `source`."""
    return bool(lines) and 2 * (lines & source).total() >= lines.total()
