"""Parse per-test results from test runners' output and report files, all of which are untrusted."""

import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import takewhile

lazy from junitparser import Error, Failure, JUnitXml, JUnitXmlError, Skipped

from reviewgraph.workspace.testing.identity import TestId
from reviewgraph.workspace.testing.results import STATUS_ORDER, ResultCollector, TestStatus

ANSI_COLOR = re.compile(r"\x1b\[[0-9;]{0,20}m")
STATUS_BY_LABEL: Mapping[str, TestStatus] = frozendict(
    {
        **dict.fromkeys(("ok", "PASS", "passed", "✔"), "passed"),
        **dict.fromkeys(("not ok", "FAIL", "FAILED", "failed", "✖"), "failed"),
    }
)
MAX_FAILURE_LINES = 60
MAX_LINE_LENGTH = 2000


def parse_output(output: str, collector: ResultCollector) -> None:
    """Add the results that `output` contains in any format of `OUTPUT_PARSERS` to `collector`."""
    output = ANSI_COLOR.sub("", output)
    for marker, parse_lines in OUTPUT_PARSERS.items():
        if marker in output:
            parse_lines([line[:MAX_LINE_LENGTH] for line in output.splitlines()], collector)


def parse_junit(content: bytes, root: str, collector: ResultCollector) -> None:
    """Add the results in the JUnit XML `content` to `collector`, with paths relative to `root`."""
    if b"<!ENTITY" in content:
        return
    statuses: dict[type, TestStatus] = {Failure: "failed", Error: "error", Skipped: "skipped"}
    with suppress(SyntaxError, ValueError, LookupError, RecursionError, JUnitXmlError):
        for suite in JUnitXml.fromstring(content):
            for case in suite:
                test = TestId(case.classname or suite.name or "", case.name or "")
                if file := case._elem.get("file"):  # junitparser has no property for it.
                    test = TestId(file.removeprefix(f"{root}/"), str(test))
                case_statuses = (statuses[type(result)] for result in case.result)
                text = "\n".join(
                    f"{result.message or ''}\n{result.text or ''}" for result in case.result
                )
                collector.add_distinct_result(
                    test, max(case_statuses, key=STATUS_ORDER.index, default="passed"), text
                )


def parse_jest(content: bytes, root: str, collector: ResultCollector) -> None:
    """Add the results of a Jest or Vitest JSON report to `collector`, relative to `root`."""
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        for file in json.loads(content)["testResults"]:
            path = file["name"].removeprefix(root + "/")
            labels = {test["status"] for test in file["assertionResults"]}
            if file["status"] == "failed" and "failed" not in labels:
                collector.add_result(TestId(path), "error", ANSI_COLOR.sub("", file["message"]))
            for test in file["assertionResults"]:
                name = " ".join(filter(None, (*test["ancestorTitles"], test["title"])))
                text = ANSI_COLOR.sub("", "\n".join(test["failureMessages"] or ()))
                status = STATUS_BY_LABEL.get(test["status"], "skipped")
                collector.add_distinct_result(TestId(path, name), status, text)


def _parse_tap(lines: list[str], collector: ResultCollector) -> None:
    """Parse TAP. Subtests are indented, and node:test names each group before its members."""
    if not any("# Subtest" in line for line in lines) and _parse_tape(lines, collector):
        return
    groups: list[tuple[int, str]] = []
    for index, line in enumerate(lines):
        if match := re.match(r"( *)# Subtest: (.*)", line):
            depth = len(match[1])
            groups = [*_get_enclosing_groups(groups, depth), (depth, match[2])]
        elif match := re.match(r"( *)(ok|not ok) \d+ (?:- )?(.*?)( # (?i:SKIP|TODO).*)?$", line):
            indent = match[1] + "  "
            parents = _get_enclosing_groups(groups, len(match[1]))
            name = " > ".join([*(title for _, title in parents), match[3]])
            status = "skipped" if match[4] else STATUS_BY_LABEL[match[2]]
            text = "\n".join(
                detail.removeprefix(indent)
                for detail in _read_indented_block(lines, index, indent)
                if "duration_ms" not in detail
            )
            if "\nexitCode: " in text:  # A file failed to load, and its output precedes this line.
                preceding = reversed(lines[max(index - 200, 0) : index - 1])
                comments = takewhile(lambda previous: previous.startswith("#"), preceding)
                text = "\n".join([comment[2:] for comment in comments][::-1][:MAX_FAILURE_LINES])
            if "type: 'suite'" not in text or (status == "failed" and "subtestsF" not in text):
                name = name.replace("\\#", "#").replace("\\\\", "\\")
                collector.add_distinct_result(TestId("", name), status, text)


