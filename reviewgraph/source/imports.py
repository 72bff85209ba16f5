"""Resolve the imports of Python, JavaScript and TypeScript files to repository paths."""

import ast
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator

from reviewgraph.paths import JAVASCRIPT_SUFFIXES
from reviewgraph.source import python_ast

_RELATIVE_JAVASCRIPT_IMPORT = re.compile(
    r"""\b(?:from|import|require|mock)\s*\(?\s*["'](\.\.?(?:/[^"'\n]*)?)["']"""
)
_DOTTED_NAME = re.compile(r"\w+(?:\.\w+)+")


class ImportResolver:
    """Resolves imports among `files`, whose content `read` returns.

    With `follows_strings`, a dotted string such as a `mock.patch` target counts as an import.
    """

    def __init__(
        self,
        files: Iterable[str],
        read: Callable[[str], bytes | None],
        follows_strings: bool = True,
    ) -> None:
        self._follows_strings = follows_strings
        self._files = frozenset(files)
        self._read_file = read
        self._imports_by_path: dict[str, tuple[str, ...]] = {}
        self._root_by_package = {
            posixpath.basename(directory): posixpath.dirname(directory)
            for directory, name in map(posixpath.split, sorted(self._files, reverse=True))
            if name == "__init__.py"
            and self._find_import_root(directory) == posixpath.dirname(directory)
        }

    def resolve_imports(self, path: str) -> tuple[str, ...]:
        """Return the sorted paths of the files that `path` imports directly."""
        if path not in self._imports_by_path:
            imported: Iterable[str | None] = ()
            if path.endswith((".py", ".pyi")):
                imported = self._resolve_python_imports(path)
            elif path.endswith(JAVASCRIPT_SUFFIXES):
                imported = self._resolve_javascript_imports(path)
            self._imports_by_path[path] = tuple(sorted(set(filter(None, imported)) - {path}))
        return self._imports_by_path[path]

    def _resolve_python_imports(self, path: str) -> Iterator[str | None]:
        tree = python_ast.parse_source_bytes(self._read_file(path) or b"")
        if tree is None:
            return
        for node in ast.walk(tree):
            match node:
                case ast.Import():
                    yield from (self._resolve_module(path, alias.name) for alias in node.names)
                case ast.ImportFrom():
                    for alias in node.names:
                        name = f"{node.module or ''}.{alias.name}"
                        yield self._resolve_module(path, name, node.level)
                case ast.Constant(value=str(text)):
                    if self._follows_strings and _DOTTED_NAME.fullmatch(text):
                        yield self._resolve_module(path, text)

    def _resolve_module(self, importer: str, name: str, level: int = 0) -> str | None:
        """Return the file for the longest prefix of the dotted `name` that is a module.

        `level` is the number of leading dots in a relative import.
        """
        parts, directory = name.strip(".").split("."), posixpath.dirname(importer)
        if level:
            roots = [posixpath.join(directory, *[".."] * (level - 1))]
        else:
            package_root = self._root_by_package.get(parts[0], "")
            roots = [self._find_import_root(directory), package_root, "", "src"]
        stems = (
            posixpath.normpath(posixpath.join(root, *parts[:length]))
            for length in range(len(parts), -1 if level else 0, -1)
            for root in roots
        )
        return self._find_first_file(
            stem + suffix for stem in stems for suffix in ("/__init__.py", ".py")
        )

    def _find_import_root(self, directory: str) -> str:
        """Return `directory`, or its nearest ancestor that is not a Python package."""
        while directory and f"{directory}/__init__.py" in self._files:
            directory = posixpath.dirname(directory)
        return directory

    def _resolve_javascript_imports(self, path: str) -> Iterator[str | None]:
        text = (self._read_file(path) or b"").decode(errors="replace")
        for specifier in _RELATIVE_JAVASCRIPT_IMPORT.findall(text):
            target = posixpath.normpath(posixpath.join(posixpath.dirname(path), specifier))
            # TypeScript imports the compiled file: "./a.js" refers to a.ts.
            stems = (target, posixpath.splitext(target)[0], posixpath.normpath(f"{target}/index"))
            yield self._find_first_file(
                [target, *(stem + suffix for stem in stems for suffix in JAVASCRIPT_SUFFIXES)]
            )

    def _find_first_file(self, candidates: Iterable[str]) -> str | None:
        return next((path for path in candidates if path in self._files), None)
