"""The supported test runners, and the shell commands that run their tests.

The probe (`workspace/probe`) is instrumentation that is loaded into the test process in the
sandbox. It records results and, in Python, selects tests and traces coverage.

To add a test runner:

1. Add a `TestRunner` to `RUNNERS` below. `pattern` recognizes it in a configured command.
   `manifest` and `source_suffixes` make it detected without configuration.
2. Make it report per-test results: set `report_arguments` so that it writes JUnit XML to
   `$REVIEWGRAPH_JUNIT`. If it cannot, add a parser of its output to `parsers.OUTPUT_PARSERS`.
3. If it is detected and may be installed outside /usr, add its program to `TOOLCHAIN_BUILDERS` in
   `environment/toolchains.py`, so that the sandbox mounts it, and name it in `toolchain`.
4. Add a sample project to `test_regression_is_reproduced_with_real_toolchain` in
   tests/workspace/testing/test_runners.py.
5. Check whether it needs a special case. These functions branch on the runner's name:
   `TestRunner.list_commands` (cargo's doc tests), `detection._match_runner` (cargo's fail-fast
   default, node:test's flags), `detection.find_runner` (the fallback from pytest to unittest) and
   `diagnosis.build_report` ("command", the name of an unrecognized runner).
   `TestRunner.add_report_arguments` assumes that the name is also the executable's name.
"""

import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Literal

from reviewgraph.workspace.testing.identity import SEPARATOR, TestId
from reviewgraph.workspace.testing.results import DUPLICATE_SUFFIX

JEST_REPORT_PATH = '"$REVIEWGRAPH_OUT/jest.json"'
SIMPLE_NODE_COMMAND = re.compile(r"(npm|npx|jest|vitest|\S*node_modules/)[^;&|<>#\n]*")
LEADING_ASSIGNMENTS = re.compile(r"""^(?:\w+=[^\s'"]*\s+)+""")


@dataclass(frozen=True)
class TestRunner:
    """How to recognize a test runner, run its tests and get their results."""

    name: str
    command: str
    """The command that runs the full suite, as a user would type it."""
    pattern: str = "$^"
    """A regex that matches the runner in a configured command or in package.json's test script."""
    single_test_templates: tuple[str, ...] = ()
    """Templates of standalone commands that run one test, the narrowest first.

    `list_commands` expands `{command}` and the keys of `_build_placeholders` in each.
    """
    report_arguments: str = ""
    """The arguments that make the runner write per-test results."""
    selection_method: Literal["", "probe", "files"] = ""
    """How `Workspace.run_tests` restricts a suite run to its `selected_tests`.

    "probe": the probe filters the collected tests by id. "files": the test files are appended as
    arguments. "": the full suite always runs.
    """
    manifest: str = ""
    """A file name that identifies a project of this runner.

    Python and Node have several runners each, so `detection` chooses among those instead.
    """
    source_suffixes: tuple[str, ...] = ()
    """The suffixes of the files that a project with `manifest` tests."""
    toolchain: str = ""
    """The key in `TOOLCHAIN_BUILDERS` of the program that it needs, which `doctor` checks."""
    has_build_step: bool = False
    """Whether the runner compiles the project before it runs the tests."""
    prints_results: bool = False
    """Whether its default output lists every test, so that an empty list means no tests."""
    directory: str = ""
    """The subdirectory that `command` first enters with `cd`. Set by `with_directory`."""
    stops_at_failure: bool = False
    """Whether the command may have steps that are skipped after a test fails."""

    def with_directory(self, directory: str) -> TestRunner:
        """Return a copy that runs in `directory`, which is relative to the repository root."""
        if not directory:
            return self
        return replace(self, command=_format_cd(directory) + self.command, directory=directory)

    @property
    def supports_test_ids(self) -> bool:
        """Whether the probe can restrict a run to individual test ids."""
        return self.selection_method == "probe"

    @property
    def may_compile(self) -> bool:
        """False if the command only starts a Python or JavaScript runner, with no build step."""
        return self.has_build_step or not self.single_test_templates

    @property
    def command_id(self) -> TestId:
        """The id under which the entire command counts as one test."""
        return TestId("", self.command)

    def list_commands(self, test: TestId) -> list[str]:
        """Return shell commands that should run `test`, from the narrowest to the full suite."""
        if test == self.command_id:
            return [self.command]
        if self.directory:
            relative_test = TestId(test.file.removeprefix(f"{self.directory}/"), test.name)
            commands = self._remove_directory().list_commands(relative_test)
            return [_format_cd(self.directory) + command for command in commands]
        if self.name == "cargo" and test.file == "doc":
            return ["cargo test --workspace --doc", self.command]
        values = {key: shlex.quote(text) for key, text in _build_placeholders(test).items() if text}
        values["command"] = _add_npm_separator(self.command)
        assignments = "".join(LEADING_ASSIGNMENTS.findall(self.command))
        commands = []
        for template in self.single_test_templates:
            prefix = "" if "{command}" in template else assignments
            with suppress(KeyError):  # The id lacks a part that the template needs.
                commands.append(prefix + template.format(**values))
        return list(dict.fromkeys([*commands, self.command]))

    def add_report_arguments(self, command: str) -> str:
        """Return the simple `command` with `report_arguments`, if it starts this runner."""
        starts_runner = re.match(rf"(npx )?(\S*/)?{self.name}\b|npm (run )?test\b", command)
        # Only the JSON report leaves the command's printed output unchanged.
        writes_json = JEST_REPORT_PATH in self.report_arguments
        if not (starts_runner and writes_json) or re.search(r"--(json|reporter|output)", command):
            return command
        return replace(self, command=command, directory="").build_suite_command()

    def build_suite_command(self, files: Sequence[str] = ()) -> str:
        """Return the command that runs the suite with reporting, limited to `files` if possible."""
        if self.directory:
            files = [file.removeprefix(f"{self.directory}/") for file in files]
            return _format_cd(self.directory) + self._remove_directory().build_suite_command(files)
        command = self.command.replace("{junit}", '"$REVIEWGRAPH_JUNIT"')
        arguments = self.report_arguments
        if self.selection_method == "files":
            arguments = f"{arguments} {shlex.join(f'./{file}' for file in files)}".strip()
        return f"{_add_npm_separator(command)} {arguments}" if arguments else command

    def _remove_directory(self) -> TestRunner:
        command = self.command.removeprefix(_format_cd(self.directory))
        return replace(self, command=command, directory="")