def _parse_tape(lines: list[str], collector: ResultCollector) -> bool:
    """Parse tape's TAP dialect, and return whether `lines` are in it.

    Tape names a test in a comment, followed by numbered assertions whose names are not unique.
    """
    header_ends = (index + 1 for index, line in enumerate(lines) if "TAP version " in line)
    start = next(header_ends, len(lines))
    if start == len(lines) or not lines[start].startswith("# "):
        return False
    name, is_before_plan = "", True
    for index, line in enumerate(lines[start:], start):
        if line.startswith("TAP version ") or re.fullmatch(r"1\.\.\d+", line):
            name, is_before_plan = "", line.startswith("TAP")
        elif is_before_plan and line.startswith("# "):
            name, start = line[2:], index
        elif name and (match := re.match(r"(ok|not ok) \d+ ?(.*?)( # (SKIP|TODO).*)?$", line)):
            text = "\n".join([match[2], *_read_indented_block(lines, index, "  ")])
            status = "skipped" if match[3] else STATUS_BY_LABEL[match[1]]
            collector.add_result(TestId("", name), status, text)
    if name:  # No plan line followed, so the process exited during this test.
        text = "\n".join(lines[start + 1 :][-MAX_FAILURE_LINES:])
        collector.add_result(TestId("", name), "failed", text)
    return True


def _parse_node_spec(lines: list[str], collector: ResultCollector) -> None:
    """Parse node:test's default output from Node 23 on, which ends with a list of the failures."""
    end = lines.index("✖ failing tests:") if "✖ failing tests:" in lines else len(lines)
    result_line = re.compile(r"( *)([✔✖﹣⚠]) (.*) \([\d.]+ms\)( # .*)?$")
    failure_texts = {
        match[3]: "\n".join(_read_indented_block(lines, index, " "))
        for index in range(end, len(lines))
        if (match := result_line.match(lines[index]))
    }
    groups: list[tuple[int, str]] = []
    for line in lines[:end]:
        if match := re.match(r"( *)▶ (.*)", line):
            depth = len(match[1])
            groups = [*_get_enclosing_groups(groups, depth), (depth, match[2])]
        elif match := result_line.match(line):
            depth, title = len(match[1]), match[3]
            closes_group = (depth, title) in groups
            groups = _get_enclosing_groups(groups, depth)
            status = "skipped" if match[4] else STATUS_BY_LABEL.get(match[2], "skipped")
            if not closes_group or title in failure_texts:
                test = TestId("", " > ".join([*(name for _, name in groups), title]))
                collector.add_distinct_result(test, status, failure_texts.get(title, ""))


def _parse_mocha(lines: list[str], collector: ResultCollector) -> None:
    """Parse Mocha's default output, which a command without `report_arguments` prints."""
    for line in takewhile(lambda line: not re.match(r"  \d+ passing \(", line), lines):
        if match := re.match(r"  +(?:([✔✓])|(-)|\d+\)) (.*?)(?: \(\d+ms\))?$", line):
            status: TestStatus = "passed" if match[1] else "skipped" if match[2] else "failed"
            collector.add_distinct_result(TestId("", match[3]), status)


