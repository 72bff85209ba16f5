"""The `test-gaps` analyzer: report changed Python code that is uncovered or survives mutation."""

import asyncio
import re
from collections.abc import Container, Sequence

from reviewgraph.engine.node import Node
from reviewgraph.git.diff import compute_diff
from reviewgraph.git.repository import Repository
from reviewgraph.paths import SLASH_COMMENT_SUFFIXES, is_production_code
from reviewgraph.review.analyzers.job import AnalyzerJob, report_candidates, report_findings
from reviewgraph.review.analyzers.mutation.changed_functions import (
    ChangedFunction,
    FileVersions,
    find_changed_functions,
)
from reviewgraph.review.analyzers.mutation.exclusions import exclude_unmeasurable_functions
from reviewgraph.review.analyzers.mutation.mutants import (
    Mutant,
    build_exit_mutant,
    generate_mutants,
    is_covered,
)
from reviewgraph.review.analyzers.mutation.runner import MutationRunner
from reviewgraph.review.records import Analysis, Evidence, Finding, Trial
from reviewgraph.source.classification import alters_behaviour
from reviewgraph.source.file import SourceFile
from reviewgraph.source.python_ast import Statement, get_header_lines
from reviewgraph.text.formatting import format_count, format_list
from reviewgraph.text.masking import make_excerpt, replace_invalid_utf8
from reviewgraph.workspace.testing.results import TestReport
from reviewgraph.workspace.workspace import Workspace, open_workspace

_MAX_FINDINGS = 10
_PLATFORM_SPECIFIC_PATH = re.compile(
    r"(?:^|[/_])(?:win(?:32|dows|console)?|darwin|macos|osx|compat)[/_.]"
)


async def find_test_gaps(node: Node, job: AnalyzerJob) -> Analysis:
    """Measure coverage of the changed functions, and report mutants that pass the full suite."""
    workspace = await node.context.get_resource(open_workspace)
    repository, head = workspace.repository, job.change.head
    functions, notes = await asyncio.to_thread(_select_functions, repository, job)
    if not functions or await workspace.get_unavailable_reason():
        return report_findings(node, [], notes)
    node.set_note("measuring coverage")
    coverage = await workspace.run_tests(
        head, coverage={function.source.path for function in functions}
    )
    head_report = await workspace.run_tests(head)
    if head_report.problem:  # The test summary already reports the problem.
        return report_findings(node, [], notes)
    if reason := await _find_coverage_problem(workspace, job, head_report, coverage):
        return report_findings(node, [], [make_excerpt(f"Test gaps were not looked for. {reason}")])
    functions = await asyncio.to_thread(
        exclude_unmeasurable_functions, repository, head, coverage, functions
    )

    uncovered_by_mutant, mutants_by_function = _plan_mutants(functions, coverage)
    exit_mutants = sorted(uncovered_by_mutant, key=lambda mutant: -len(uncovered_by_mutant[mutant]))
    del exit_mutants[_MAX_FINDINGS:]
    runner = MutationRunner(workspace, head, coverage, head_report.seconds)
    function_count = len(mutants_by_function) + len(exit_mutants)
    node.set_note(f"trying mutants of {format_count(function_count, 'function')}")
    survivors = await runner.find_surviving_mutants(
        mutants_by_function, _MAX_FINDINGS - len(exit_mutants)
    )
    survivors.sort(key=lambda mutant: (mutant.function.source.path, mutant.node.lineno))
    confirmed = await runner.confirm_survivors(exit_mutants + survivors)

    if omitted_count := len(uncovered_by_mutant) - len(exit_mutants):
        notes.append(
            f"Coverage shows untested changes in {format_count(omitted_count, 'more function')}."
        )
    if runner.unchecked_count:
        unchecked = format_count(runner.unchecked_count, "changed function")
        notes.append(
            f"The search for test gaps reached its limit with {unchecked} not fully checked."
        )
    findings = [
        _build_finding(job, mutant, uncovered_by_mutant.get(mutant, ()), len(coverage.passed))
        for mutant in confirmed
    ]
    return report_candidates(node, job, findings, notes)


