"""Detect a push that changed code related to a finding, and so may have fixed it indirectly."""

import keyword
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from pathlib import PurePosixPath

from reviewgraph.paths import PACKAGE_SCOPED_SUFFIXES, is_test, is_text_document
from reviewgraph.records import Commit
from reviewgraph.review.context import ChangeContext
from reviewgraph.review.prose import extract_prose
from reviewgraph.review.records import Finding
from reviewgraph.source.file import DEFINITION

type CodeBlock = tuple[str, ...]
"""The lines of one function, or one line outside any function."""

IDENTIFIER = re.compile(r"\b[^\W\d]\w*")
DECLARED_NAME = re.compile(r"\b(?!func(?:tion)?\b)([^\W\d]\w*)[\"']?\s*[(=:{<\[]")
IMPORT_STATEMENT = re.compile(r"\s*(?:import|from|use|using)\b")


class RelatedChangeDetector:
    """Compares previous heads with the head of one change, and caches the files that it parses."""

    def __init__(self, context: ChangeContext) -> None:
        self._context = context
        self._get_blocks = lru_cache(maxsize=64)(_parse_blocks)

    def has_related_change(self, old_commit: Commit, finding: Finding) -> bool:
        """Return whether code related to `finding` differs between `old_commit` and head.

        Related code is the enclosing function, its callers, and the definitions of names it uses.
        """
        repository, head = self._context.repository, self._context.change.head
        if not repository.has_commit(old_commit):
            return False
        file_lines = self._context.get_source(finding.path, finding.side).lines
        enclosing_blocks = [
            block
            for start, block in _split_blocks(file_lines)
            if start <= finding.end_line and finding.start_line < start + len(block)
        ]
        enclosing_lines = [line for block in enclosing_blocks for line in block]
        is_in_function = any(map(DEFINITION.match, enclosing_lines))
        enclosing_names = set().union(*map(_get_declared_names, enclosing_blocks))
        used_names = _get_identifiers(enclosing_lines) - enclosing_names

        # Blocks are counted across files, so that moving code or renaming a file changes nothing.
        count_changes: Counter[CodeBlock] = Counter()
        same_file_blocks: set[CodeBlock] = set()
        linked_blocks: set[CodeBlock] = set()
        file_text = "\n".join(file_lines)
        for path in repository.list_changed_paths(old_commit, head):
            is_same_file = path == finding.path
            is_unrelated_test = is_test(path) and not is_test(finding.path)
            if not is_same_file and (is_text_document(path) or is_unrelated_test):
                continue
            old_text = repository.read_text(old_commit, path) or ""
            new_text = repository.read_text(head, path) or ""
            is_linked = _can_reference_file(finding.path, file_text, path) or _can_reference_file(
                path, new_text, finding.path
            )
            if new_text and not (is_same_file or is_linked):
                continue
            old_blocks = self._get_blocks(path, old_text)
            new_blocks = self._get_blocks(path, new_text)
            count_changes.update(new_blocks)
            count_changes.subtract(old_blocks)
            if is_same_file:
                same_file_blocks = {*old_blocks, *new_blocks}
            elif is_linked:
                linked_blocks.update(old_blocks, new_blocks)

        def is_related_block(block: CodeBlock) -> bool:
            declared_names = _get_declared_names(block)
            if block in same_file_blocks and (
                not is_in_function or declared_names & enclosing_names
            ):
                return True
            is_caller = (_get_identifiers(block) - declared_names) & enclosing_names
            return bool(is_caller or declared_names & used_names)

        blocks = same_file_blocks | linked_blocks
        return any(is_related_block(block) for block in blocks if count_changes[block])


def _can_reference_file(path: str, text: str, other_path: str) -> bool:
    """Return whether the file at `path`, which contains `text`, can use names in `other_path`."""
    file, other_file = PurePosixPath(path), PurePosixPath(other_path)
    names = [other_file.stem]
    if file.suffix == other_file.suffix:
        if file.parent == other_file.parent and file.suffix in PACKAGE_SCOPED_SUFFIXES:
            return True
        names.append(other_file.parent.name)  # A package can export the names of its modules.
    return any(re.search(rf"\b{re.escape(name)}\b", text) for name in names if name)


def _parse_blocks(path: str, text: str) -> list[CodeBlock]:
    """Return the blocks of `text` without blank lines, comment lines and docstrings."""
    lines = [line.rstrip() for line in text.split("\n")]
    prose = {} if is_text_document(path) else extract_prose(path, lines)
    code_lines = [
        line
        for number, line in enumerate(lines, 1)
        if line.strip() != prose.get(number, "").strip()
    ]
    return [block for _, block in _split_blocks(code_lines)]


def _split_blocks(lines: list[str]) -> Iterator[tuple[int, CodeBlock]]:
    """Yield the first line number and the lines of every block. A function includes decorators."""
    starts = []
    is_in_function = follows_decorator = False
    for index, line in enumerate(lines):
        is_decorator = line.lstrip().startswith("@")
        if is_decorator or DEFINITION.match(line):
            if not follows_decorator:
                starts.append(index)
            is_in_function, follows_decorator = True, is_decorator
        elif not is_in_function or IDENTIFIER.match(line):
            starts.append(index)
            is_in_function = follows_decorator = False
    for start, stop in pairwise([*starts, len(lines)]):
        yield start + 1, tuple(lines[start:stop])


def _get_declared_names(block: CodeBlock) -> set[str]:
    header = next(filter(DEFINITION.match, block), block[0])
    if IMPORT_STATEMENT.match(header):
        return _get_identifiers([header])
    return set(DECLARED_NAME.findall(header)[:1])


def _get_identifiers(lines: Sequence[str]) -> set[str]:
    return set(IDENTIFIER.findall("\n".join(lines))).difference(keyword.kwlist)
