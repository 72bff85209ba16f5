"""Classify files by path: language, documentation, tests, manifests and gitignore patterns."""

import re
from collections.abc import Callable, Iterable
from functools import lru_cache

lazy from pathspec import GitIgnoreSpec

from reviewgraph.errors import UsageError

JAVASCRIPT_SUFFIXES = (".ts", ".tsx", ".mts", ".cts", ".js", ".jsx", ".mjs", ".cjs")
"""JavaScript and TypeScript, in the order in which an import with no suffix is resolved."""
NODE_SUFFIXES = (*JAVASCRIPT_SUFFIXES, ".vue", ".svelte")
"""Files that a Node.js project's test runner checks."""
NATIVE_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".h", ".hpp", ".pyx", ".pxd", ".rs")
"""Sources of native extensions, which must be compiled before a test can run them."""
PACKAGE_SCOPED_SUFFIXES = (".go", ".java", ".kt", ".scala", ".cs", ".swift")
"""Languages in which a file can use a name from its package without importing it."""
SLASH_COMMENT_SUFFIXES = (
    ".js", ".jsx", ".mjs", ".cjs", ".ts", ".tsx", ".go", ".rs", ".java", ".kt", ".c", ".h", ".cc",
    ".cpp", ".cs", ".swift",
)  # fmt: skip
"""Languages in which `//` starts a line comment."""
SCRIPT_SUFFIXES = (
    ".py", ".sh", ".bash", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl", ".sed", ".awk", ".jar",
)  # fmt: skip
"""Programs that an interpreter runs, so that they need no execute permission."""
SOURCE_SUFFIXES = (
    *NODE_SUFFIXES, *PACKAGE_SCOPED_SUFFIXES,
    ".py", ".pyi", ".pyx", ".ipynb", ".rs", ".kts", ".groovy", ".c", ".h", ".cc", ".cpp", ".hpp",
    ".m", ".rb", ".php", ".pl", ".lua", ".r", ".jl", ".dart", ".ex", ".exs", ".erl", ".hs", ".clj",
    ".zig", ".sh", ".bash", ".zsh", ".ps1", ".sql", ".tf", ".html", ".css",
)  # fmt: skip
"""Code of any kind, as opposed to data and settings. See also `is_testable_source`."""
MARKUP_SUFFIXES = (".md", ".rst", ".adoc")

PROJECT_FILES = (
    "setup.cfg", "setup.py", "pyproject.toml", "tox.ini", "pytest.ini", ".pytest.ini",
    "pytest.toml", ".pytest.toml", "requirements*.txt", "package.json", "tsconfig*.json", "go.mod",
    "Cargo.toml", "Makefile",
)  # fmt: skip
"""Gitignore patterns for the files that configure an entire project."""
_RUNNER_SETTINGS = (
    *PROJECT_FILES,
    "conftest.py", "sitecustomize.py", "usercustomize.py", "pytest.py", "*.pth", ".coveragerc",
    "jest.config.*", "jest.setup.*", "vitest.config.*", "vite.config.*", ".mocharc.*", ".npmrc",
    ".cargo/", ".reviewgraph/", "*.dist-info/", "*.egg-info/",
)  # fmt: skip
_AUXILIARY_CODE = (
    "doc/", "docs/", "example/", "examples/", "samples/", "demo/", "demos/", "scripts/", "/script/",
    "/bin/", "/tools/", "/ci/", "bench/", "benchmarks/", "migrations/", "/.*/", "/setup.py",
    "noxfile.py", "/tasks.py", "fabfile.py", "manage.py", "conftest.py",
)  # fmt: skip