def _select_functions(
    repository: Repository, job: AnalyzerJob
) -> tuple[list[ChangedFunction], list[str]]:
    """Return the changed functions in production code, and notes on files that are not analyzed."""
    base, head, paths = job.change.base, job.change.head, set(job.paths)
    files = [
        file
        for file in compute_diff(repository, base, head)
        if file.path in paths and is_production_code(file.path)
    ]
    python_files = [
        FileVersions(
            SourceFile.from_commit(repository, base, file.old_path),
            SourceFile(
                repository.read_text(head, file.path) or "", file.added_lines, path=file.path
            ),
        )
        for file in files
        if file.path.endswith(".py") and file.hunks
    ]
    try:
        functions, unparsed_paths = find_changed_functions(python_files)
    except RecursionError:
        functions, unparsed_paths = [], [file.head.path for file in python_files]
    notes = []
    if unparsed_paths:
        notes.append(
            f"Test gaps were not looked for in {format_list(unparsed_paths)}, "
            "which did not parse or is too large."
        )
    other_sources = (file for file in files if file.path.endswith(SLASH_COMMENT_SUFFIXES))
    if any(alters_behaviour(repository, base, head, file) for file in other_sources):
        notes.append("Test gaps are measured only in Python.")
    return functions, notes


async def _find_coverage_problem(
    workspace: Workspace, job: AnalyzerJob, head_report: TestReport, coverage: TestReport
) -> str | None:
    """Return the reason why `coverage` cannot show test gaps, or None if it can."""
    if not head_report.passed:
        return "No test passes on head."
    unloaded_files = {test.file for test in head_report.failing if not test.name}
    file_count = len({test.file for test in head_report.results})
    # The functions that a few unloaded files refer to can be excluded. Many such files, or a
    # directory, might test anything.
    if len(unloaded_files) > max(1, file_count / 4) or not all(
        path.endswith(".py") for path in unloaded_files
    ):
        return "Too many test files do not load."
    if unloaded_files:
        loaded_on_base = {test.file for test in (await workspace.run_tests(job.change.base)).passed}
        if broken_files := unloaded_files & loaded_on_base:
            return f"{min(broken_files)} no longer loads."
    if coverage.problem or coverage.covered is None:
        return coverage.problem or "The test command gave no Python coverage."
    return None


def _plan_mutants(
    functions: Sequence[ChangedFunction], coverage: TestReport
) -> tuple[dict[Mutant, list[Statement]], list[list[Mutant]]]:
    """Return uncovered statements by exit mutant, and the mutants of each covered function."""
    uncovered_by_mutant = {}
    mutants_by_function = []
    for function in functions:
        covered_lines = (coverage.covered or {}).get(function.source.path, {})
        if not covered_lines and _is_script_or_platform_specific(function.source):
            continue
        if uncovered := _find_uncovered_statements(function, covered_lines):
            uncovered_by_mutant[build_exit_mutant(function, uncovered[0])] = uncovered
        else:
            mutants_by_function.append(generate_mutants(function, covered_lines))
    return uncovered_by_mutant, mutants_by_function


def _is_script_or_platform_specific(source: SourceFile) -> bool:
    return source.text.startswith("#!") or bool(_PLATFORM_SPECIFIC_PATH.search(source.path))


def _find_uncovered_statements(
    function: ChangedFunction, covered_lines: Container[int]
) -> list[Statement]:
    """Return the first consecutive changed statements of `function` not in `covered_lines`."""
    uncovered: list[Statement] = []
    for statement in function.changed_statements:
        if is_covered(statement, covered_lines):
            if uncovered:
                break
        elif statement not in function.guarded_statements:
            uncovered.append(statement)
    return uncovered


def _build_finding(
    job: AnalyzerJob, mutant: Mutant, uncovered: Sequence[Statement], passed_count: int
) -> Finding:
    function, start_line = mutant.function, mutant.statement.lineno
    end_line = get_header_lines(uncovered[-1] if uncovered else mutant.statement)[-1]
    if uncovered:
        title = f"No test reaches this change to `{function.name}`"
        claim = "No test runs these lines: the suite still passes when they are made to crash."
    else:
        title = f"No test checks this change to `{function.name}`"
        claim = f"Tests run these lines, but they all still pass when {mutant.effect}."
    edit = mutant.to_edit()
    is_safe_to_report = all(
        make_excerpt(text, len(text) + 100) == text for text in (edit.old, edit.new)
    )
    output = f"{format_count(passed_count, 'test')} passed"
    return Finding(
        lenses=(job.lens,),
        path=replace_invalid_utf8(function.source.path),
        start_line=start_line,
        end_line=end_line,
        severity="medium" if uncovered else "low",
        title=title,
        claim=make_excerpt(claim, 600),
        quote=function.source.quote_lines(start_line, end_line),
        evidence=Evidence(
            level="reproduced",
            kind="test-gap",
            reason="The whole suite passes with the mutant in place.",
            trials=(Trial(on="head", passed=True, output=output), Trial(on="mutant", passed=True)),
            mutant=(edit,) if is_safe_to_report else (),
        ),
    )
