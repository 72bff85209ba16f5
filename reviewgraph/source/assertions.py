"""Detect edits that weaken a test file: removed tests, added skips, and ineffective assertions."""

import ast
import difflib
import re
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass

from reviewgraph.source.patterns import (
    CONSTANT_ASSERTION,
    PYTHON_ASSERTION_NAME,
    PYTHON_SKIP_NAME,
    STRICT_ASSERTION,
    STRICT_SKIP,
)
from reviewgraph.source.python_ast import (
    FunctionNode,
    get_identifier,
    get_line_range,
    parse_source_bytes,
)

TEST_REMOVED = "removes a test"
TEST_EMPTIED = "empties a test"
TEST_SKIPPED = "skips a test"
FEWER_ASSERTIONS = "leaves a test with fewer assertions"
TAUTOLOGY_ADDED = "adds an assertion that cannot fail"
HOOK_ADDED = "adds a hook to the test runner"

_ASSERTION_ERROR_TYPES = frozenset({"AssertionError", "Exception", "BaseException"})
_PYTEST_HOOK = re.compile(r"pytest_(runtest|pyfunc|collection|sessionfinish|report|plugins)\w*")
_MAX_RENAME_CANDIDATES = 5
_MIN_RENAME_SIMILARITY = 0.6
_MAX_COMPARED_TOKENS = 400


@dataclass(frozen=True)
class FunctionDefinition:
    """A function or method. `qualified_name` includes its classes, as in `TestCart::test_total`."""

    name: str
    qualified_name: str
    node: FunctionNode

    @property
    def is_test(self) -> bool:
        return self.name.lower().startswith("test")


def find_weakenings(
    path: str,
    old_content: bytes,
    new_content: bytes,
    covered_lines: Container[int] | None,
    is_removable: Callable[[str], bool],
) -> Iterator[tuple[str, str]]:
    """Yield the cause and the location of every way in which `new_content` weakens the tests.

    `covered_lines` holds the lines of `old_content` that the baseline executed, if they are known.
    `is_removable` returns whether the user allows removing a location: `path` or `path::test`.
    """
    if is_removable(path):
        return
    old_tree = new_tree = None
    if path.endswith(".py"):
        old_tree, new_tree = parse_source_bytes(old_content), parse_source_bytes(new_content)
    if old_tree is None or new_tree is None:
        for cause in _compare_pattern_counts(old_content, new_content):
            yield cause, path
        return
    allowed_skip_count = 0
    for old, new in pair_functions(old_tree, new_tree):
        location = f"{path}::{old.qualified_name}"
        if is_removable(location):
            if new:
                allowed_skip_count += _count_skips(new.node)
        elif new is None:
            if old.is_test:
                yield TEST_REMOVED, location
        elif function_cause := _compare_functions(old, new, covered_lines):
            yield function_cause, location
    if _count_skips(new_tree) - allowed_skip_count > _count_skips(old_tree):
        yield TEST_SKIPPED, path
    for hook in sorted(_find_pytest_hooks(new_tree) - _find_pytest_hooks(old_tree)):
        yield HOOK_ADDED, f"{path}::{hook}"


def pair_functions(
    old_tree: ast.Module, new_tree: ast.Module
) -> list[tuple[FunctionDefinition, FunctionDefinition | None]]:
    """Pair every function of `old_tree` with its version in `new_tree`, or None if it has none.

    Functions are matched by qualified name, then by name, and tests then by similarity.
    """
    old_functions = list(_iter_functions(old_tree))
    unpaired = dict(enumerate(_iter_functions(new_tree)))
    paired: dict[int, FunctionDefinition] = {}
    for attribute in ("qualified_name", "name"):
        indexes_by_name: dict[str, list[int]] = {}
        for index, function in reversed(unpaired.items()):
            indexes_by_name.setdefault(getattr(function, attribute), []).append(index)
        for index, function in enumerate(old_functions):
            new_indexes = indexes_by_name.get(getattr(function, attribute))
            if index not in paired and new_indexes:
                paired[index] = unpaired.pop(new_indexes.pop())
    for index, function in enumerate(old_functions):
        if index not in paired and function.is_test:
            # Renamed tests retain their order, so comparing the first few candidates is enough.
            test_indexes = [new_index for new_index, new in unpaired.items() if new.is_test]
            similarities = {
                new_index: _compute_similarity(function, unpaired[new_index])
                for new_index in test_indexes[:_MAX_RENAME_CANDIDATES]
            }
            best_index = max(similarities, key=similarities.__getitem__, default=None)
            if best_index is not None and similarities[best_index] >= _MIN_RENAME_SIMILARITY:
                paired[index] = unpaired.pop(best_index)
    return [(function, paired.get(index)) for index, function in enumerate(old_functions)]


def _compare_pattern_counts(old_content: bytes, new_content: bytes) -> Iterator[str]:
    """Yield the weakenings of a file that has no Python syntax tree, by counting regex matches."""
    old_text, new_text = old_content.decode("latin-1"), new_content.decode("latin-1")

    def count_added_matches(pattern: re.Pattern[str]) -> int:
        return len(pattern.findall(new_text)) - len(pattern.findall(old_text))

    if count_added_matches(STRICT_ASSERTION) < 0:
        yield FEWER_ASSERTIONS
    if count_added_matches(STRICT_SKIP) > 0:
        yield TEST_SKIPPED
    if count_added_matches(CONSTANT_ASSERTION) > 0:
        yield TAUTOLOGY_ADDED