RUNNERS = frozendict(
    (runner.name, runner)
    for runner in (
        TestRunner(
            name="pytest",
            command="python -m pytest",
            pattern=r"\bpy\.?test\b",
            single_test_templates=("python -m pytest {id}", "python -m pytest {file}"),
            selection_method="probe",
        ),
        TestRunner(
            name="unittest",
            command="python -m unittest discover",
            pattern=r"\bunittest\b",
            single_test_templates=("python -m unittest {dotted_id}",),
            selection_method="probe",
        ),
        TestRunner(
            name="node:test",
            command="npm test",
            toolchain="node",
            pattern=r"\s--test\b",
            single_test_templates=(
                "node --test --test-name-pattern={leaf_regex} {file}",
                # A subtest of `t.test` runs only if its parent matches.
                "node --test --test-name-pattern={outermost_regex} {file}",
                "node --test {file}",
            ),
        ),
        TestRunner(
            name="vitest",
            command="npm test",
            toolchain="node",
            pattern=r"\bvitest\b",
            single_test_templates=("{command} {file} -t {title_regex}", "{command} {file}"),
            report_arguments=(
                f"--bail=0 --reporter=default --reporter=json --outputFile.json={JEST_REPORT_PATH}"
            ),
            selection_method="files",
        ),
        TestRunner(
            name="jest",
            command="npm test",
            toolchain="node",
            pattern=r"\bjest\b|\breact-scripts test\b",
            single_test_templates=("{command} {file} -t {title_regex}", "{command} {file}"),
            report_arguments=f"--no-bail --json --outputFile={JEST_REPORT_PATH}",
        ),
        TestRunner(
            name="mocha",
            command="npm test",
            toolchain="node",
            pattern=r"\bmocha\b",
            single_test_templates=("{command} --fgrep {title}",),
            report_arguments=(
                '--no-bail --reporter xunit --reporter-options output="$REVIEWGRAPH_JUNIT"'
            ),
        ),
        TestRunner(
            name="go",
            command="go test ./...",
            pattern=r"\bgo test\b",
            single_test_templates=("go test {file} -run {subtest_regex}", "go test {file}"),
            manifest="go.mod",
            source_suffixes=(".go",),
            toolchain="go",
            has_build_step=True,
            prints_results=True,
        ),
        TestRunner(
            name="cargo",
            command="cargo test --workspace --no-fail-fast",
            pattern=r"\bcargo test\b",
            single_test_templates=("cargo test --workspace -- --exact {name}",),
            manifest="Cargo.toml",
            source_suffixes=(".rs",),
            toolchain="cargo",
            has_build_step=True,
            prints_results=True,
        ),
    )
)
"""The supported runners by name. If several match a command or a project, the first is used."""


def split_directory(command: str) -> tuple[str, str]:
    """Split `cd DIRECTORY && REST` into its parts, if DIRECTORY is inside the repository.

    For any other `command`, return "" and the command.
    """
    match = re.fullmatch(r"\s*cd +([\w./@+-]+|'[^']+') *&&(.+)", command, re.DOTALL)
    directory = PurePosixPath(match[1].strip("'") if match else "")
    if not match or not directory.name or directory.is_absolute() or ".." in directory.parts:
        return "", command.strip()
    return str(directory), match[2].strip()


def _build_placeholders(test: TestId) -> dict[str, str]:
    """Return the placeholder values for `test`. Inapplicable ones are empty or absent."""
    file, name = test.file, DUPLICATE_SUFFIX.sub("", test.name)
    module_id = str(TestId(file.removesuffix(".py"), name))
    values = {
        "file": file,
        "name": name,
        "id": str(test) if file else "",
        "dotted_id": module_id.replace("/", ".").replace(SEPARATOR, "."),
    }
    if name:
        groups = name.split(" > ")
        values |= {
            "title": name.replace(SEPARATOR, " "),
            # Vitest 5 joins a group and its test with " > ", and other versions with a space.
            "title_regex": f"^{_escape_regex(name)}$".replace(" ", "( >)? "),
            "leaf_regex": f"^{_escape_regex(groups[-1])}$",
            "outermost_regex": f"^{_escape_regex(groups[0])}$",
            "subtest_regex": "/".join(f"^{_escape_regex(level)}$" for level in name.split("/")),
        }
    return values


def _format_cd(directory: str) -> str:
    """Return the command prefix that enters `directory`."""
    if directory.startswith("-"):
        directory = f"./{directory}"
    return f"cd {shlex.quote(directory)} && "


def _add_npm_separator(command: str) -> str:
    """Append `--` to an npm `command`, so that further arguments reach the test runner."""
    return f"{command} --" if command.startswith("npm ") and " -- " not in command else command


def _escape_regex(text: str) -> str:
    """Escape `text` for Go and JavaScript, which reject some of the escapes of `re.escape`."""
    return re.sub(r"[\\^$.|?*+()[\]{}]", r"\\\g<0>", text)
