"""Make imports resolve to the worktree's code, and run a callback when a module is imported."""

# ruff: noqa: PTH110, PTH112 - pathlib is slow to import

import os
import sys
from importlib.machinery import PathFinder

from .events import ROOT, VARIABLES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


def add_worktree_to_sys_path() -> None:
    """Insert the project into `sys.path` after the standard library, before any installed copy."""
    sys.path[:] = map(_redirect_path, sys.path)
    for name, module in list(sys.modules.items()):
        if name.startswith("__editable__"):
            mapping = getattr(module, "MAPPING", {})
            mapping.update({package: _redirect_path(path) for package, path in mapping.items()})
    prefixes = dict.fromkeys([ROOT + VARIABLES.get("REVIEWGRAPH_FOLDER", ""), ROOT])
    candidates = [prefix + name for prefix in prefixes for name in ("src", "lib")]
    entries = [*filter(_is_source_root, candidates), *(prefix[:-1] for prefix in prefixes)]
    site_indexes = (index for index, path in enumerate(sys.path) if path.endswith("-packages"))
    index = next(site_indexes, len(sys.path))
    sys.path[index:index] = entries


def call_after_import(module_name: str, callback: "Callable[[], None]") -> None:
    """Call `callback` whenever the module `module_name` has been executed."""

    class Finder:
        @staticmethod
        def find_spec(fullname: str, path: "Any" = None, target: "Any" = None) -> "Any":
            spec: Any = PathFinder.find_spec(fullname, path) if fullname == module_name else None
            if spec is not None and hasattr(spec.loader, "exec_module"):
                exec_module = spec.loader.exec_module

                def exec_module_with_callback(module: "Any") -> None:
                    exec_module(module)
                    callback()

                spec.loader.exec_module = exec_module_with_callback
            return spec

    sys.meta_path.insert(0, Finder())


def run_shadowed_sitecustomize() -> None:
    """Run the sitecustomize module that the probe shadows. Homebrew's Python depends on it."""
    search_path = [path for path in sys.path if not os.path.isdir(path + "/reviewgraph_probe")]
    spec: Any = PathFinder.find_spec("sitecustomize", search_path)
    if spec is not None and spec.origin:
        exec(spec.loader.get_code(spec.name), {"__name__": spec.name, "__file__": spec.origin})


def _is_source_root(directory: str) -> bool:
    return os.path.isdir(directory) and not os.path.exists(directory + "/__init__.py")


def _redirect_path(path: str) -> str:
    """Return the worktree's equivalent of a `path` in the checkout, or else `path` itself.

    Editable installs need this if the sandbox cannot mount the worktree over the checkout.
    """
    checkout = VARIABLES.get("REVIEWGRAPH_CHECKOUT", ROOT[:-1]) + "/"
    is_in_checkout = (path + "/").startswith(checkout) and not (path + "/").startswith(ROOT)
    relative_path = path[len(checkout) :]
    if not is_in_checkout or "lib/python" in relative_path or relative_path.startswith(".git/"):
        return path
    return (ROOT + relative_path).rstrip("/")
