"""Evaluate `{{ ... }}`: sandboxed Jinja expressions over JSON values.

A value is never interpreted as a template.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import Any

import yaml
from jinja2 import StrictUndefined, Template, TemplateError, Undefined, meta, nodes
from jinja2.environment import TemplateExpression
from jinja2.runtime import Context, LoopContext
from jinja2.sandbox import SandboxedEnvironment

from reviewgraph.flow.limits import (
    add_cost_accounting,
    check_format_cost,
    install_limits,
    limit_cost,
)
from reviewgraph.text.masking import replace_invalid_utf8

type Scope = Mapping[str, object]
"""The variables of a template, by name."""
type Reference = tuple[str | int, ...]
"""A variable and the keys looked up in it, such as ("steps", "plan", "result", "tasks", 0)."""

MAX_RENDERED_CHARS = 2_000_000
_COMPILE_CACHE_SIZE = 256
_FORBIDDEN_NODES = (
    *(nodes.Call, nodes.Macro, nodes.Mul, nodes.Pow),
    *(nodes.Include, nodes.Import, nodes.FromImport, nodes.Extends),
)


class ExpressionError(Exception):
    """A template or an expression is invalid, or cannot be evaluated with the given values."""


def encode_json(value: object, indent: int | None = None) -> str:
    # Filters such as `map` return generators, and `list` makes an undefined value raise its error.
    return json.dumps(value, ensure_ascii=False, indent=indent, default=list)


def format_value(value: object) -> str:
    """Return `value` as a template renders it: a string unchanged, and anything else as JSON."""
    return replace_invalid_utf8(value if isinstance(value, str) else encode_json(value))


def format_for_display(value: object) -> str:
    """Format `value` for a user: a string or a lone `summary` as text, and collections as YAML."""
    if isinstance(value, dict) and list(value) == ["summary"]:
        value = value["summary"]
    if isinstance(value, dict | list):
        return yaml.safe_dump(value, allow_unicode=True, sort_keys=False, width=10**9).strip()
    return format_value(value)


def render_template(template: str, scope: Scope) -> str:
    with _guard_evaluation(template):
        return _require_length_within_limit(_compile_template(template).render(scope).strip())


def evaluate_expression(expression: str, scope: Scope) -> Any:
    """Return the value of `expression` as plain JSON data."""
    with _guard_evaluation(expression):
        value = _compile_expression(expression)(scope)
        return json.loads(replace_invalid_utf8(_require_length_within_limit(encode_json(value))))


def strip_braces(expression: str) -> str:
    """Remove the enclosing `{{ }}`, which is optional in `when` and `for_each`."""
    text = expression.strip()
    return text[2:-2].strip() if text.startswith("{{") and text.endswith("}}") else text


def parse_references(text: str, *, is_expression: bool = False) -> list[Reference]:
    """Return the static references in `text`. Raise `ExpressionError` if it is invalid."""
    environment = _get_environment()
    if is_expression and text.startswith("${{"):
        raise ExpressionError("write the expression with no `$` before it")
    with _guard_evaluation(text):
        tree = environment.parse(f"{{{{ {strip_braces(text)} }}}}" if is_expression else text)
        if any(isinstance(node, _FORBIDDEN_NODES) for node in tree.find_all(nodes.Node)):
            raise ExpressionError("calls, `*` and includes are not allowed. Use a filter")
        for node in tree.find_all(nodes.Filter):
            if node.name not in environment.filters:
                raise ExpressionError(f"there is no filter called `{node.name}`")
        if is_expression:
            _compile_expression(text)
        references = list(_walk_references(tree))
        # Without cost accounting, this call would evaluate constant expressions with no cost limit.
        free_variables = meta.find_undeclared_variables(add_cost_accounting(tree, environment))
    return [reference for reference in references if reference[0] in free_variables]


def _walk_references(node: nodes.Node) -> Iterator[Reference]:
    if reference := _extract_reference(node):
        yield reference
    else:
        for child in node.iter_child_nodes():
            yield from _walk_references(child)


def _extract_reference(node: nodes.Node) -> Reference:
    """Return the reference if `node` is a variable with only constant lookups, or else ()."""
    match node:
        case nodes.Name(name=name):
            return (name,)
        case nodes.Getattr(attr=key) | nodes.Getitem(arg=nodes.Const(value=key)):
            parent = _extract_reference(node.node)
            return (*parent, key) if parent else ()
    return ()


class _DataOnlyEnvironment(SandboxedEnvironment):
    """An environment in which `result.items` looks up the key "items", never a Python method."""

    intercepted_binops = frozenset({"%"})

    def from_string(self, source: str | nodes.Template, *args: Any, **kwargs: Any) -> Template:
        tree = self.parse(source) if isinstance(source, str) else source
        return super().from_string(add_cost_accounting(tree, self), *args, **kwargs)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        check_format_cost(left, right)
        return super().call_binop(context, operator, left, right)

    def getitem(self, obj: Any, argument: Any) -> Any:
        if isinstance(obj, Undefined):
            return obj
        try:
            return obj[argument]
        except LookupError, TypeError:
            contents = ", ".join(obj) if isinstance(obj, dict) else encode_json(obj)
            return self.undefined(f"there is no `{argument}` in: {contents[:200]}")

    def getattr(self, obj: Any, attribute: str) -> Any:
        if isinstance(obj, LoopContext):
            return super().getattr(obj, attribute)
        return self.getitem(obj, attribute)


@cache
def _get_environment() -> _DataOnlyEnvironment:
    # `{#` is common in shell and Markdown, so templates have no comments.
    environment = _DataOnlyEnvironment(
        undefined=StrictUndefined,
        finalize=format_value,
        comment_start_string="\0#",
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.clear()
    environment.filters["tojson"] = encode_json
    del environment.filters["random"], environment.filters["attr"]
    install_limits(environment)
    return environment


@lru_cache(_COMPILE_CACHE_SIZE)
def _compile_template(text: str) -> Template:
    return _get_environment().from_string(text)


@lru_cache(_COMPILE_CACHE_SIZE)
def _compile_expression(text: str) -> TemplateExpression:
    return _get_environment().compile_expression(strip_braces(text), undefined_to_none=False)


def _require_length_within_limit(text: str) -> str:
    if len(text) > MAX_RENDERED_CHARS:
        raise TemplateError(f"its result is over the limit of {MAX_RENDERED_CHARS:,} characters")
    return text


@contextmanager
def _guard_evaluation(text: str) -> Iterator[None]:
    """Apply the cost limit, and convert exceptions to an `ExpressionError` that quotes `text`."""
    try:
        with limit_cost():
            yield
    except ExpressionError:
        raise
    except Exception as error:  # A filter with a bad argument can raise any type.
        raise ExpressionError(f"{error}, in `{' '.join(text.split())[:120]}`") from None
