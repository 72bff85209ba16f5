"""Measure whether a repro executes a finding's lines."""

import ast
import asyncio
from pathlib import PurePosixPath
from typing import NamedTuple

from reviewgraph.paths import JAVASCRIPT_SUFFIXES
from reviewgraph.records import Commit
from reviewgraph.review.evidence.case import VerificationTarget
from reviewgraph.review.evidence.execution import run_repro
from reviewgraph.review.records import Repro
from reviewgraph.source import python_ast
from reviewgraph.workspace.testing.results import Execution
from reviewgraph.workspace.testing.tracebacks import extract_error_line

_ABORT_STATEMENTS = frozendict(
    {
        **dict.fromkeys(JAVASCRIPT_SUFFIXES, b'throw new Error("reached");'),
        **dict.fromkeys((".c", ".cc", ".cpp", ".h"), b"__builtin_trap();"),
        **dict.fromkeys((".php", ".pl"), b"exit(99);"),
        ".go": b'panic("reached")',
        ".rs": b'panic!("reached");',
        ".java": b'if (true) throw new Error("reached");',
        ".rb": b'raise "reached"',
        ".sh": b"exit 99",
    }
)


class ReproCoverage(NamedTuple):
    """The coverage of a finding's statements by a repro."""

    is_any_executed: bool
    missed_lines: list[int]
    """The first line of each statement that was not executed."""


async def measure_coverage(
    target: VerificationTarget, repro: Repro, head_run: Execution
) -> ReproCoverage:
    """Return which of the finding's statements `repro` executes.

    `head_run` is a run of `repro` on head, with line coverage of the finding's file.
    """
    finding, workspace = target.finding, target.workspace
    commit, path, execution = target.head, finding.path, head_run
    if finding.side == "base":  # Removed code can run only on base.
        commit, path = target.base, target.context.files[path].old_path
        execution = await run_repro(workspace, commit, repro, covered_path=path)
    changed_lines = target.context.get_source(finding.path, finding.side).changed_lines
    lines = sorted(changed_lines.intersection(finding.line_numbers) or finding.line_numbers)

    text = workspace.repository.read_text(commit, path) or ""
    if path.endswith(".py") and (tree := await asyncio.to_thread(python_ast.parse_source, text)):
        executed_lines = (execution.covered or {}).get(path, {}).keys()
        statements = _select_statements(tree, lines)
        missed_lines = [
            statement.lineno
            for statement in statements
            if executed_lines.isdisjoint(python_ast.get_header_lines(statement))
        ]
        return ReproCoverage(len(missed_lines) < len(statements) or not statements, missed_lines)

    # Without line coverage, insert an abort before the first line and compare the two results.
    abort_commit = await asyncio.to_thread(_insert_abort, target, commit, path, lines[0])
    abort_run = await run_repro(workspace, abort_commit, repro)
    if execution.ok:
        is_executed = not abort_run.ok
    else:
        is_executed = extract_error_line(abort_run.output) != extract_error_line(execution.output)
    return ReproCoverage(is_executed, [] if is_executed else lines[:1])


def _select_statements(tree: ast.Module, lines: list[int]) -> list[python_ast.Statement]:
    """Return the executable statements on `lines`, preferring those inside functions.

    An import alone executes the top level. A `def` line is represented by its first statement.
    """
    statements = list(python_ast.iter_statements(tree))
    selected = [node for node in statements if set(python_ast.get_header_lines(node)) & set(lines)]
    functions = [node for node in statements if isinstance(node, python_ast.FunctionNode)]
    nested = {node for function in functions for node in python_ast.iter_statements(function)}
    if in_functions := [node for node in selected if node in nested and _is_executable(node)]:
        return in_functions
    bodies = (
        filter(_is_executable, node.body)
        for node in selected
        if isinstance(node, python_ast.FunctionNode)
    )
    if first_statements := [first for body in bodies if (first := next(body, None))]:
        return [*first_statements]
    return [node for node in selected if _is_executable(node)]


def _is_executable(statement: python_ast.Statement) -> bool:
    match statement:
        case ast.Expr(value=ast.Constant()) | ast.AnnAssign(value=None):
            return False
    return not isinstance(statement, ast.Global | ast.Nonlocal)


def _insert_abort(
    target: VerificationTarget, commit: Commit, path: str, line_number: int
) -> Commit:
    """Return `commit` with an abort statement inserted before `line_number` of `path`.

    A data file, or a file in an unsupported language, is deleted instead.
    """
    repository = target.workspace.repository
    content = None
    if statement := _ABORT_STATEMENTS.get(PurePosixPath(path).suffix):
        lines = (repository.read_bytes(commit, path) or b"").split(b"\n")
        lines.insert(line_number - 1, statement)
        content = b"\n".join(lines)
    return repository.commit_files(commit, {path: content})
