"""Find the test suites for a change, in a repository with several projects or languages."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import cache
from pathlib import PurePosixPath

from reviewgraph.git.repository import Repository
from reviewgraph.paths import NODE_SUFFIXES
from reviewgraph.records import Commit
from reviewgraph.workspace.testing.detection import PYTHON_MANIFESTS, detect_runners
from reviewgraph.workspace.testing.runners import RUNNERS

ECOSYSTEM_BY_SUFFIX = frozendict(
    {
        ".py": "python",
        **dict.fromkeys(NODE_SUFFIXES, "node"),
        **{suffix: name for name, runner in RUNNERS.items() for suffix in runner.source_suffixes},
    }
)
MANIFESTS_BY_ECOSYSTEM = frozendict(
    python=(*PYTHON_MANIFESTS, "requirements.txt"),
    node=("package.json",),
    **{name: (runner.manifest,) for name, runner in RUNNERS.items() if runner.manifest},
)
# A monorepo's root often has these files only to configure linters.
TOOL_CONFIG_FILES = ("pyproject.toml", "setup.cfg", "tox.ini")
PROJECT_SECTION = re.compile(r"pytest|\[(project|metadata|tool\.poetry|tool\.uv\.workspace)\]")


def find_test_commands(
    repository: Repository, commit: Commit, paths: Iterable[str]
) -> list[str | None]:
    """Return the test commands of the projects that contain `paths`, those with most paths first.

    None represents the command that is detected by default.
    """

    @cache
    def detect_commands(directory: str) -> dict[str, str | None]:
        runners = detect_runners(repository, commit, directory, None)
        default = None if directory else next(iter(runners), None)
        return {
            ecosystem: None if ecosystem == default else runner.command
            for ecosystem, runner in runners.items()
        }

    @cache
    def is_project(directory: PurePosixPath, ecosystem: str) -> bool:
        for name in MANIFESTS_BY_ECOSYSTEM[ecosystem]:
            text = repository.read_text(commit, str(directory / name))
            if text is not None and (name not in TOOL_CONFIG_FILES or PROJECT_SECTION.search(text)):
                return ecosystem in detect_commands("/".join(directory.parts))
        return False

    path_counts = Counter[str | None]()
    for path in map(PurePosixPath, paths):
        if ecosystem := ECOSYSTEM_BY_SUFFIX.get(path.suffix):
            # A workspace's suite includes its members' tests, but Go excludes nested modules.
            parents = path.parents if ecosystem == "go" else reversed(path.parents)
            project = next((parent for parent in parents if is_project(parent, ecosystem)), None)
            commands = detect_commands("/".join(project.parts) if project else "")
            if ecosystem in commands:
                path_counts[commands[ecosystem]] += 1
    return [command for command, _ in path_counts.most_common()]
