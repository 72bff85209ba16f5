"""Bound the time and the memory that one template or expression can use.

Templates run in the host process, where the sandbox's limits do not apply. The limit counts
values and not seconds, so a template has the same outcome on every machine. The remaining
cost is a context variable, so the limit works in any thread and leaves no global state.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from types import GeneratorType
from typing import Any

from jinja2 import Environment, TemplateRuntimeError, nodes, pass_context
from jinja2.visitor import NodeTransformer

MAX_COST = 1_000_000
"""Each value that an expression reads or produces costs 1, and so does each loop iteration."""
CHARACTERS_PER_COST = 50
MAX_WIDTH = 10_000
CHARGE_FILTER = "charge cost"
"""The name is not an identifier, so a template cannot refer to it."""
# The result of these filters can be as large as the product of two arguments.
MULTIPLYING_FILTERS = (
    "batch", "center", "format", "indent", "join", "replace", "round", "slice", "tojson", "urlize",
    "wordwrap",
)  # fmt: skip
LARGE_FORMAT_WIDTH = re.compile(r"%(?:\([^%]*\))?[-+ #0]*+(?:\d*+\.)?(?:\*|\d{5})")

_remaining_cost: ContextVar[int] = ContextVar("remaining_cost")


@contextmanager
def limit_cost() -> Iterator[None]:
    """Limit the total cost of the templates evaluated in this context to `MAX_COST`."""
    with _remaining_cost.set(MAX_COST):
        yield


def install_limits(environment: Environment) -> None:
    """Register `CHARGE_FILTER` in `environment`, and bound the cost of `MULTIPLYING_FILTERS`."""
    # A filter that takes the context is never evaluated at compile time.
    environment.filters[CHARGE_FILTER] = pass_context(lambda _, value: _charge_value(value))
    for name in MULTIPLYING_FILTERS:
        environment.filters[name] = _limit_filter(name, environment.filters[name])
    for name in ("even", "odd", "divisibleby"):
        environment.tests[name] = _reject_strings(name, environment.tests[name])


def add_cost_accounting(tree: nodes.Template, environment: Environment) -> nodes.Template:
    """Rewrite `tree` in place, so that every evaluated value counts towards `MAX_COST`."""
    _ChargeInserter().visit(tree).set_environment(environment)
    return tree


def check_format_cost(template: object, values: object) -> None:
    """Charge the cost of `template % values`. Raise `TemplateRuntimeError` on a large width."""
    if isinstance(template, str):
        if LARGE_FORMAT_WIDTH.search(template):
            raise TemplateRuntimeError(f"a format width must be a number under {MAX_WIDTH:,}")
        _charge_cost(template.count("%") * len(str(values)) // CHARACTERS_PER_COST)


class _ChargeInserter(NodeTransformer):
    """Wraps every expression in the charge filter, and adds a charge to every loop body."""

    def visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        match node:
            case nodes.Getattr() | nodes.Getitem():
                self._visit_lookup(node)
            case nodes.For():
                self.generic_visit(node)
                iteration = _wrap_in_charge(nodes.Const(None, lineno=node.lineno))
                node.body.insert(0, nodes.ExprStmt(iteration, lineno=node.lineno))
            case _:
                self.generic_visit(node)
        is_value = isinstance(node, nodes.Expr) and getattr(node, "ctx", "load") == "load"
        if not is_value or isinstance(node, nodes.Slice | nodes.NSRef) or _is_block_filter(node):
            return node
        return _wrap_in_charge(node)

    def _visit_lookup(self, node: nodes.Getattr | nodes.Getitem) -> None:
        """Charge a lookup such as `steps.a.result` for its value, and not for all of `steps`."""
        if isinstance(node, nodes.Getitem):
            node.arg = self.visit(node.arg)  # type: ignore[assignment]
        if isinstance(node.node, nodes.Getattr | nodes.Getitem):
            self._visit_lookup(node.node)
        elif not isinstance(node.node, nodes.Name):
            node.node = self.visit(node.node)  # type: ignore[assignment]


def _is_block_filter(node: nodes.Node) -> bool:
    """Return whether `node` is the operandless filter of a `{% filter %}` or `{% set %}` block."""
    return isinstance(node, nodes.Filter) and node.node is None


def _wrap_in_charge(node: nodes.Node) -> nodes.Filter:
    return nodes.Filter(node, CHARGE_FILTER, [], [], None, None, lineno=node.lineno)


def _limit_filter(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap the filter `function` to charge for its largest possible result before it runs."""

    @wraps(function)
    def call_filter(*args: Any, **kwargs: Any) -> Any:
        value, *options = args[1:] if hasattr(function, "jinja_pass_arg") else args
        options += kwargs.values()
        if name == "format":
            check_format_cost(str(value), options)
        else:
            widths = [abs(option) for option in options if isinstance(option, int | float)]
            if max(widths, default=0) > MAX_WIDTH:
                raise TemplateRuntimeError(f"`{name}` takes numbers up to {MAX_WIDTH:,}")
            lengths = [len(str(option)) for option in options]
            factor = max(lengths + widths if name in ("indent", "tojson") else lengths, default=1)
            length = len(value) if name == "join" and isinstance(value, list) else len(str(value))
            _charge_cost(int(length * factor) // CHARACTERS_PER_COST)
        return _charge_value(function(*args, **kwargs))

    return call_filter


def _reject_strings(name: str, test: Any) -> Callable[..., bool]:
    """Wrap the Jinja `test` to reject strings, which its `%` operator would use as a format."""

    def call_test(value: object, *args: object, **kwargs: object) -> bool:
        if isinstance(value, str):
            raise TemplateRuntimeError(f"`{name}` takes a number, not text")
        return bool(test(value, *args, **kwargs))

    return call_test


def _charge_value(value: Any) -> Any:
    """Charge for the size of `value` and return it. A generator is returned as a list."""
    if isinstance(value, GeneratorType):
        return [_charge_value(item) for item in value]
    pending, cost, remaining_cost = [value], 0, _remaining_cost.get()
    while pending and cost <= remaining_cost:
        part = pending.pop()
        cost += 1
        if isinstance(part, str):
            cost += len(part) // CHARACTERS_PER_COST
        elif isinstance(part, dict):
            pending += (*part, *part.values())
        elif isinstance(part, list | tuple):
            pending += part
    _charge_cost(cost)
    return value


def _charge_cost(cost: int) -> None:
    _remaining_cost.set(_remaining_cost.get() - cost)
    if _remaining_cost.get() < 0:
        raise TemplateRuntimeError(
            f"it is over the limit of {MAX_COST:,} values and loop iterations. "
            "Compute the text in a `command` step"
        )
