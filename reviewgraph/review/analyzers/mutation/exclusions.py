"""Exclude the functions that a skipped or failing test may be meant to cover.

Such a test did not run to completion, so coverage does not show what it would have executed.
Names in the test's source are used instead.
"""

import ast
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence

from reviewgraph.git.repository import Repository
from reviewgraph.records import Commit
from reviewgraph.review.analyzers.mutation.changed_functions import ChangedFunction
from reviewgraph.source.python_ast import (
    FunctionNode,
    get_identifier,
    get_line_range,
    iter_statements,
    parse_source,
)
from reviewgraph.workspace.testing.identity import TestId
from reviewgraph.workspace.testing.results import TestReport
from reviewgraph.workspace.testing.selection import select_covering_tests

_MAX_CALL_DEPTH = 3
_PRIVATE_NAME = re.compile("_[^_]")


def exclude_unmeasurable_functions(
    repository: Repository, head: Commit, report: TestReport, functions: Sequence[ChangedFunction]
) -> list[ChangedFunction]:
    """Return the `functions` that no skipped or failing test in `report` refers to or executes."""
    incomplete_tests = report.results.keys() - report.passed
    if not incomplete_tests:
        return list(functions)
    # A test file with mostly incomplete tests excludes the module that it is named after.
    incomplete_files = " ".join(_list_incomplete_files(report, incomplete_tests))
    names = _find_referenced_names(repository, head, report, incomplete_tests)
    # Follow calls only into private functions, because public names match too much unrelated code.
    for source in {function.source for function in functions}:
        references = list(_iter_references_by_function(source.text))
        for _ in range(_MAX_CALL_DEPTH):
            callees = {name for caller, used in references if caller in names for name in used}
            names.update(filter(_PRIVATE_NAME.match, callees))

    def is_excluded(function: ChangedFunction) -> bool:
        path = function.source.path
        module = _get_module_name(path)
        return (
            _get_reference_name(function) in names
            or f"'{module}'" in names
            or f"test_{module}.py" in incomplete_files
            or not report.failing.isdisjoint(
                select_covering_tests(report.covered or {}, path, get_line_range(function.node))
            )
        )

    return [function for function in functions if not is_excluded(function)]


def _list_incomplete_files(report: TestReport, incomplete_tests: Collection[TestId]) -> list[str]:
    """Return the test files that do not load, or in which most tests (and over 2) do not pass."""
    test_counts = Counter(test.file for test in report.results)
    return [
        path
        for path, incomplete_count in Counter(test.file for test in incomplete_tests).items()
        if incomplete_count > max(test_counts[path] / 2, 2) or TestId(path) in report.failing
    ]


def _find_referenced_names(
    repository: Repository, head: Commit, report: TestReport, tests: Collection[TestId]
) -> set[str]:
    """Return the identifiers and strings in the source of `tests`."""
    test_names_by_file = defaultdict(set)
    for test in tests:
        test_names_by_file[test.file].add(test.function)
    names: set[str] = set()
    for path, test_names in test_names_by_file.items():
        text = repository.read_text(head, path) or ""
        if TestId(path) in report.failing:  # The file does not load, and may not even parse.
            names.update(re.findall(r"\w+", text))
        for function_name, used_names in _iter_references_by_function(text):
            if function_name in test_names or "" in test_names:
                names |= used_names
    return names


def _iter_references_by_function(text: str) -> Iterator[tuple[str, set[str]]]:
    """Yield the name of every function in `text`, with the identifiers and strings in it."""
    for statement in iter_statements(parse_source(text) or ast.Module([], [])):
        if isinstance(statement, FunctionNode):
            yield statement.name, set(map(_get_identifier_or_string, ast.walk(statement)))


def _get_identifier_or_string(node: ast.AST) -> str:
    """Return the identifier of `node`, or a string literal's last dotted component in quotes.

    A string may name a plugin's module. The quotes distinguish it from an identifier.
    """
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return f"'{node.value.rpartition('.')[2]}'"
    return get_identifier(node)


def _get_module_name(path: str) -> str:
    return path.removesuffix(".py").removesuffix("/__init__").rpartition("/")[2]


def _get_reference_name(function: ChangedFunction) -> str:
    """Return the name that callers of `function` use: for a special method, that of its class."""
    *class_names, name = function.name.split(".")
    return class_names[-1] if class_names and name.startswith("__") else name
