"""Parse Python source, traverse its statements, and compare syntax trees."""

import ast
import re
import threading
import warnings
from collections.abc import Iterator
from itertools import islice

FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef
type Statement = ast.stmt | ast.ExceptHandler

MAX_TOKENS = 250_000
"""Parsing takes up to 1 kB of memory per token, in the host process."""
_TOKEN = re.compile(r"\w+|\S|\n")
# Neither `catch_warnings` nor, in some releases, `ast.parse` is thread-safe.
_PARSE_LOCK = threading.Lock()
_BLOCK_FIELDS = ("body", "handlers", "orelse", "finalbody", "cases")
_IGNORED_FIELDS = ("annotation", "returns", "type_comment", "type_params", "ctx", "kind")


def parse_source(text: str) -> ast.Module | None:
    """Return the syntax tree of `text`, or None if it is invalid or exceeds `MAX_TOKENS`."""
    if len(text) > MAX_TOKENS and next(islice(_TOKEN.finditer(text), MAX_TOKENS, None), None):
        return None
    try:
        with _PARSE_LOCK, warnings.catch_warnings(action="ignore"):
            return ast.parse(text.removeprefix("\ufeff"))
    except SyntaxError, ValueError, RecursionError, MemoryError:
        return None


def parse_source_bytes(content: bytes) -> ast.Module | None:
    """Decode `content` as UTF-8, replacing invalid bytes, and parse it."""
    return parse_source(content.decode(errors="replace"))


def get_dotted_name(node: ast.AST | None) -> str:
    """Return `a.b.c` for the expression `a.b().c`, or "" if `node` has no name."""
    match node:
        case ast.Name():
            return node.id
        case ast.Attribute():
            return f"{get_dotted_name(node.value)}.{node.attr}"
        case ast.Call():
            return get_dotted_name(node.func)
        case ast.Await() | ast.Subscript():
            return get_dotted_name(node.value)
    return ""


def get_identifier(node: ast.AST) -> str:
    """Return `a` for the name `a`, `b` for the attribute `a.b`, and "" for any other node."""
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", "")


def get_line_range(node: Statement | ast.expr) -> range:
    """Return the numbers of all lines of `node`, including those of nested blocks."""
    return range(node.lineno, (node.end_lineno or node.lineno) + 1)


def iter_blocks(node: ast.AST) -> Iterator[list[Statement]]:
    """Yield the statement lists directly under `node`, such as its body and its `else` block."""
    for name in _BLOCK_FIELDS:
        if name == "cases":
            yield from (case.body for case in getattr(node, name, ()))
        elif block := getattr(node, name, None):
            yield block


def iter_statements(node: ast.AST) -> Iterator[Statement]:
    """Yield every statement and `except` clause under `node`, depth first."""
    for block in iter_blocks(node):
        for statement in block:
            yield statement
            yield from iter_statements(statement)


def iter_header_nodes(statement: Statement) -> Iterator[ast.AST]:
    """Yield the child nodes of `statement`, except its blocks and type annotations."""
    for name, value in ast.iter_fields(statement):
        if name not in _BLOCK_FIELDS and name not in _IGNORED_FIELDS:
            children = value if isinstance(value, list) else [value]
            yield from (child for child in children if isinstance(child, ast.AST))


def get_header_lines(statement: Statement) -> range:
    """Return the line numbers of a simple statement, or of a compound statement's header."""
    if not any(iter_blocks(statement)):
        return get_line_range(statement)
    nodes = (node for child in iter_header_nodes(statement) for node in ast.walk(child))
    last_line = max((getattr(node, "end_lineno", 0) for node in nodes), default=0)
    return range(statement.lineno, max(statement.lineno, last_line) + 1)


def find_bound_names(tree: ast.AST) -> set[str]:
    """Return the variables, attributes, parameters, functions and classes that `tree` binds."""
    names = set()
    for node in ast.walk(tree):
        match node:
            case ast.Name(id=name, ctx=ast.Store()) | ast.Attribute(attr=name, ctx=ast.Store()):
                names.add(name)
            case ast.arg(arg=name) | ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                names.add(name)
    return names


class NodeHasher:
    """Computes equal hashes for nodes that differ only in formatting, types or exception messages.

    All `renamed_names` count as the same name. A statement's hash excludes its nested blocks.
    """

    def __init__(self, renamed_names: frozenset[str]) -> None:
        self._renamed_names = renamed_names
        self._hash_by_node: dict[ast.AST, int] = {}

    def hash_node(self, node: object) -> int:
        """Return the hash of a node, a list of nodes, or another value of a node's field."""
        if isinstance(node, list):
            return hash(tuple(map(self.hash_node, node)))
        if not isinstance(node, ast.AST):
            return hash("?" if node in self._renamed_names else repr(node))
        if node not in self._hash_by_node:
            self._hash_by_node[node] = self._compute_hash(node)
        return self._hash_by_node[node]

    def _compute_hash(self, node: ast.AST) -> int:
        match node:
            case ast.Constant():
                return hash(repr(node.value))
            case ast.Call(args=[_, value]) if get_dotted_name(node).rpartition(".")[2] == "cast":
                return self.hash_node(value)
            case ast.Call():
                # Forwarding a parameter as `name=name` adds no logic to test.
                keywords = [kw for kw in node.keywords if kw.arg != get_dotted_name(kw.value)]
                return hash(("Call", *map(self.hash_node, (node.func, node.args, keywords))))
            case ast.AnnAssign():
                return hash(("Assign", self.hash_node([node.target]), self.hash_node(node.value)))
            case ast.Raise():
                return hash(("Raise", get_dotted_name(node.exc)))
        ignored = _IGNORED_FIELDS + (() if isinstance(node, ast.expr) else _BLOCK_FIELDS)
        fields = (value for name, value in ast.iter_fields(node) if name not in ignored)
        return hash((type(node).__name__, *map(self.hash_node, fields)))


def is_same_program(old_text: str, new_text: str) -> bool:
    """Return whether the texts differ only in formatting, comments and unused docstrings."""
    trees = [tree for tree in map(parse_source, (old_text, new_text)) if tree]
    if len(trees) < 2:
        return False
    for node in (node for tree in trees for node in (tree, *iter_statements(tree))):
        if isinstance(node, ast.Module | ast.ClassDef | FunctionNode):
            docstring = ast.get_docstring(node, clean=False)
            # Doctests run a docstring, and a decorator may turn it into a command's help.
            is_decorated = bool(getattr(node, "decorator_list", ()))
            is_used = "__doc__" in new_text or ">>>" in (docstring or "") or is_decorated
            if docstring is not None and not is_used:
                del node.body[0]
    try:
        return ast.dump(trees[0]) == ast.dump(trees[1])
    except RecursionError:
        return False
