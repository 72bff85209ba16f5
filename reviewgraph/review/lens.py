"""Load lenses: Markdown files that define what a review looks for, built in or custom."""

from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from reviewgraph.agent.role import Role
from reviewgraph.errors import UsageError
from reviewgraph.paths import matches_patterns
from reviewgraph.settings import CommaSeparatedList
from reviewgraph.user_files import UserRecord, decode_user_text, read_markdown

LENS_DIRECTORY = ".reviewgraph/lenses"
BUILT_IN_ANALYZERS = ("broken-tests", "test-gaps", "secrets", "ruff")


class Analyzer(UserRecord):
    """A finder that needs no model: a built-in one, or a command that prints SARIF."""

    name: str
    command: str | None = None
    """A shell command, in which `{paths}` is replaced by the changed files."""


BROKEN_TESTS, TEST_GAPS = Analyzer(name="broken-tests"), Analyzer(name="test-gaps")


def _expand_analyzer_shorthand(value: object) -> object:
    return {"name": value} if isinstance(value, str) else value


class Lens(Role):
    """One aspect of a review, such as security: a finder's prompt in `body`, and its analyzers."""

    name: str = Field(pattern=r"^[\w.-]+$")
    paths: CommaSeparatedList = ()
    """Gitignore-style patterns of the files to review. By default, all files."""
    idle_on: tuple[Literal["prose", "tests"], ...] = ()
    """The lens skips a shard that has only these kinds of file, if another lens reviews them."""
    analyzers: tuple[Annotated[Analyzer, BeforeValidator(_expand_analyzer_shorthand)], ...] = ()
    enabled: bool = True
    source: str
    """`built in`, or the file's path in the repository."""

    def matches_path(self, path: str) -> bool:
        return not self.paths or matches_patterns(self.paths, path)


def load_lenses(
    custom_files: Mapping[str, bytes], selected_names: tuple[str, ...] = ()
) -> tuple[Lens, ...]:
    """Return the lenses in `selected_names`, or all enabled lenses if it is empty.

    `custom_files` maps paths to lens files. A custom lens replaces a built-in one of the same name.
    Raises UsageError if a lens is invalid or unknown, or if none is enabled.
    """
    lenses = {}
    for file in sorted(_find_built_in_directory().glob("*.md")):
        lenses[file.stem] = _parse_lens(file.name, file.read_bytes(), "built in")
    for path, content in sorted(custom_files.items()):
        lens = _parse_lens(path, content, path)
        lenses[lens.name.lower()] = lens
    names = [name.lower() for name in selected_names]
    for name in names:
        if name not in lenses:
            raise UsageError(f"There is no lens called {name!r}. Choose from: {', '.join(lenses)}.")
    active_lenses = tuple(
        lens for name, lens in lenses.items() if (name in names if names else lens.enabled)
    )
    if not active_lenses:
        raise UsageError(
            f"Every lens is disabled in {LENS_DIRECTORY}, so nothing would be reviewed. "
            "Set `enabled: true` in one of them."
        )
    return active_lenses


def _find_built_in_directory() -> Path:
    """Return `lenses/`, which is inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).parents[1]
    return package / "lenses" if (package / "lenses").is_dir() else package.parent / "lenses"


def _parse_lens(path: str, content: bytes, source: str) -> Lens:
    name = PurePosixPath(path).stem
    lens = read_markdown(Lens, decode_user_text(content, path), path, name=name, source=source)
    if lens.enabled and not (lens.body or lens.analyzers):
        raise UsageError(f"{path} has no text and no `analyzers`. Add a prompt or an analyzer.")
    if write_tools := {"edit", "write"}.intersection(lens.tools):
        raise UsageError(f"{path}: a lens changes no code, so it cannot have `{min(write_tools)}`.")
    for analyzer in lens.analyzers:
        if not analyzer.command and analyzer.name not in BUILT_IN_ANALYZERS:
            raise UsageError(
                f"{path}: the analyzer {analyzer.name!r} needs a `command`. "
                f"The built-in ones are: {', '.join(BUILT_IN_ANALYZERS)}."
            )
    return lens
