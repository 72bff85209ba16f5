"""The `ruff` analyzer: run the bundled ruff, ignoring the reviewed project's ruff settings."""

import re
import shlex
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path, PurePosixPath
from typing import override

lazy from ruff import find_ruff_bin  # type: ignore[import-untyped]

from reviewgraph.engine.node import Node
from reviewgraph.git.diff import FileDiff
from reviewgraph.git.repository import Repository
from reviewgraph.paths import matches_patterns
from reviewgraph.records import Commit
from reviewgraph.review.analyzers.commands import CommandAnalyzer, Invocation
from reviewgraph.review.analyzers.job import AnalyzerJob
from reviewgraph.review.analyzers.sarif import SarifResult
from reviewgraph.review.records import Analysis
from reviewgraph.sandbox.user_tools import MountedCommand
from reviewgraph.source.classification import alters_behaviour
from reviewgraph.workspace.workspace import open_workspace

_SYNTAX_ERROR = "invalid-syntax"
_UNDEFINED_NAME = "F821"
_ERROR_RULES = (
    "F501", "F502", "F503", "F505", "F506", "F507", "F508", "F509", "F521", "F524", "F525", "F621",
    "F622", "F633", "F701", "F702", "F704", "F706", "F707", "F821", "F823", "F901",
)  # fmt: skip
"""Rules whose violation raises an exception when the line runs or the file is imported."""
_HEURISTIC_RULES = (
    "B002", "B006", "B012", "B020", "B023", "B025", "F601", "F631", "F632", "F634", "F811",
)  # fmt: skip
"""Rules that often indicate a bug. They are enabled only if a model can verify the results."""
_EXCEPTION_PREFIXES = frozendict({_SYNTAX_ERROR: "SyntaxError: ", _UNDEFINED_NAME: "NameError: "})
_DATA_AND_TEMPLATE_PATHS = (
    "fixtures/", "testdata/", "test_data/", "**/test*/**/data/", "**/test*/**/cases/", "templates/",
    "*{{*", "snippets/",
)  # fmt: skip
_INJECTED_BUILTINS = (
    "`_`", "`ngettext`", "`get_ipython`", "`display`", "`reveal_type`", "`WindowsError`",
)  # fmt: skip
_MIN_MINOR_VERSION, _MAX_MINOR_VERSION = 7, 15
_PYTHON_REQUIREMENT = re.compile(
    r"""(?m)(?:requires-python|python_requires|^python) *= *["']?"""
    r"""(?:[^\n"']*(?:>=?|\^|~=?|==))? *3\.(\d+)"""
)
_VERSION_PATTERN_BY_FILE = frozendict(
    {
        **dict.fromkeys(("pyproject.toml", "setup.cfg", "setup.py"), _PYTHON_REQUIREMENT),
        ".python-version": re.compile(r"(?m)^\D{0,20}3\.(\d+)"),
    }
)
_NEEDS_NEWER_PYTHON = re.compile(
    r"(?:on|before) Python 3\.\d+|Consider specifying `requires-python"
)
_VERSION_GUARD = re.compile(r"version_info|except NameError")


async def run_ruff(node: Node, job: AnalyzerJob) -> Analysis:
    """Report the errors that ruff finds on head and not on base."""
    workspace = await node.context.get_resource(open_workspace)
    return await RuffAnalyzer(workspace, job).run_step(node)


