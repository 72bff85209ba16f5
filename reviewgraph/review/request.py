"""Build a review's input: the change, lenses and guidelines, fixed when the run starts."""

from collections.abc import Iterable
from operator import not_
from pathlib import Path, PurePosixPath

from pydantic import Field

from reviewgraph.git.diff import compute_diff
from reviewgraph.git.repository import Repository
from reviewgraph.records import Commit, Record, Severity
from reviewgraph.review.lens import LENS_DIRECTORY, Lens, load_lenses
from reviewgraph.review.records import Change
from reviewgraph.review.shards import MAX_LINE_CHARS, has_overlong_added_line
from reviewgraph.settings import Settings
from reviewgraph.source.classification import find_skip_reasons
from reviewgraph.text.formatting import format_list
from reviewgraph.text.masking import truncate_middle
from reviewgraph.user_files import MAX_BYTES

GUIDELINE_NAMES = ("agents.md", "claude.md", "review.md")
MAX_GUIDELINE_CHARS = 24_000


class Guideline(Record):
    """A file of project instructions, such as `AGENTS.md`, that is included in prompts."""

    path: str
    text: str


class ReviewRequest(Record):
    """The input of the review pipeline."""

    change: Change
    lenses: tuple[Lens, ...]
    guidelines: tuple[Guideline, ...] = ()
    model: str | None
    exclude: tuple[str, ...] = ()
    fail_on: Severity | None = Field(default=None, exclude_if=not_)


def build_review_request(
    repository: Repository, change: Change, settings: Settings, trusted_commit: Commit | None
) -> ReviewRequest:
    """Build the request to review `change`.

    Lenses and guidelines are read from `trusted_commit`, or from the checkout if it is None.
    """
    guidelines = _read_guidelines(repository, change, trusted_commit)
    return ReviewRequest(
        change=_add_overlong_line_note(repository, change, settings),
        lenses=load_lenses(read_custom_lenses(repository, trusted_commit), settings.lenses),
        guidelines=guidelines,
        model=settings.model if settings.has_model else None,
        exclude=settings.exclude,
        fail_on=settings.fail_on,
    )


def read_custom_lenses(repository: Repository, trusted_commit: Commit | None) -> dict[str, bytes]:
    """Return the repository's lens files by path, from `trusted_commit` or else the checkout."""
    files = _read_markdown_files(repository, trusted_commit, {LENS_DIRECTORY})
    return {path: text for path, text in files.items() if not path.lower().endswith("/readme.md")}


def select_guidelines(
    guidelines: Iterable[Guideline], paths: Iterable[str]
) -> tuple[Guideline, ...]:
    """Return the `guidelines` that apply to `paths`: those in any of their parent directories."""
    directories = _get_parent_directories(paths)
    return tuple(
        guideline for guideline in guidelines if guideline.path.rpartition("/")[0] in directories
    )


def _read_guidelines(
    repository: Repository, change: Change, trusted_commit: Commit | None
) -> tuple[Guideline, ...]:
    changed_paths = [file.path for file in compute_diff(repository, change.base, change.head)]
    directories = _get_parent_directories(changed_paths)
    files = _read_markdown_files(repository, trusted_commit, directories, GUIDELINE_NAMES)
    guidelines = {}
    for path, content in files.items():
        text = "\n".join(content.decode("utf-8-sig", "replace").splitlines()).strip()
        # The key removes duplicates: projects often store one text under two of the names.
        guidelines[PurePosixPath(path).parent, text] = Guideline(
            path=path, text=truncate_middle(text, MAX_GUIDELINE_CHARS)
        )
    return tuple(guidelines.values())


def _add_overlong_line_note(repository: Repository, change: Change, settings: Settings) -> Change:
    """Return `change` with a note that names the files with added lines over `MAX_LINE_CHARS`."""
    files = compute_diff(repository, change.base, change.head) if settings.has_model else ()
    paths = {file.path for file in files if has_overlong_added_line(file)}
    if paths:
        paths -= find_skip_reasons(repository, change.base, change.head, settings.exclude).keys()
    if not paths:
        return change
    note = (
        f"Models saw only the start and the end of lines over {MAX_LINE_CHARS:,} characters, "
        f"in {format_list(sorted(paths))}."
    )
    return change.model_copy(update={"notes": (*change.notes, note)})


def _get_parent_directories(paths: Iterable[str]) -> set[str]:
    return {"/".join(parent.parts) for path in paths for parent in PurePosixPath(path).parents}


def _read_markdown_files(
    repository: Repository,
    trusted_commit: Commit | None,
    directories: set[str],
    names: tuple[str, ...] = (),
) -> dict[str, bytes]:
    """Return the Markdown files directly in `directories`, restricted to `names` if provided."""

    def is_requested(path: str) -> bool:
        directory, _, name = path.rpartition("/")
        is_name_match = name.lower() in names if names else name.lower().endswith(".md")
        return is_name_match and directory in directories

    if trusted_commit:
        paths = filter(is_requested, repository.list_files(trusted_commit))
        return {
            path: content
            for path in paths
            if (content := repository.read_bytes(trusted_commit, path))
        }
    root, contents = repository.root.resolve(), {}
    files = (file for directory in directories for file in (root / directory).glob("*.[mM][dD]"))
    for file in sorted(files):
        path = file.relative_to(root).as_posix()
        # Check the resolved path, because a symlink could put any local file into a prompt.
        if is_requested(path) and file.is_file() and _is_markdown_under(root, file.resolve()):
            with file.open("rb") as stream:
                contents[path] = stream.read(MAX_BYTES + 1)
    return contents


def _is_markdown_under(root: Path, target: Path) -> bool:
    return target.is_relative_to(root) and target.suffix.lower() == ".md"
