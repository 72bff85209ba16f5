"""The corpus: pairs of published releases, reviewed as changes. The cases are model-labelled."""

import json
import re
from pathlib import Path
from typing import Literal

import click

from bench.cache import ensure_virtualenv, fetch_release
from bench.repositories import FileTree, create_change_repository
from reviewgraph.records import Record

GROUPS = ("regressions", "controls", "large")
NON_SOURCE_PATTERN = re.compile(
    r"\.(dist-info|data)/|(^|/)tests/|(^|/)(changes|changelog|history|news)(\.(md|rst|txt))?$",
    re.IGNORECASE,
)


class BugLocation(Record):
    file: str
    lines: tuple[int, int]


class Case(Record):
    """An entry of corpus/GROUP.json. `good`, `bad` and `fixed` are versions of `package`."""

    id: str
    group: str
    package: str
    good: str
    bad: str
    """The version that introduced the bug. In a control, the version after `good`."""
    fixed: str = ""
    sha256: dict[str, str]
    files: tuple[str, ...]
    """The paths that the change takes from the `bad` release."""
    requirements: tuple[str, ...] = ()
    category: str
    description: str
    file: str = ""
    lines: tuple[int, int] = (0, 0)
    related_locations: tuple[BugLocation, ...] = ()
    probe: str
    """A Python script that fails if the known bug is present."""
    fails_with: str = ""

    @property
    def is_control(self) -> bool:
        return self.category == "control"

    @property
    def bug_locations(self) -> tuple[BugLocation, ...]:
        return (BugLocation(file=self.file, lines=self.lines), *self.related_locations)

    def fetch_source(self, release: Literal["good", "bad", "fixed"]) -> FileTree:
        """Return the files of `release` except tests and changelogs, which would reveal the bug."""
        tree = fetch_release(self.package, getattr(self, release), self.sha256[release])
        return {path: tree[path] for path in tree if not NON_SOURCE_PATTERN.search(path)}

    def create_repository(self, repo: Path) -> None:
        """Create `repo` with the `good` release on `main` and the change on `change`."""
        good, bad = self.fetch_source("good"), self.fetch_source("bad")
        unchanged = {path: content for path, content in good.items() if path not in self.files}
        changed = {path: bad[path] for path in self.files if path in bad}
        create_change_repository(repo, good, unchanged | changed)

    def ensure_virtualenv(self) -> Path:
        """Return the path of a virtualenv with `requirements` and pytest."""
        return ensure_virtualenv([*self.requirements, "pytest"])


def load_cases() -> list[Case]:
    directory = Path(__file__).parent / "corpus"
    return [
        Case(group=group, **entry)
        for group in GROUPS
        for entry in json.loads((directory / f"{group}.json").read_bytes())
    ]


def select_cases(names: tuple[str, ...]) -> list[Case]:
    """Return the cases whose id or group is in `names`."""
    cases = load_cases()
    valid_names = [*GROUPS, *(case.id for case in cases)]
    if unknown := [name for name in names if name not in valid_names]:
        raise click.UsageError(f"No case {unknown[0]!r}. Choose from: {', '.join(valid_names)}.")
    return [case for case in cases if case.id in names or case.group in names]
