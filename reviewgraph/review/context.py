"""Read access to a change for finders and verifiers: its diff and files, with secrets masked."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import cache, cached_property, lru_cache, partial

from reviewgraph.engine.node import RunContext
from reviewgraph.git.diff import Hunk, compute_diff
from reviewgraph.git.repository import Repository
from reviewgraph.paths import is_test
from reviewgraph.review.anchor import match_paths
from reviewgraph.review.records import Change, Finding, Side
from reviewgraph.review.shards import (
    ShardChunk,
    format_file_heading,
    format_hunk,
    get_prompt_hunks,
    split_diff,
)
from reviewgraph.source.file import SourceFile
from reviewgraph.text.masking import make_excerpt, mask_secrets, replace_invalid_utf8
from reviewgraph.workspace.workspace import open_workspace

NEARBY_DIFF_CHARS = 6000
NEARBY_HUNK_LINES = 60
MAX_SEARCHED_FILES = 50
MAX_TEST_LOCATIONS = 3


class ChangeContext:
    """The diff of a change, and cached access to the base and head version of any file."""

    def __init__(self, repository: Repository, change: Change) -> None:
        self.repository = repository
        self.change = change
        files = compute_diff(repository, change.base, change.head)
        self.files = {replace_invalid_utf8(file.path): file for file in files}
        self._read_cached_source = lru_cache(maxsize=64)(self._read_source)
        self._split_cached_diff = cache(lambda path: split_diff(self.files[path]))

    @cached_property
    def test_locations(self) -> list[str]:
        """Up to `MAX_TEST_LOCATIONS` test directories or files, for a finder's prompt.

        The list is short so that the prompt, and with it the cache key, seldom changes.
        """
        locations = set()
        for path in self.repository.list_files(self.change.head):
            if is_test(path) and not path.startswith("."):
                top_directory = path.split("/")[0] + "/"
                locations.add(top_directory if is_test(top_directory) else path)
        ordered = sorted(locations, key=lambda location: (not location.endswith("/"), location))
        return [replace_invalid_utf8(location) for location in ordered[:MAX_TEST_LOCATIONS]]

    def get_source(self, path: str, side: Side) -> SourceFile:
        """Return the `side` version of `path`, with secrets masked. A missing file is empty."""
        return self._read_cached_source(path, side)

    def get_chunk(self, path: str, number: int) -> ShardChunk:
        return self._split_cached_diff(path)[number]

    def find_scope(self, finding: Finding) -> str:
        """Return the start of the definition that encloses `finding`, such as `def f`, or ""."""
        return self.get_source(finding.path, finding.side).find_scope(finding.start_line) or ""

    def resolve_path(self, cited_path: str, quote: str = "") -> str | None:
        """Return the file that a model's `cited_path` refers to, or None if there is none.

        If several files match, one that contains `quote` is preferred.
        """
        head_paths = {file.old_path: path for path, file in self.files.items()}
        head_paths |= {path: path for path in self.files}
        if cited_path in head_paths:
            return head_paths[cited_path]
        changed_paths = [head_paths[path] for path in match_paths(cited_path, head_paths)]
        if self.repository.read_bytes(self.change.head, cited_path) is not None:
            paths = [cited_path.removeprefix("./"), *changed_paths]
        else:
            all_paths = map(replace_invalid_utf8, self.repository.list_files(self.change.head))
            paths = [*changed_paths, *match_paths(cited_path, all_paths)[:MAX_SEARCHED_FILES]]
        paths_with_quote = (path for path in paths if self._contains_quote(path, quote))
        return next(paths_with_quote, paths[0] if paths else None)

    def find_quoted_file(self, quote: str) -> str | None:
        """Return the first changed text file that contains `quote`."""
        paths = (path for path, file in self.files.items() if file.kind == "text")
        return next((path for path in paths if self._contains_quote(path, quote)), None)

    def read_intent(self, path: str | None = None) -> str:
        """Return the change's description and commit messages.

        With `path`, include only the commits that modify it, so that unrelated pushes do not
        change a prompt.
        """
        messages = self.repository.read_messages(self.change.base, self.change.head, path)
        return mask_secrets(replace_invalid_utf8(f"{self.change.intent}\n\n{messages}".strip()))

    def format_nearby_diff(self, finding: Finding) -> str:
        """Return the hunks nearest to `finding` in its file, up to about `NEARBY_DIFF_CHARS`."""
        file = self.files.get(finding.path)
        if not file:
            return ""
        hunks = get_prompt_hunks(file)
        nearest_lines = [_find_nearest_line(hunk, finding) for hunk in hunks]
        texts: dict[int, str] = {}
        remaining_chars = NEARBY_DIFF_CHARS
        for index in sorted(range(len(hunks)), key=nearest_lines.__getitem__):
            hunk, (_, center) = hunks[index], nearest_lines[index]
            lines = hunk.lines[max(0, center - NEARBY_HUNK_LINES) : center + NEARBY_HUNK_LINES]
            text = format_hunk(Hunk(hunk.section, lines))
            if texts and len(text) > remaining_chars:
                break
            texts[index] = make_excerpt(text, 2 * NEARBY_DIFF_CHARS)
            remaining_chars -= len(text)
        result = format_file_heading(file) + "".join(texts[index] for index in sorted(texts))
        if omitted_count := len(hunks) - len(texts):
            result += f"(hunks further away, left out: {omitted_count})"
        return result

    def _contains_quote(self, path: str, quote: str) -> bool:
        sides: tuple[Side, ...] = ("head", "base")
        return any(self.get_source(path, side).find_spans(quote) for side in sides)

    def _read_source(self, path: str, side: Side) -> SourceFile:
        commit = self.change.head if side == "head" else self.change.base
        changed_lines = frozenset[int]()
        if file := self.files.get(path):
            path = file.path if side == "head" else file.old_path or file.path
            changed_lines = file.added_lines if side == "head" else file.removed_lines
        return SourceFile(
            mask_secrets(replace_invalid_utf8(self.repository.read_text(commit, path) or "")),
            changed_lines,
        )


async def load_change_context(run_context: RunContext, change: Change) -> ChangeContext:
    """Return the context of `change`. It is cached per `run_context`."""
    get_context = await run_context.get_resource(_open_context_cache)
    return get_context(change)


@asynccontextmanager
async def _open_context_cache(
    run_context: RunContext,
) -> AsyncIterator[Callable[[Change], ChangeContext]]:
    workspace = await run_context.get_resource(open_workspace)
    yield lru_cache(maxsize=2)(partial(ChangeContext, workspace.repository))


def _find_nearest_line(hunk: Hunk, finding: Finding) -> tuple[int, int]:
    """Return the distance from `finding` to the nearest line of `hunk`, and that line's index."""
    numbers = (line.new if finding.side == "head" else line.old for line in hunk.lines)
    distances = (
        (abs(number - finding.start_line), index) for index, number in enumerate(numbers) if number
    )
    return min(distances, default=(0, 0))