_TESTABLE_SOURCE_PATH = re.compile(
    r"\.(py|[cm]?[jt]sx?|go|rs|rb|java|kt|scala|cs|swift|exs?|c|cc|cpp|h|php|sh|bats|pl)$"
)
_TEST_PATH = re.compile(
    r"""
    (^|/)(?i:tests?|specs?|__tests__|__mocks__|__snapshots__|testdata|e2e
             |(unit|integration|functional)[_-]?tests?)/
    | (\.Tests?|[a-z]Tests|^src/\w+Test|/src/\w+Test)/
    | (^|/)(?i:test[_-][^/]*|tests?\.\w+|conftest\.py)$
    | (?i:[_.-](tests?|unittest)|[_.]spec|\.cy)\.\w+$
    | (Tests?|TestCase|Spec|[a-z]IT)\.(java|kt|scala|groovy|cs|fs|swift|php|m|hs|cpp)$
    | (^|/)Test[A-Z]\w*\.(java|kt)$
    """,
    re.VERBOSE,
)
_MANIFEST_PATH = re.compile(
    r"(^|/)(pyproject\.toml|setup\.(py|cfg)|Pipfile|[^/]*requirements[^/]*(/[^/]*)?\.(txt|in)"
    r"|constraints[^/]*\.txt|pylock[^/]*\.toml|package(-lock)?\.json|npm-shrinkwrap\.json"
    r"|pnpm-lock\.yaml|go\.(mod|sum|work)|Cargo\.toml|Gemfile|pom\.xml|[^/]*\.lock)$"
)
_UPPERCASE_NAME = re.compile(r"(^|/)[A-Z]+$")
_DOCUMENTATION_OR_METADATA_PATH = re.compile(
    rf"(?:docs?/.*|[^/]*)(?:{'|'.join(map(re.escape, MARKUP_SUFFIXES))})"
    r"|docs?/.*\.(?:txt|png|jpe?g|svg|gif)"
    r"|(?:.*/)?(?:readme|changes|changelog|history|news|authors|licen[cs]e)(?:\.(?:md|rst|txt))?"
    r"|\.github/(?:workflows|ISSUE_TEMPLATE)/.*|\.gitignore",
    re.IGNORECASE,
)


def is_markup(path: str) -> bool:
    """Return whether `path` is Markdown, reStructuredText or AsciiDoc."""
    return path.endswith(MARKUP_SUFFIXES)


def is_text_document(path: str) -> bool:
    """Return whether `path` is markup or plain text, such as `notes.txt` or `LICENSE`.

    Such a file has no comment syntax. It may still affect the program, as `requirements.txt` does.
    """
    return is_markup(path) or path.endswith(".txt") or bool(_UPPERCASE_NAME.search(path))


def is_documentation_or_metadata(path: str) -> bool:
    """Return whether `path` is documentation or repository metadata, which no program loads.

    Markup counts only at the root or under `docs/`, because a package may load it as a template.
    """
    return bool(_DOCUMENTATION_OR_METADATA_PATH.fullmatch(path))


def is_testable_source(path: str) -> bool:
    """Return whether `path` is in a language in which tests are commonly written and run."""
    return bool(_TESTABLE_SOURCE_PATH.search(path))


def is_test(path: str) -> bool:
    """Return whether `path` is a test or a test's support file, by common naming conventions."""
    return bool(_TEST_PATH.search(path))


def is_production_code(path: str) -> bool:
    """Return whether `path` should have test coverage: it is not a test, example or script."""
    return not is_test(path) and not matches_patterns(_AUXILIARY_CODE, path)


def is_runner_setting(path: str) -> bool:
    """Return whether `path` can affect test selection or the test runner's configuration."""
    return matches_patterns(_RUNNER_SETTINGS, path)


def is_manifest(path: str) -> bool:
    """Return whether `path` declares or locks a project's dependencies."""
    return bool(_MANIFEST_PATH.search(path))


def matches_patterns(patterns: Iterable[str], path: str) -> bool:
    """Return whether `path` matches the gitignore-style `patterns`.

    Raises UsageError if a pattern is invalid.
    """
    return _compile_patterns(tuple(patterns))(path)


@lru_cache(maxsize=1024)
def _compile_patterns(patterns: tuple[str, ...]) -> Callable[[str], bool]:
    if not patterns:
        return lambda _: False
    # Shells complete paths as `./src`, which git itself would never match.
    rooted_patterns = [re.sub(r"^(!?)\./", r"\1/", pattern) for pattern in patterns]
    try:
        return GitIgnoreSpec.from_lines(rooted_patterns).match_file
    except (ValueError, re.error) as error:
        raise UsageError(
            f"One of the patterns {list(patterns)} is not valid ({error}). "
            "Write them as in .gitignore."
        ) from None
