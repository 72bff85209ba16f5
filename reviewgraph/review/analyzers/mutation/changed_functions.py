"""Find the Python functions in which a change adds logic, ignoring moved and reformatted code."""

import ast
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from reviewgraph.review.analyzers.mutation.exempt_statements import (
    depends_on_environment,
    has_no_testable_effect,
    is_exempt,
    starts_exempt_clause,
)
from reviewgraph.source.file import SourceFile
from reviewgraph.source.python_ast import (
    FunctionNode,
    NodeHasher,
    Statement,
    find_bound_names,
    get_header_lines,
    iter_blocks,
    iter_header_nodes,
    iter_statements,
    parse_source,
)


class FileVersions(NamedTuple):
    """One file on base and on head. `head.changed_lines` holds the added lines."""

    base: SourceFile
    head: SourceFile


@dataclass(frozen=True)
class RemovedCode:
    """The hashes of all nodes in the statements that the change removed or rewrote."""

    hasher: NodeHasher
    hashes: frozenset[int]

    def is_new(self, node: ast.AST) -> bool:
        """Return whether `node`, part of a changed statement, matches no removed node."""
        return self.hasher.hash_node(node) not in self.hashes


@dataclass(frozen=True)
class ChangedFunction:
    """A function with statements that need a test. Nested functions count as part of it."""

    source: SourceFile
    name: str
    node: FunctionNode
    changed_statements: tuple[Statement, ...]
    guarded_statements: frozenset[Statement]
    """The changed statements after an environment check, which may be unreachable on this host."""
    removed_code: RemovedCode


class _StatementKey(NamedTuple):
    path: str
    function_name: str
    statement_hash: int


def find_changed_functions(
    files: Sequence[FileVersions],
) -> tuple[list[ChangedFunction], list[str]]:
    """Return the functions with new statements, and the paths that could not be parsed on head."""
    base_trees = [parse_source(file.base.text) or ast.Module([], []) for file in files]
    head_trees = [parse_source(file.head.text) for file in files]
    base_names, head_names = (
        frozenset(name for tree in trees if tree for name in find_bound_names(tree))
        for trees in (base_trees, head_trees)
    )
    hasher = NodeHasher(renamed_names=base_names ^ head_names)

    # Statements are compared by hash, because a line inserted into one removes no line.
    removed: Counter[_StatementKey] = Counter()
    base_statements: dict[int, Statement] = {}
    head_functions = []
    unparsed_paths = []
    for (base, head), base_tree, head_tree in zip(files, base_trees, head_trees, strict=True):
        if head_tree is None:
            unparsed_paths.append(head.path)
            continue
        _clear_unchanged_functions(base_tree, base, head_tree, head)
        for name, statement in _iter_scoped_statements(base_tree, base):
            removed[_StatementKey(head.path, name, hasher.hash_node(statement))] += 1
            base_statements[hasher.hash_node(statement)] = statement
        for name, statement in _iter_scoped_statements(head_tree, head):
            if not head.has_changed_line(get_header_lines(statement)):
                removed[_StatementKey(head.path, name, hasher.hash_node(statement))] -= 1
        head_functions += [
            (head, name, node) for name, node in _iter_functions(head_tree.body, head)
        ]

    removed_hashes = frozenset(
        hasher.hash_node(node)
        for key in +removed
        for child in iter_header_nodes(base_statements[key.statement_hash])
        for node in ast.walk(child)
    )
    removed_code = RemovedCode(hasher, removed_hashes)
    functions = [_build_changed_function(*function, removed_code) for function in head_functions]
    return _exclude_moved_statements(functions, removed, hasher), unparsed_paths


def _build_changed_function(
    source: SourceFile, name: str, node: FunctionNode, removed_code: RemovedCode
) -> ChangedFunction:
    """Return the function `node` with all of its testable statements that have an added line."""
    is_guarded = {
        statement: guarded
        for statement, guarded in _iter_testable_statements(node.body, source)
        if source.has_changed_line(get_header_lines(statement))
    }
    guarded_statements = frozenset(filter(is_guarded.get, is_guarded))
    return ChangedFunction(source, name, node, tuple(is_guarded), guarded_statements, removed_code)


