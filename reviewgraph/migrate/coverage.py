"""Decide from line coverage whether the tests executed a module's changes."""

import ast
from collections.abc import Collection, Mapping

from reviewgraph.git.diff import compute_diff
from reviewgraph.git.repository import Repository
from reviewgraph.records import Commit
from reviewgraph.source.python_ast import (
    FunctionNode,
    get_header_lines,
    iter_statements,
    parse_source_bytes,
)


def is_change_exercised(
    repository: Repository, base: Commit, head: Commit, covered: Mapping[str, Collection[int]]
) -> bool:
    """Return whether `covered` includes a statement that `base..head` changed in a function.

    If no function has changed, return whether `covered` shows that a changed file was imported.
    """
    statement_coverage: list[bool] = []
    is_imported = False
    for file in compute_diff(repository, base, head):
        source = repository.read_bytes(head, file.path) if file.path.endswith(".py") else None
        if not (tree := parse_source_bytes(source) if source else None):
            continue
        covered_lines, added_lines = set(covered.get(file.path, ())), file.added_lines
        functions = (node for node in iter_statements(tree) if isinstance(node, FunctionNode))
        for node in {node for function in functions for node in iter_statements(function)}:
            is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
            if not is_docstring and not added_lines.isdisjoint(lines := get_header_lines(node)):
                statement_coverage.append(not covered_lines.isdisjoint(lines))
        is_imported = is_imported or bool(covered_lines)
    return any(statement_coverage) if statement_coverage else is_imported
