"""Detect which of the runners in `runners.RUNNERS` a project uses."""

import json
import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from reviewgraph.git.repository import Repository
from reviewgraph.paths import is_test, is_testable_source
from reviewgraph.records import Commit
from reviewgraph.workspace.environment.python import Interpreter
from reviewgraph.workspace.testing.runners import RUNNERS, TestRunner, split_directory

PYTHON_MANIFESTS = ("pyproject.toml", "setup.py", "setup.cfg", "pytest.ini", "tox.ini")
STANDALONE_TEST_FILES = ("test.py", "tests.py")
TEST_DEFINITION = re.compile(
    r"\b(?:def|func|function|fn|void) +[Tt]est|\b(?:it|test|describe)[ (.]|@[Tt]est\b|\bTEST"
    r"|\[(?:Fact|Test|test)|\bassert"
)
PYTEST_DISCOVERY_OPTION = re.compile(r"\bpython_files\b|--doctest-(?:modules|glob)")
MAKE_TEST_TARGET = re.compile(r"(?m)^(?:tests?|check) *:")
PYTHON_TEST_DEFINITION = re.compile(r"\bdef test")
PYTEST_STYLE = re.compile(r"(?m)^(async )?def test|^\s*(import|from) pytest\b|^class Test\w*:")


def find_runner(
    repository: Repository,
    commit: Commit,
    configured_command: str | None,
    python: Interpreter | None,
) -> TestRunner | None:
    """Return the runner of `configured_command`, or else the one detected at the root."""
    if not configured_command:
        return next(iter(detect_runners(repository, commit, "", python).values()), None)
    directory, command = split_directory(configured_command)
    if directory and command == RUNNERS["pytest"].command:
        # The environment may lack pytest, in which case unittest may be able to run the tests.
        detected = detect_runners(repository, commit, directory, python).get("python")
        return detected or RUNNERS["pytest"].with_directory(directory)
    script = command
    if re.fullmatch(r"(npm|yarn|pnpm)( run)? test", command):
        package_json = repository.read_text(commit, str(PurePosixPath(directory, "package.json")))
        script = _parse_test_script(package_json or "")
    return _match_runner(script, command).with_directory(directory)


def detect_runners(
    repository: Repository, commit: Commit, directory: str, python: Interpreter | None
) -> dict[str, TestRunner]:
    """Return the runners of the project in `directory` by ecosystem, the most likely first.

    The ecosystem is "python", "node", or the name of a runner that has a `manifest`.
    """
    prefix = f"{directory}/" if directory else ""

    def read_text(path: str) -> str:
        return repository.read_text(commit, prefix + path) or ""

    files = [
        path[len(prefix) :] for path in repository.list_files(commit) if path.startswith(prefix)
    ]
    runners = {name: runner for name, runner in RUNNERS.items() if runner.manifest in files}
    if script := _parse_test_script(read_text("package.json")):
        runners["node"] = _match_runner(script, "npm test")
    if python_runner := _detect_python_runner(files, read_text, python):
        if set(PYTHON_MANIFESTS) & set(files):
            runners = {"python": python_runner} | runners
        else:
            runners["python"] = python_runner
    if not runners:
        has_js_tests = any(re.search(r"\.[cm]?js$", path) and is_test(path) for path in files)
        if has_js_tests and repository.search_files(commit, "node:test", "*js"):
            runners["node"] = _match_runner("node --test", "node --test")
    return {ecosystem: runner.with_directory(directory) for ecosystem, runner in runners.items()}


def list_test_files(repository: Repository, commit: Commit) -> list[str]:
    """Return the files that define tests, whether or not a supported runner finds them."""
    sources = [
        path
        for path in repository.list_files(commit)
        if is_test(path) and is_testable_source(path)
        if TEST_DEFINITION.search(repository.read_text(commit, path) or "")
    ]
    has_target = MAKE_TEST_TARGET.search(repository.read_text(commit, "Makefile") or "")
    return sources or (["Makefile"] if has_target else [])


def is_python_test(path: str) -> bool:
    """Return whether pytest collects `path` by default."""
    return path.endswith(".py") and bool(re.search(r"(^|/)test_[^/]*$|_test\.py$", path))


def _match_runner(script: str, command: str) -> TestRunner:
    """Return the runner that the shell text `script` starts, configured to run `command`.

    `command` is either `script` itself or a command such as `npm test` that executes it. If no
    pattern matches, return a generic runner named "command".
    """
    runner = next((entry for entry in RUNNERS.values() if re.search(entry.pattern, script)), None)
    if not runner:
        return TestRunner("command", command, stops_at_failure=True)
    final_command = re.split(r"&&|\|\||[;|&\n]", script)[-1]
    is_fail_fast = runner.name == "cargo" and "--no-fail-fast" not in script
    has_commands_after_runner = bool(re.search(runner.pattern, script.removesuffix(final_command)))
    runner = replace(
        runner, command=command, stops_at_failure=is_fail_fast or has_commands_after_runner
    )
    ends_with_runner = re.search(runner.pattern, final_command)
    if final_command != script or not ends_with_runner:
        # Appended arguments reach only the final command of a compound script.
        return replace(
            runner,
            single_test_templates=(),
            report_arguments=runner.report_arguments if ends_with_runner else "",
            selection_method="probe" if runner.supports_test_ids else "",
        )
    if runner.name != "node:test":
        return runner
    # The script's other flags may be required, and cannot be distinguished from its file patterns.
    template = script.replace("{", "{{").replace("}", "}}")
    script_templates = tuple(
        re.sub(r"\s--test(?=\s|$)", f" --test --test-name-pattern={placeholder}", template, count=1)
        for placeholder in ("{leaf_regex}", "{outermost_regex}")
    )
    return replace(runner, single_test_templates=runner.single_test_templates + script_templates)


def _detect_python_runner(
    files: Sequence[str], read_text: Callable[[str], str], python: Interpreter | None
) -> TestRunner | None:
    """Return pytest if it is installed or required, else unittest; None if there are no tests."""
    pytest = RUNNERS["pytest"]
    tests = [path for path in files if is_python_test(path)] or [
        name for name in STANDALONE_TEST_FILES if PYTHON_TEST_DEFINITION.search(read_text(name))
    ]
    if not tests:
        texts = map(read_text, PYTHON_MANIFESTS)
        return pytest if any(map(PYTEST_DISCOVERY_OPTION.search, texts)) else None
    if (
        not python
        or python.has_package("pytest")
        or any(map(PYTEST_STYLE.search, map(read_text, tests)))
    ):
        uncollected = [path for path in tests if path in STANDALONE_TEST_FILES]
        return replace(pytest, command=" ".join([pytest.command, *uncollected]))
    command = RUNNERS["unittest"].command
    # Discovery descends only into packages, so a non-package must be the start directory.
    directory = PurePosixPath(min(tests, key=len)).parent
    non_packages = [
        path for path in (directory, *directory.parents) if f"{path}/__init__.py" not in files
    ]
    if non_packages[0].name:
        command += f" -s {shlex.quote(str(non_packages[0]))}"
    if not all(PurePosixPath(path).name.startswith("test") for path in tests):
        command += " -p '*test*.py'"
    return replace(RUNNERS["unittest"], command=command)


def _parse_test_script(package_json: str) -> str:
    """Return `scripts.test` from the text `package_json`, or "" if it is absent or npm's stub."""
    try:
        script = json.loads(package_json.removeprefix("\ufeff"))["scripts"]["test"]
    except ValueError, LookupError, TypeError:
        return ""
    return script if isinstance(script, str) and "no test specified" not in script else ""