def _parse_go(lines: list[str], collector: ResultCollector) -> None:
    """Parse the output of `go test -v`, in which a package's name follows its tests."""
    statuses: dict[str, TestStatus] = {}
    output_by_test: dict[str, list[str]] = {}
    current_test = ""
    for line in lines:
        if match := re.match(r"=== (?:RUN|CONT|NAME) +(\S+)", line):
            current_test = match[1]
        elif match := re.match(r" *--- (PASS|FAIL|SKIP): (\S+) \(", line):
            current_test = match[2]
            statuses[current_test] = STATUS_BY_LABEL.get(match[1], "skipped")
        elif match := re.match(r"(ok|FAIL) *\t(\S+)", line):
            for test, status in statuses.items():
                failure_lines = []
                if status == "failed":
                    for name, output in output_by_test.items():
                        if f"{name}/".startswith(f"{test}/"):  # The test or one of its subtests.
                            failure_lines += output
                text = "\n".join(failure_lines[:MAX_FAILURE_LINES])
                collector.add_result(TestId(match[2], test), status, text)
            if match[1] == "FAIL" and "failed" not in statuses.values():
                text = "\n".join(output_by_test.get(current_test, lines)[:MAX_FAILURE_LINES])
                collector.add_result(TestId(match[2]), "error", text)
            statuses, output_by_test, current_test = {}, {}, ""
        elif line not in ("PASS", "FAIL"):
            output_by_test.setdefault(current_test, []).append(line)


def _parse_cargo(lines: list[str], collector: ResultCollector) -> None:
    def build_test_id(name: str) -> TestId:
        return TestId(target, re.sub(r" \(line \d+\).*| - should panic$", "", name))

    target = ""
    ids_by_name: dict[str, TestId] = {}
    for index, line in enumerate(lines):
        if match := re.match(r" +(?:Running (?:unittests )?(\S+) \(|(Doc-tests) )", line):
            target = match[1] or "doc"
        elif match := re.match(r"test (.+) \.\.\. (ok|FAILED|ignored)", line):
            # Each crate of a workspace has a src/lib.rs, so ids may repeat.
            status = STATUS_BY_LABEL.get(match[2], "skipped")
            ids_by_name[match[1]] = collector.add_distinct_result(build_test_id(match[1]), status)
        elif match := re.match(r"---- (.+) stdout ----", line):
            following = lines[index + 1 : index + MAX_FAILURE_LINES]
            block = takewhile(lambda line: not line.startswith(("----", "failures:")), following)
            test = ids_by_name.get(match[1]) or build_test_id(match[1])
            collector.add_result(test, "failed", "\n".join(block))
        elif "process didn't exit successfully" in line and "(signal:" in line:
            text = "\n".join(lines[max(index - 15, 0) : index + 1])
            collector.add_result(TestId(target), "error", text)


def _get_enclosing_groups(groups: list[tuple[int, str]], depth: int) -> list[tuple[int, str]]:
    """Return the (depth, title) pairs in `groups` that are indented less than `depth`."""
    return [group for group in groups if group[0] < depth]


def _read_indented_block(lines: list[str], index: int, indent: str) -> list[str]:
    """Return the consecutive lines after `lines[index]` that are empty or start with `indent`."""
    following = lines[index + 1 : index + MAX_FAILURE_LINES]
    return list(takewhile(lambda line: line.startswith(indent) or not line, following))


OUTPUT_PARSERS: Mapping[str, Callable[[list[str], ResultCollector], None]] = frozendict(
    {
        "TAP version ": _parse_tap,
        "\nℹ tests ": _parse_node_spec,  # noqa: RUF001
        " passing (": _parse_mocha,
        "\nok  \t": _parse_go,
        "\nFAIL\t": _parse_go,
        "\ntest result: ": _parse_cargo,
    }
)
"""The parser of each output format, by a substring that identifies the format."""