def _exclude_moved_statements(
    functions: Sequence[ChangedFunction], removed: Counter[_StatementKey], hasher: NodeHasher
) -> list[ChangedFunction]:
    """Return `functions` without statements that match `removed`, omitting emptied functions."""
    # Match within the same function first, so that a copy elsewhere counts as the new statement.
    unmatched_by_function = [
        [
            statement
            for statement in function.changed_statements
            if not _consume_key(
                removed,
                _StatementKey(function.source.path, function.name, hasher.hash_node(statement)),
            )
        ]
        for function in functions
    ]
    moved = Counter(key.statement_hash for key in removed.elements())
    changed_functions = []
    for function, unmatched in zip(functions, unmatched_by_function, strict=True):
        new_statements = tuple(
            statement
            for statement in unmatched
            if not _consume_key(moved, hasher.hash_node(statement))
        )
        if new_statements:
            changed_functions.append(replace(function, changed_statements=new_statements))
    return changed_functions


def _consume_key[Key](counts: Counter[Key], key: Key) -> bool:
    """Decrement the count of `key`, and return whether it was positive."""
    counts[key] -= 1
    return counts[key] >= 0


def _clear_unchanged_functions(
    base_tree: ast.Module, base: SourceFile, head_tree: ast.Module, head: SourceFile
) -> None:
    """Replace the bodies of functions identical in `base` and `head` with `pass`, for speed."""
    base_functions = dict(_index_functions_by_text(base_tree.body, base))
    head_functions = dict(_index_functions_by_text(head_tree.body, head))
    for key in base_functions.keys() & head_functions.keys():
        base_functions[key].body = head_functions[key].body = [ast.Pass(lineno=0, col_offset=0)]


def _index_functions_by_text(
    block: Sequence[Statement], source: SourceFile, prefix: str = ""
) -> Iterator[tuple[tuple[str, ...], FunctionNode]]:
    """Yield the functions in `block`, keyed by their enclosing classes and their lines."""
    for statement in block:
        if isinstance(statement, FunctionNode):
            yield (prefix, *source.lines[statement.lineno - 1 : statement.end_lineno]), statement
        elif isinstance(statement, ast.ClassDef):
            yield from _index_functions_by_text(
                statement.body, source, f"{prefix}{statement.name}."
            )


def _iter_scoped_statements(
    tree: ast.Module, source: SourceFile
) -> Iterator[tuple[str, Statement]]:
    """Yield every statement with the name of its enclosing function, or "" if it has none."""
    function_names = {
        statement: name
        for name, function in _iter_functions(tree.body, source)
        for statement in iter_statements(function)
    }
    return ((function_names.get(statement, ""), statement) for statement in iter_statements(tree))


def _iter_functions(
    block: Sequence[Statement], source: SourceFile, prefix: str = ""
) -> Iterator[tuple[str, FunctionNode]]:
    """Yield the outermost functions in `block` that are not exempt, with their qualified names."""
    for statement in block:
        if is_exempt(statement, source):
            continue
        if isinstance(statement, FunctionNode):
            yield prefix + statement.name, statement
            continue
        nested_prefix = prefix
        if isinstance(statement, ast.ClassDef):
            nested_prefix += f"{statement.name}."
        for nested_block in iter_blocks(statement):
            yield from _iter_functions(nested_block, source, nested_prefix)


def _iter_testable_statements(
    block: Sequence[Statement], source: SourceFile, is_guarded: bool = False
) -> Iterator[tuple[Statement, bool]]:
    """Yield the statements that need a test, and whether an environment check precedes them."""
    if starts_exempt_clause(block[0], source):
        return
    for statement in block:
        if depends_on_environment(statement):
            is_guarded = True
        elif not is_exempt(statement, source) and not has_no_testable_effect(statement):
            if not isinstance(statement, FunctionNode | ast.ClassDef | ast.Try | ast.TryStar):
                yield statement, is_guarded
            for nested_block in iter_blocks(statement):
                yield from _iter_testable_statements(nested_block, source, is_guarded)