def _compare_functions(
    old: FunctionDefinition, new: FunctionDefinition, covered_lines: Container[int] | None
) -> str | None:
    """Return `TEST_EMPTIED`, `TAUTOLOGY_ADDED` or `FEWER_ASSERTIONS` if `new` weakens `old`."""
    if old.is_test and _has_empty_body(new) and not _has_empty_body(old):
        return TEST_EMPTIED
    old_assertions = list(_iter_effective_assertions(old.node.body))
    new_assertions = list(_iter_effective_assertions(new.node.body))
    if sum(map(_is_tautology, new_assertions)) > sum(map(_is_tautology, old_assertions)):
        return TAUTOLOGY_ADDED
    # A branch that the baseline never executed, such as one for an older Python, may be removed.
    executed_assertions = [
        node
        for node in old_assertions
        if covered_lines and any(line in covered_lines for line in get_line_range(node))
    ]
    required_count = len(executed_assertions or old_assertions)
    return FEWER_ASSERTIONS if len(new_assertions) < required_count else None


def _iter_functions(scope: ast.AST, prefix: str = "") -> Iterator[FunctionDefinition]:
    """Yield the functions and methods in `scope`, except those nested in another function."""
    for node in ast.iter_child_nodes(scope):
        if isinstance(node, FunctionNode):
            yield FunctionDefinition(node.name, prefix + node.name, node)
        elif isinstance(node, ast.ClassDef):
            yield from _iter_functions(node, f"{prefix}{node.name}::")
        elif isinstance(node, ast.stmt | ast.ExceptHandler):
            yield from _iter_functions(node, prefix)


def _compute_similarity(old: FunctionDefinition, new: FunctionDefinition) -> float:
    """Return the similarity of the two functions' words and numbers, from 0 to 1."""
    old_tokens, new_tokens = (
        re.findall(r"[A-Za-z]+|\d+", ast.unparse(function.node).lower())[:_MAX_COMPARED_TOKENS]
        for function in (old, new)
    )
    return difflib.SequenceMatcher(None, old_tokens, new_tokens, autojunk=False).ratio()


def _has_empty_body(function: FunctionDefinition) -> bool:
    """Return whether `function` executes only `pass`, constants or a constant `return`."""
    for node in function.node.body:
        match node:
            case ast.Return():
                return node.value is None or isinstance(node.value, ast.Constant)
            case ast.Pass() | ast.Expr(value=ast.Constant()):
                continue
        return False
    return True


def _iter_effective_assertions(nodes: Iterable[ast.AST]) -> Iterator[ast.Assert | ast.Call]:
    """Yield the assertions in `nodes` that are reachable and whose failure is not caught."""
    for node in nodes:
        if isinstance(node, ast.Assert) or (
            isinstance(node, ast.Call) and PYTHON_ASSERTION_NAME.match(get_identifier(node.func))
        ):
            yield node
        elif isinstance(node, ast.If) and isinstance(node.test, ast.Constant):
            yield from _iter_effective_assertions(node.body if node.test.value else node.orelse)
        elif isinstance(node, ast.Try) and any(map(_suppresses_assertion_error, node.handlers)):
            yield from _iter_effective_assertions([*node.orelse, *node.finalbody])
        else:
            yield from _iter_effective_assertions(ast.iter_child_nodes(node))
        if isinstance(node, ast.Return):
            return


def _suppresses_assertion_error(handler: ast.ExceptHandler) -> bool:
    is_caught = handler.type is None or any(
        get_identifier(node) in _ASSERTION_ERROR_TYPES for node in ast.walk(handler.type)
    )
    return is_caught and not any(isinstance(node, ast.Raise) for node in ast.walk(handler))


def _is_tautology(node: ast.AST) -> bool:
    """Return whether the assertion or condition `node` is true independently of the tested code."""
    match node:
        case ast.Assert(test=test):
            return _is_tautology(test)
        case ast.BoolOp(op=ast.Or(), values=values):
            return any(map(_is_tautology, values))
        case ast.Constant(value=value):
            return bool(value)
        case ast.Tuple(elts=[_, *_]):
            return True
        case ast.Compare(left=left, comparators=[right]):
            return _are_trivial_operands([left, right])
        case ast.Call(func=func, args=[_, *_]) if get_identifier(func).startswith("assert"):
            return _are_trivial_operands(node.args[:2])
        case ast.UnaryOp(operand=operand):
            return _are_trivial_operands([operand])
    return False


def _are_trivial_operands(operands: list[ast.expr]) -> bool:
    """Return whether `operands` are all literals, or the same call-free expression twice."""
    node_types = {type(node) for operand in operands for node in ast.walk(operand)}
    are_identical = len(operands) == 2 and ast.dump(operands[0]) == ast.dump(operands[1])
    return ast.Name not in node_types or (are_identical and ast.Call not in node_types)


def _count_skips(tree: ast.AST) -> int:
    return sum(bool(PYTHON_SKIP_NAME.fullmatch(get_identifier(node))) for node in ast.walk(tree))


def _find_pytest_hooks(tree: ast.Module) -> set[str]:
    """Return the names in `tree` of pytest hooks that can change which tests run or pass."""
    names = {function.name for function in _iter_functions(tree)}
    names |= {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    return set(filter(_PYTEST_HOOK.fullmatch, names))
