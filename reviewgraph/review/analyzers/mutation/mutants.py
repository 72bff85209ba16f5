"""Generate mutants of changed statements, avoiding those likely to be equivalent to the code."""

import ast
import copy
import re
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby

from reviewgraph.records import Edit
from reviewgraph.review.analyzers.mutation.changed_functions import ChangedFunction
from reviewgraph.source.python_ast import (
    Statement,
    get_dotted_name,
    get_header_lines,
    iter_header_nodes,
    iter_statements,
)

type _Replacement = tuple[ast.stmt | ast.expr, str, str]
"""The node to replace, its new source text, and a description of the effect."""
type _NodePredicate = Callable[[ast.AST], bool]

_EXIT_CODE = 99
"""Neither `except Exception` nor a test that expects exit code 1 accepts SystemExit(99)."""
_MAX_STATEMENT_LENGTH = 1000
"""A longer statement is a data table, and may be nested too deeply for `ast.unparse`."""
_BOUNDARY_SWAPS: frozendict[type[ast.cmpop], type[ast.cmpop]] = frozendict({
    ast.Lt: ast.LtE, ast.LtE: ast.Lt, ast.Gt: ast.GtE, ast.GtE: ast.Gt,
})  # fmt: skip
_ARITHMETIC_SWAPS: frozendict[type[ast.operator], type[ast.operator]] = frozendict({
    ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Div, ast.Div: ast.Mult,
    ast.FloorDiv: ast.Mult,
})  # fmt: skip
_CONVERSION_FUNCTIONS = ("cast", "list", "tuple", "set", "iter", "copy")
# Code that only saves time or releases resources does not affect results.
_UNOBSERVABLE_CODE = re.compile(
    r"cache|memo(?!r)|timeout|deadline|elapsed|backoff|(?:chunk|buf(?:fer)?|batch)_?size|stacklevel"
    r"|\b(?:sleep|a?close|flush|release|collect|intern|monotonic|perf_counter|time)\("
    r"|super\(\)\.__init__\(\)",
    re.IGNORECASE,
)


@dataclass(frozen=True, eq=False)
class Mutant:
    """A mutation of `statement` that substitutes the source text `replacement` for `node`."""

    function: ChangedFunction
    statement: Statement
    node: ast.stmt | ast.expr
    replacement: str
    effect: str = ""
    """Completes the sentence "The tests still pass when ...". Empty for an exit mutant."""

    @property
    def last_line(self) -> int:
        return self.node.end_lineno or self.node.lineno

    def render_lines(self) -> str:
        """Return the lines of `node` with `replacement` applied."""
        lines = self.function.source.lines
        # `ast` counts columns in UTF-8 bytes.
        prefix = lines[self.node.lineno - 1].encode()[: self.node.col_offset].decode()
        suffix = lines[self.last_line - 1].encode()[self.node.end_col_offset :].decode()
        return prefix + self.replacement + suffix

    def to_edit(self) -> Edit:
        source = self.function.source
        return source.build_edit(self.node.lineno, self.last_line, self.render_lines())


def apply_mutants(mutants: Iterable[Mutant]) -> dict[str, bytes]:
    """Return the mutated files' content by path. `mutants` must be in different functions."""
    files = {}
    ordered = sorted(mutants, key=lambda mutant: (mutant.function.source.path, -mutant.node.lineno))
    for source, file_mutants in groupby(ordered, key=lambda mutant: mutant.function.source):
        lines = list(source.lines)
        for mutant in file_mutants:
            lines[mutant.node.lineno - 1 : mutant.last_line] = [mutant.render_lines()]
        bom = "\ufeff" if source.text.startswith("\ufeff") else ""
        files[source.path] = (bom + "\n".join(lines)).encode()
    return files


def is_covered(statement: Statement, covered_lines: Container[int]) -> bool:
    """Return whether `statement` was executed, according to `covered_lines`."""
    if isinstance(statement, ast.ExceptHandler):  # The `except` line runs for any exception.
        return any(is_covered(child, covered_lines) for child in iter_statements(statement))
    return any(line in covered_lines for line in get_header_lines(statement))