class RuffAnalyzer(CommandAnalyzer):
    @override
    def select_files(self, files: Sequence[FileDiff]) -> list[FileDiff]:
        """Return the Python source files in `files`, or [] if none changes in behaviour."""
        python_files = [
            file
            for file in super().select_files(files)
            if file.path.endswith(".py")
            and not matches_patterns(_DATA_AND_TEMPLATE_PATHS, file.path)
        ]
        repository, change = self.workspace.repository, self.job.change
        if any(
            alters_behaviour(repository, change.base, change.head, file) for file in python_files
        ):
            return python_files
        return []

    @override
    async def plan_invocations(self, files: Sequence[FileDiff]) -> list[Invocation]:
        """Return one command per Python version that the projects of `files` target."""
        python = (await self.workspace.get_environment()).python
        groups = _group_by_minor_version(
            self.workspace.repository,
            self.job.change.head,
            files,
            python.version if python else None,
        )
        return [
            (_build_command(minor_version, self.job.has_model), group)
            for minor_version, group in groups.items()
        ]

    @override
    def filter_results(
        self, new_results: list[SarifResult], base_results: Sequence[SarifResult]
    ) -> list[SarifResult]:
        """Return one of `new_results` per cause, excluding names that are defined at run time."""
        injected_names = {
            (result.path, result.message)
            for result in base_results
            if result.rule == _UNDEFINED_NAME
        }
        unparsed_paths = {
            result.path
            for result in base_results
            if result.rule == _SYNTAX_ERROR and not _needs_newer_python(result)
        }
        # A file that already used newer syntax shows that the declared version is out of date.
        outdated_paths = {result.path for result in base_results if _needs_newer_python(result)}
        result_by_cause: dict[object, SarifResult] = {}
        for result in sorted(new_results):
            if result.path in unparsed_paths:
                continue
            if _needs_newer_python(result) and (
                result.path in outdated_paths or self._is_version_guarded(result)
            ):
                continue
            if result.rule == _SYNTAX_ERROR:
                result_by_cause.setdefault(result.path, result)
            elif result.rule == _UNDEFINED_NAME:
                cause = (result.path, result.message)
                if cause not in injected_names and not result.message.endswith(_INJECTED_BUILTINS):
                    result_by_cause.setdefault(cause, result)
            else:
                result_by_cause[result] = result
        return list(result_by_cause.values())

    @override
    def format_message(self, result: SarifResult) -> str:
        """Prefix `result.message` with the exception type, for deduplication with failing tests."""
        return _EXCEPTION_PREFIXES.get(result.rule, "") + result.message

    @override
    def is_error(self, result: SarifResult) -> bool:
        return result.rule == _SYNTAX_ERROR or result.rule in _ERROR_RULES

    @override
    def is_conclusive(self, result: SarifResult) -> bool:
        return self.is_error(result)

    def _is_version_guarded(self, result: SarifResult) -> bool:
        """Return whether `result` is an undefined name in a file that checks the Python version."""
        text = self.read_source(self.job.change.head, result.path).text
        return result.rule == _UNDEFINED_NAME and bool(_VERSION_GUARD.search(text))


def _needs_newer_python(result: SarifResult) -> bool:
    return bool(_NEEDS_NEWER_PYTHON.search(result.message))


def _group_by_minor_version(
    repository: Repository, head: Commit, files: Sequence[FileDiff], default_version: str | None
) -> dict[int, list[FileDiff]]:
    """Group `files` by the oldest minor version of Python 3 that their project supports."""
    default = int(default_version.split(".")[1]) if default_version else _MAX_MINOR_VERSION

    @cache
    def find_minor_version(directory: PurePosixPath) -> int:
        for name, pattern in _VERSION_PATTERN_BY_FILE.items():
            if match := pattern.search(repository.read_text(head, str(directory / name)) or ""):
                return int(match[1])
        return default if directory == directory.parent else find_minor_version(directory.parent)

    groups = defaultdict(list)
    for file in files:
        minor_version = find_minor_version(PurePosixPath(file.path).parent)
        groups[min(max(minor_version, _MIN_MINOR_VERSION), _MAX_MINOR_VERSION)].append(file)
    return groups


def _build_command(minor_version: int, has_model: bool) -> MountedCommand:
    """Return the ruff command that targets Python 3.`minor_version`."""
    binary = Path(find_ruff_bin()).resolve()
    rules = ",".join(_ERROR_RULES + _HEURISTIC_RULES if has_model else _ERROR_RULES)
    options = f"--isolated --no-cache --target-version py3{minor_version} --output-format sarif"
    command = f"{shlex.quote(str(binary))} check {options} --select {rules} -- {{paths}}"
    return MountedCommand(command, readable=(binary,))
