"""The changes that the speed benchmark reviews."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from bench.cache import ensure_directory, fetch_release, get_cache_directory
from bench.cases import select_cases
from bench.repositories import FileTree, create_change_repository, run_git

CLICK_CHECKSUMS = frozendict(
    {
        "8.0.3": "410e932b050f5eed773c4cda94de75971c89cdb3155a72a0831139a79e5ecb5b",
        "8.0.4": "8458d7b1287c5fb128c90e23381cf99dcde74beaf6c7ff6384ce84d6fe090adb",
        "8.1.5": "4be4b1af8d665c6d942909916d31a213a106800c47d0eeba73d34da3cbc11367",
        "8.1.6": "48ee849951919527a045bfe3bf7baa8a959c423134e1a5b98c05c20ba75a1cbd",
        "8.3.3": "398329ad4837b2ff7cbe1dd166a4c0f8900c3ca3a218de04466f38f6497f18a2",
        "8.5.0": "ba0d2089de75ea0310e2dde03160e6ca10009947fb95a182f9b54021bb272e34",
    }
)
CLICK_VERSIONS_BY_SIZE = frozendict(
    small=("8.1.5", "8.1.6"), medium=("8.0.3", "8.0.4"), large=("8.3.3", "8.5.0")
)
SIZES = tuple(CLICK_VERSIONS_BY_SIZE)
UNTUNED_CASES = ("attrs-25.2.0-large", "werkzeug-2.3.0-large")
# click's tests read its installed metadata, but import its code from the worktree.
SUITE_REQUIREMENTS = ("pytest==8.4.2", "click==8.5.0")


def _create_click_change(size: str, transform: Callable[[FileTree], FileTree], repo: Path) -> None:
    base, head = (
        transform(fetch_release("click", version, CLICK_CHECKSUMS[version], sdist=True))
        for version in CLICK_VERSIONS_BY_SIZE[size]
    )
    create_change_repository(repo, base, head)
    run_git(repo, "gc", "--quiet")


def _create_ten_copies(tree: FileTree) -> FileTree:
    return {f"copy{index}/{path}": tree[path] for index in range(10) for path in tree}


def _add_unrelated_files(tree: FileTree) -> FileTree:
    paths = (f"other/{index // 100}/part_{index}.py" for index in range(50_000))
    return tree | {path: f'NAME = "{path}"\n'.encode() * 20 for path in paths}


BUILDERS: frozendict[str, Callable[[Path], None]] = frozendict(
    {
        **{size: partial(_create_click_change, size, dict) for size in SIZES},
        "tenfold": partial(_create_click_change, "large", _create_ten_copies),
        "crowded": partial(_create_click_change, "small", _add_unrelated_files),
        **{case.id: case.create_repository for case in select_cases(UNTUNED_CASES)},
    }
)


def ensure_repository(name: str) -> Path:
    """Return the cached repository of the change `name`, creating it if necessary."""
    return ensure_directory(get_cache_directory() / "changes" / name, BUILDERS[name])


def clone_repository(name: str, destination: Path) -> Path:
    """Clone the change `name` to `destination`, so that a tool starts with no state."""
    run_git(ensure_repository(name), "clone", "--quiet", ".", destination)
    run_git(destination, "branch", "main", "origin/main")
    return destination


def format_change_size(name: str) -> str:
    """Return the number of changed lines and files in the change `name`, as text."""
    rows = run_git(ensure_repository(name), "diff", "--numstat", "main", "change").split("\n")
    line_count = sum(int(count) for row in rows for count in row.split("\t")[:2] if count != "-")
    return f"{line_count:,} lines in {len(rows)} files"


def list_added_lines(name: str) -> list[str]:
    """Return the non-blank lines that the change `name` adds, without surrounding whitespace."""
    patch = run_git(ensure_repository(name), "diff", "--output-indicator-new=>", "main", "change")
    return [text for line in patch.split("\n") if line[:1] == ">" and (text := line[1:].strip())]