def build_exit_mutant(function: ChangedFunction, statement: Statement) -> Mutant:
    """Return a mutant that raises SystemExit in any test that reaches `statement`."""
    first_statement = statement
    while isinstance(first_statement, ast.ExceptHandler | ast.Try | ast.TryStar):
        first_statement = first_statement.body[0]
    match first_statement:
        case (
            ast.If(test=expression)
            | ast.While(test=expression)
            | ast.Match(subject=expression)
            | ast.For(iter=expression)
            | ast.With(items=[ast.withitem(context_expr=expression), *_])
        ):
            return Mutant(function, statement, expression, f'__import__("sys").exit({_EXIT_CODE})')
    return Mutant(function, statement, first_statement, f"raise SystemExit({_EXIT_CODE})")


def generate_mutants(function: ChangedFunction, covered_lines: Container[int]) -> list[Mutant]:
    """Return mutants of the covered, changed statements, those likeliest to survive first."""
    mutable_statements = [
        statement
        for statement in function.changed_statements
        if is_covered(statement, covered_lines) and _should_mutate_statement(function, statement)
    ]
    is_new = function.removed_code.is_new
    expression_mutants = [
        Mutant(function, statement, *replacement)
        for statement in mutable_statements
        for replacement in _mutate_expressions(statement, is_new)
    ]
    statement_mutants = [
        Mutant(function, statement, *replacement)
        for statement in mutable_statements
        for replacement in _mutate_statement(statement, is_new, covered_lines)
    ]
    return expression_mutants + statement_mutants


def _should_mutate_statement(function: ChangedFunction, statement: Statement) -> bool:
    """Return whether `statement` is under `_MAX_STATEMENT_LENGTH` and can affect a result."""
    text = "\n".join(map(function.source.get_line, get_header_lines(statement)))
    return len(text) < _MAX_STATEMENT_LENGTH and not _UNOBSERVABLE_CODE.search(text)


def _mutate_statement(
    statement: Statement, is_new: _NodePredicate, covered_lines: Container[int]
) -> Iterator[_Replacement]:
    """Yield the replacement that deletes `statement`, or changes its condition or return value."""
    match statement:
        case ast.If(test=test, body=body) if is_new(test) and not _has_assignment_expression(test):
            is_taken = any(is_covered(child, covered_lines) for child in iter_statements(statement))
            # An early exit, or one of two branches, may be a fast path to the same result.
            if is_taken and (statement.orelse or isinstance(body[-1], ast.Return | ast.Continue)):
                yield test, f"not ({ast.unparse(test)})", f"{_format_code(test)} is reversed"
            else:
                yield test, "False", f"{_format_code(test)} is never true"
        case ast.Return(value=ast.Constant(value=bool(result)) as value):
            yield value, str(not result), f"it returns {not result} in place of {result}"
        case ast.Return(value=ast.expr() as value) if not _is_falsy_literal(value):
            yield value, "None", f"it returns None in place of {_format_code(value)}"
        case ast.Raise() | ast.AugAssign() | ast.Expr(value=ast.Call() | ast.Await()):
            yield statement, "pass", f"{_format_code(statement)} is deleted"
        case ast.Assign(targets=[target], value=value) if not _is_falsy_literal(value):
            reads_target = get_dotted_name(target) in map(get_dotted_name, ast.walk(value))
            is_update = isinstance(target, ast.Name) and reads_target and not _is_conversion(value)
            if is_update or isinstance(target, ast.Attribute | ast.Subscript):
                yield statement, "pass", f"{_format_code(statement)} is deleted"


