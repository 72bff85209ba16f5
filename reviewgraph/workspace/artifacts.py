"""Read the files that a command wrote to $REVIEWGRAPH_OUT. All of them are untrusted."""

import os
import stat
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from reviewgraph.records import Commit
from reviewgraph.sandbox.base import MB
from reviewgraph.sandbox.process import ProcessResult
from reviewgraph.text.masking import truncate_middle
from reviewgraph.workspace.testing.identity import TestId
from reviewgraph.workspace.testing.parsers import parse_jest, parse_junit, parse_output
from reviewgraph.workspace.testing.results import STATUS_ORDER, Execution, ResultCollector
from reviewgraph.workspace.testing.tracebacks import MEMORY_ADDRESS

JUNIT_REPORT = "junit.xml"
JEST_REPORT = "jest.json"
EVENT_LOG = ".events"
MAX_ARTIFACT_BYTES = 128 * MB
MAX_OUTPUT_LENGTH = 200_000
MAX_JUNIT_FILES = 5000


def read_artifact(directory: Path, name: str) -> bytes | None:
    """Return the content of the file `name` in `directory`.

    Return None unless it is a regular file within `MAX_ARTIFACT_BYTES`, reached by no symlink.
    """
    path = directory / name
    try:
        if ".." in PurePosixPath(name).parts or path.resolve() != path:
            return None
        with os.fdopen(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            status = os.fstat(file.fileno())
            is_valid = stat.S_ISREG(status.st_mode) and status.st_size <= MAX_ARTIFACT_BYTES
            return file.read(status.st_size) if is_valid else None
    except OSError, RuntimeError:
        return None


def read_events(output_directory: Path) -> list[list[str]]:
    """Return the fields of each event that the probe wrote. See reviewgraph_probe/events.py."""
    text = (read_artifact(output_directory, EVENT_LOG) or b"").decode(errors="replace")
    return [event.split("\x1f") for event in text.split("\x1e")]


def build_execution(
    result: ProcessResult,
    commit: Commit,
    output_directory: Path,
    root: Path,
    events: list[list[str]],
    artifact_names: Sequence[str],
) -> Execution:
    """Combine a process's `result` with the probe's `events` and the files in `output_directory`.

    `root` is the worktree's path inside the sandbox.
    """
    collector = ResultCollector()
    started_tests: list[TestId] = []
    executed_files: set[str] = set()
    tests_by_line: dict[str, dict[int, list[TestId]]] = defaultdict(lambda: defaultdict(list))
    failed_subtests: dict[TestId, list[str]] = defaultdict(list)
    runner_name, running_count, is_traced = "", 0, False
    statuses = {str(status): status for status in STATUS_ORDER}
    for event in events:
        match event:
            case ["test", test, status, text] if status in statuses:
                collector.add_result(TestId.from_string(test), statuses[status], text)
            case ["distinct test", test, status, text] if status in statuses:
                collector.add_distinct_result(TestId.from_string(test), statuses[status], text)
            case ["failed subtest", test, description]:
                failed_subtests[TestId.from_string(test)].append(
                    MEMORY_ADDRESS.sub("", description)
                )
            case ["started", test]:
                started_tests.append(TestId.from_string(test))
            case ["executed", path]:
                executed_files.add(path)
            case ["lines", test, path, numbers]:
                test_id = TestId.from_string(test)
                for number in numbers.split():
                    if number.isdecimal() and len(number) < 10:
                        tests_by_line[path][int(number)].append(test_id)
            case ["runner", name]:
                runner_name = name
                running_count += 1
            case ["finished"]:
                running_count -= 1
            case ["python"]:
                is_traced = True
    unfinished = tuple(test for test in started_tests if test not in collector.results)
    if not result.stop_reason:
        for test_id in unfinished:
            text = f"The test ended the process.\n{result.output[-3000:]}"
            collector.add_result(test_id, "failed", text)
    if not runner_name:
        _parse_runner_reports(result.output, output_directory, root, collector)
    coverage = {
        path: {line: tuple(dict.fromkeys(tests)) for line, tests in lines.items()}
        for path, lines in tests_by_line.items()
    }
    contents = {name: read_artifact(output_directory, name) for name in artifact_names}
    return Execution(
        exit_code=result.exit_code,
        output=truncate_middle(result.output, MAX_OUTPUT_LENGTH),
        timed_out=result.timed_out,
        seconds=result.seconds,
        cpu_seconds=result.cpu_seconds,
        commit=commit,
        artifacts={name: content for name, content in contents.items() if content is not None},
        tests=collector.results,
        failures=collector.failures,
        failed_subtests=dict(failed_subtests),
        import_skips=collector.import_skips,
        executed_files=frozenset(executed_files) if is_traced else None,
        covered=coverage if is_traced else None,
        stop_reason=result.stop_reason,
        unfinished=unfinished,
        runner_name=runner_name,
        runner_exited_early=running_count > 0,
    )


def _parse_runner_reports(
    output: str, output_directory: Path, root: Path, collector: ResultCollector
) -> None:
    """Add the JUnit or Jest results in `output_directory` to `collector`, else parse `output`."""
    junit_path = output_directory / JUNIT_REPORT
    report_paths = [junit_path]
    if junit_path.is_dir() and not junit_path.is_symlink():  # Maven and Gradle write a directory.
        report_paths = sorted(junit_path.glob("*.xml"))[:MAX_JUNIT_FILES]
    for path in report_paths:
        if content := read_artifact(output_directory, str(path.relative_to(output_directory))):
            parse_junit(content, str(root), collector)
    if content := read_artifact(output_directory, JEST_REPORT):
        parse_jest(content, str(root), collector)
    if not collector.results:
        # Node prints the absolute path of a file that fails to load.
        parse_output(f"\n{output}".replace(f"{root}/", ""), collector)
