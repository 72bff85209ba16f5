"""A bytecode cache whose entries cannot be stale.

The project's __pycache__ directories are never read. A file without other bytecode is looked up in
a read-only cache, which `fill_cache` writes in a sandbox without the project. An entry is used
only for the exact source bytes that it was compiled from.
"""

# ruff: noqa: PTH105, PTH110, PTH123 - pathlib is slow to import

import _imp
import marshal
import os
import sys
from importlib.machinery import SourceFileLoader
from io import FileIO

from .events import VARIABLES, get_project_path, record_event

CACHE_DIRECTORY = VARIABLES.get("REVIEWGRAPH_BYTECODE", "")


def patch_source_loader() -> None:
    """Make imports ignore the project's bytecode and use the shared cache."""
    get_data, source_to_code = SourceFileLoader.get_data, SourceFileLoader.source_to_code

    def get_data_except_bytecode(loader: SourceFileLoader, path: str) -> bytes:
        if "/__pycache__/" in str(path) and get_project_path(str(path)):
            raise FileNotFoundError(path)  # Committed bytecode may differ from its source.
        return get_data(loader, path)

    def load_cached_code(
        loader: SourceFileLoader, data: bytes, path: str, *args: str, **kwargs: int
    ) -> object:
        is_cacheable = isinstance(data, bytes) and isinstance(path, str) and not kwargs
        if is_cacheable and not sys.flags.optimize:
            try:
                with FileIO(_get_entry_path(data, path)) as file:
                    source, code = marshal.loads(file.readall())
                if source == data:
                    return code
            except (OSError, EOFError, ValueError, TypeError):
                if get_project_path(path):
                    record_event("compiled project", get_project_path(path))
                elif "/lib" in path:
                    record_event("compiled installed", path)
        return source_to_code(loader, data, path, *args, **kwargs)  # type: ignore[call-arg, misc, arg-type, unused-ignore]

    SourceFileLoader.get_data = get_data_except_bytecode  # type: ignore[assignment, method-assign]
    if CACHE_DIRECTORY and hasattr(_imp, "source_hash"):
        SourceFileLoader.source_to_code = load_cached_code  # type: ignore[assignment, method-assign]


def fill_cache() -> None:
    """Compile the NUL-separated pairs of path and source on stdin into the cache.

    An empty source is read from its path.
    """
    import warnings

    fields = sys.stdin.buffer.read().split(b"\0")
    for encoded_path, data in zip(fields[::2], fields[1::2]):
        # A project file that warns is not cached, because its tests may treat warnings as errors.
        warnings.simplefilter("error" if data else "ignore")
        try:
            path = os.fsdecode(encoded_path)
            if not data:
                with open(path, "rb") as source:
                    data = source.read()
            entry_path = _get_entry_path(data, path)
            if not os.path.exists(entry_path):
                temporary_path = entry_path + "." + os.urandom(8).hex()
                code = compile(data, path, "exec", dont_inherit=True)
                with open(temporary_path, "wb") as file:
                    marshal.dump((data, code), file)
                os.replace(temporary_path, entry_path)
        except (OSError, SyntaxError, ValueError, RecursionError, Warning):
            continue


def _get_entry_path(data: bytes, path: str) -> str:
    key = _imp.source_hash(0, os.fsencode(sys.version + path) + b"\0" + data)
    return CACHE_DIRECTORY + "/" + key.hex()