def _mutate_expressions(statement: Statement, is_new: _NodePredicate) -> Iterator[_Replacement]:
    """Yield replacements that drop a new operand or exception type, or swap a new operator."""
    if isinstance(statement, ast.Raise):
        return
    if isinstance(statement, ast.ExceptHandler) and isinstance(statement.type, ast.Tuple):
        old_types = [node for node in statement.type.elts if not is_new(node)]
        new_types = [node for node in statement.type.elts if is_new(node)]
        if old_types and new_types:
            text = ast.unparse(ast.Tuple(old_types, ast.Load()))
            yield statement.type, text, f"{_format_code(new_types[0])} is no longer caught"
    for node in filter(is_new, _iter_expressions(iter_header_nodes(statement))):
        if isinstance(node, ast.BoolOp) and not _has_assignment_expression(node):
            yield from _drop_operands(node, statement, is_new)
        for variant in _swap_operators(node, statement):
            effect = f"{_format_code(node)} becomes {_format_code(variant)}"
            yield node, f"({ast.unparse(variant)})", effect


def _drop_operands(
    node: ast.BoolOp, statement: Statement, is_new: _NodePredicate
) -> Iterator[_Replacement]:
    """Yield one replacement of `node` without each of its new operands."""
    # In `a = a or b`, dropping `a` is usually equivalent: the loop ends once `a` is true.
    targets = set(map(ast.unparse, getattr(statement, "targets", ())))
    for operand in node.values:
        if (
            ast.unparse(operand) not in targets
            and is_new(operand)
            and not _is_falsy_literal(operand)
        ):
            remainder = ast.BoolOp(
                node.op, [value for value in node.values if value is not operand]
            )
            yield node, f"({ast.unparse(remainder)})", f"{_format_code(operand)} is left out"


def _swap_operators(node: ast.expr, statement: Statement) -> Iterator[ast.expr]:
    """Yield copies of `node` with one comparison or arithmetic operator replaced."""
    match node:
        case ast.Compare() if not _is_equivalent_at_boundary(node, statement):
            for index, operator in enumerate(node.ops):
                if comparison_type := _BOUNDARY_SWAPS.get(type(operator)):
                    variant = copy.copy(node)
                    variant.ops = [*node.ops[:index], comparison_type(), *node.ops[index + 1 :]]
                    yield variant
        case ast.BinOp() if operator_type := _ARITHMETIC_SWAPS.get(type(node.op)):
            literal_types = ast.JoinedStr | ast.List | ast.Tuple | ast.Constant
            literals = [side for side in (node.left, node.right) if isinstance(side, literal_types)]
            if all(isinstance(getattr(side, "value", None), int | float) for side in literals):
                yield ast.BinOp(node.left, operator_type(), node.right)


def _iter_expressions(nodes: Iterable[ast.AST]) -> Iterator[ast.expr]:
    """Yield the expressions in `nodes`, except f-strings, which hold messages rather than logic."""
    for node in nodes:
        if not isinstance(node, ast.JoinedStr):
            if isinstance(node, ast.expr):
                yield node
            yield from _iter_expressions(ast.iter_child_nodes(node))


def _is_equivalent_at_boundary(comparison: ast.Compare, statement: Statement) -> bool:
    """Return whether both branches agree on equal operands: `if a > b: a = b`, `if len(a) > 0`."""
    operands = set(map(ast.unparse, (comparison.left, *comparison.comparators)))
    if "0" in operands and any(operand.startswith("len(") for operand in operands):
        return True
    results: list[ast.expr | None] = []
    for node in ast.walk(statement):
        if isinstance(node, ast.IfExp):
            results += [node.body, node.orelse]
        elif isinstance(node, ast.Assign | ast.Return):
            results.append(node.value)
    return any(value and ast.unparse(value).removeprefix("-") in operands for value in results)


def _is_falsy_literal(value: ast.expr) -> bool:
    if isinstance(value, ast.Constant):
        return not value.value
    return ast.unparse(value) in ("[]", "()", "{}", "set()")


def _is_conversion(value: ast.expr) -> bool:
    return get_dotted_name(value).rpartition(".")[2] in _CONVERSION_FUNCTIONS


def _has_assignment_expression(tree: ast.expr) -> bool:
    return any(isinstance(node, ast.NamedExpr) for node in ast.walk(tree))


def _format_code(node: ast.AST) -> str:
    return f"`{ast.unparse(node)}`"
