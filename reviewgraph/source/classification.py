"""Classify changed files: those that a review skips, and those that can alter behaviour."""

import re
from collections.abc import Mapping, Sequence

from reviewgraph.git.diff import MAX_FILE_BYTES, FileDiff, compute_diff
from reviewgraph.git.repository import Repository
from reviewgraph.paths import (
    SLASH_COMMENT_SUFFIXES,
    is_documentation_or_metadata,
    is_test,
    matches_patterns,
)
from reviewgraph.records import Commit
from reviewgraph.source.python_ast import is_same_program

_LOCK_FILE_PATH = re.compile(
    r"""(^|/)(
        (uv|poetry|pdm|pixi|Pipfile|yarn|bun|deno|Cargo|Gemfile|composer|flake|mix|pubspec|Podfile
         |conan|renv)\.lock
        | package-lock\.json | npm-shrinkwrap\.json | packages\.lock\.json | pnpm-lock\.yaml
        | conda-lock\.yml | pylock(\.[\w-]+)?\.toml | go(\.work)?\.sum | Package\.resolved
        | gradle\.lockfile | \.terraform\.lock\.hcl
    )$""",
    re.VERBOSE,
)
_VENDORED_PATH = re.compile(
    r"(^|/)(node_modules|bower_components|_vendor|vendored|third[_-]?party)/|^vendor/"
)
_GENERATED_PATH = re.compile(
    r"(\.min\.(js|css)|\.(js|css)\.map|_pb2(_grpc)?\.pyi?|\.pb\.(go|cc|h))$"
)
_GENERATED_HEADER = re.compile(
    rb"(?im)^\W*(@generated\b|(code |this file (is|was) )?(auto-?)?generated\b.*do not edit)"
)
_HEADER_BYTES = 1000
_PATH_PATTERN_BY_REASON = frozendict(
    {"lock file": _LOCK_FILE_PATH, "vendored": _VENDORED_PATH, "generated": _GENERATED_PATH}
)
_REASON_BY_ATTRIBUTE = frozendict(
    {"linguist-generated": "generated", "linguist-vendored": "vendored"}
)
# Excludes comments that tools read: `//go:build`, `/// ```` (a doctest), `// @ts-expect-error`
# and `// Output:`.
_BLANK_OR_COMMENT = re.compile(r"\s*(?://(?: (?!@|\+build|Output).*)?)?\s*")


def alters_behaviour(repository: Repository, base: Commit, head: Commit, file: FileDiff) -> bool:
    """Return False if `file` changes only in documentation, comments or formatting."""
    names = (file.path, file.old_path)
    if all(map(is_documentation_or_metadata, names)) and not is_test(file.path):
        return ">>> " in (repository.read_text(head, file.path) or "")  # A doctest is code.
    if file.status != "modified" or file.kind != "text" or file.old_mode != file.new_mode:
        return True
    if file.path.endswith(".py"):
        old_text, new_text = (
            repository.read_text(commit, file.path) or "" for commit in (base, head)
        )
        return not is_same_program(old_text, new_text)
    if not file.path.endswith(SLASH_COMMENT_SUFFIXES) or is_test(file.path):
        return True
    changed_lines = (line.text for hunk in file.hunks for line in hunk.lines if line.kind != " ")
    return not all(map(_BLANK_OR_COMMENT.fullmatch, changed_lines))


def find_skip_reasons(
    repository: Repository, base: Commit, head: Commit, exclude: Sequence[str]
) -> dict[str, str]:
    """Return the reason, by path, for every changed file that a review skips.

    Attributes and generated-file headers are read from `base`, so a change cannot exclude itself.
    """
    files = compute_diff(repository, base, head)
    overrides = _read_linguist_overrides(repository, base, [file.path for file in files])
    reasons = {}
    for file in files:
        if matches_patterns(exclude, file.path):
            reasons[file.path] = "excluded"
        elif _is_reviewgraph_report(
            repository, base if file.status == "deleted" else head, file.path
        ):
            reasons[file.path] = "reviewgraph report"
        elif file.kind == "binary":
            reasons[file.path] = _get_binary_skip_reason(repository, base, head, file)
        elif reason := _classify_origin(repository, base, file, overrides.get(file.path, {})):
            reasons[file.path] = reason
    return reasons


def _is_reviewgraph_report(repository: Repository, commit: Commit, path: str) -> bool:
    entry = repository.find_entry(commit, path)
    return entry is not None and repository.reports.contains_blob(entry.id)


def _get_binary_skip_reason(
    repository: Repository, base: Commit, head: Commit, file: FileDiff
) -> str:
    """Return the skip reason for `file`: its size if over `MAX_FILE_BYTES`, or else `binary`."""
    entries = (repository.find_entry(base, file.old_path), repository.find_entry(head, file.path))
    sizes = [
        repository.get_object_reader().read_size(entry.id)
        for entry in entries
        if entry and entry.is_file
    ]
    return f"over {MAX_FILE_BYTES >> 20} MB" if max(sizes) > MAX_FILE_BYTES else "binary"


def _classify_origin(
    repository: Repository, base: Commit, file: FileDiff, overrides: Mapping[str, bool]
) -> str | None:
    """Return "lock file", "vendored" or "generated", or None for any other file."""
    if file.kind != "text":
        return None
    for reason, is_set in overrides.items():
        if is_set:
            return reason
    # Both paths must match, or renaming a file would hide the edits to it.
    for reason, pattern in _PATH_PATTERN_BY_REASON.items():
        if reason not in overrides and pattern.search(file.path) and pattern.search(file.old_path):
            return reason
    if "generated" not in overrides and file.status in ("modified", "deleted"):
        header = (repository.read_bytes(base, file.path) or b"")[:_HEADER_BYTES]
        if _GENERATED_HEADER.search(header):
            return "generated"
    return None


def _read_linguist_overrides(
    repository: Repository, base: Commit, paths: Sequence[str]
) -> dict[str, dict[str, bool]]:
    """Return, by path, the skip reasons that .gitattributes sets (True) or unsets (False)."""
    directories = {path[: slash.end()] for path in paths for slash in re.finditer("^|/", path)}
    contents = (
        repository.read_bytes(base, f"{directory}.gitattributes") for directory in directories
    )
    if not any(content and b"linguist-" in content for content in contents):
        return {}
    attributes = repository.read_attributes(base, paths, list(_REASON_BY_ATTRIBUTE))
    return {
        path: {
            _REASON_BY_ATTRIBUTE[name]: value not in ("unset", "false")
            for name, value in values.items()
            if value != "unspecified"
        }
        for path, values in attributes.items()
    }
