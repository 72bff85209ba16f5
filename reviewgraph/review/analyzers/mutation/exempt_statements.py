"""Recognize Python statements that need no test, such as logging and platform checks."""

import ast
import re

from reviewgraph.source.file import SourceFile
from reviewgraph.source.python_ast import (
    FunctionNode,
    Statement,
    get_dotted_name,
    get_header_lines,
    iter_blocks,
)

_NO_COVER_PRAGMA = re.compile(r"#\s*(?:pragma[:\s]?\s*no\s*(?:cover|mutate)|nocov)", re.IGNORECASE)
_EXEMPT_METHODS = (
    "__repr__", "__str__", "__rich_repr__", "_repr_html_", "_repr_pretty_", "__del__",
)  # fmt: skip
_EXEMPT_DECORATORS = ("overload", "abstractmethod", "deprecated")
_LOGGING_FUNCTION = re.compile(
    r"(?:^|[._])(?:log|logger|logging|get_?logger|warnings|metrics|statsd|tracer)(?:$|[._])"
    r"|(?:^|[._])(?:print|pprint|print_exc|debug|warn|warning|deprecated?|assert_never)$"
    r"|^sys\.stderr\.",
    re.IGNORECASE,
)
_MESSAGE_VARIABLE = re.compile(r"(?:^|[._])(?:msg|message|version)_*$", re.IGNORECASE)
_PROGRAMMING_ERRORS = ("NotImplementedError", "AssertionError", "TypeError", "RuntimeError")
_ENVIRONMENT_ERROR = re.compile("ImportError|ModuleNotFoundError|KeyboardInterrupt")
_ENVIRONMENT_CONDITION = re.compile(
    r"\b(?:sys\.(?:version|hexversion|platform|implementation|modules)|os\.name|platform\.\w+"
    r"|TYPE_CHECKING|__debug__|__version__|version_info|isEnabledFor|__name__ == '__main__'"
    r"|hasattr\((?:os|sys|socket|signal|ssl|time|typing),"
    r"|_?(?:IS_)?(?:PY_?\d\w*|PYPY|WIN(?:DOWS|32)?|CYGWIN|MACOS|DARWIN|LINUX|POSIX)\b"
    r"|_?(?:is|on)_(?:windows|win32|macos|linux|pypy)|_?HAS_[A-Z]|\w+_VERSION\b)"
)


def is_exempt(statement: Statement, source: SourceFile) -> bool:
    """Return whether neither `statement` nor its nested blocks need a test.

    This applies to display methods, abstract or deprecated functions, environment-dependent code,
    and code with a `no cover` pragma.
    """
    if isinstance(statement, FunctionNode) and (
        statement.name in _EXEMPT_METHODS
        or any(
            get_dotted_name(decorator).endswith(_EXEMPT_DECORATORS)
            for decorator in statement.decorator_list
        )
        or any(map(_is_deprecation_warning, statement.body[:2]))
    ):
        return True
    lines = map(source.get_line, get_header_lines(statement))
    return depends_on_environment(statement) or any(map(_NO_COVER_PRAGMA.search, lines))


def starts_exempt_clause(statement: Statement, source: SourceFile) -> bool:
    """Return whether the line above `statement` is an `else`, `finally` or `case` with a pragma.

    Those lines belong to no statement's header, so `is_exempt` does not check them.
    """
    line = source.get_line(statement.lineno - 1).lstrip()
    return line.startswith(("else", "finally", "case ")) and bool(_NO_COVER_PRAGMA.search(line))


def has_no_testable_effect(statement: Statement) -> bool:
    """Return whether `statement` only logs, declares, builds a message or guards against misuse."""
    match statement:
        case ast.Expr(value=ast.Constant()) | ast.AnnAssign(value=None):
            return True
        case ast.Expr(value=ast.Call() | ast.Await()):
            return bool(_LOGGING_FUNCTION.search(get_dotted_name(statement.value)))
        case ast.Assign(targets=[target]) | ast.AugAssign(target=target):
            is_message = bool(_MESSAGE_VARIABLE.search(get_dotted_name(target)))
            return is_message and _has_string_literal(statement.value)
        case ast.Raise():
            return get_dotted_name(statement.exc) in _PROGRAMMING_ERRORS
        case ast.Return():
            return get_dotted_name(statement.value) == "NotImplemented"
        case ast.If() | ast.For():
            children = (child for block in iter_blocks(statement) for child in block)
            return all(map(has_no_testable_effect, children))
    return isinstance(
        statement, ast.Pass | ast.Assert | ast.Global | ast.Nonlocal | ast.Import | ast.ImportFrom
    )


def depends_on_environment(statement: Statement) -> bool:
    """Return whether `statement` branches on the platform, a version or an optional package."""
    match statement:
        case ast.ExceptHandler(type=ast.expr() as caught_types):
            return bool(_ENVIRONMENT_ERROR.search(ast.unparse(caught_types)))
        case ast.If(test=condition):
            return bool(_ENVIRONMENT_CONDITION.search(ast.unparse(condition)))
    return False


def _has_string_literal(tree: ast.AST) -> bool:
    return any(
        isinstance(node, ast.Constant) and isinstance(node.value, str) for node in ast.walk(tree)
    )


def _is_deprecation_warning(statement: ast.stmt) -> bool:
    return (
        isinstance(statement, ast.Expr)
        and get_dotted_name(statement.value).endswith("warn")
        and "DeprecationWarning" in ast.unparse(statement)
    )
