"""Use the import graph to order modules and to find their test files."""

import posixpath
import re
from collections.abc import Container, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter

lazy import networkx as nx

from reviewgraph.errors import UsageError
from reviewgraph.migrate.request import Module
from reviewgraph.migrate.scope import strip_extension
from reviewgraph.migrate.spec import Spec
from reviewgraph.paths import is_test, matches_patterns
from reviewgraph.source.imports import ImportResolver

MAX_INTERMEDIATE_FILES = 50
"""The maximum number of unselected files, such as __init__.py, that an import search traverses."""
MAX_TEST_FILES = 5
TEST_AFFIX = re.compile(r"^test_|[._](test|spec)$")


def order_modules(modules: Sequence[Module], imports: ImportResolver, spec: Spec) -> list[Module]:
    """Return `modules` in dependency order, with `needs` and `requires` set.

    An import that would close a cycle is ignored. `spec.needs` takes precedence over imports.
    """
    module_by_path = {path: module.name for module in modules for path in module.paths}
    declared = _resolve_declared_dependencies(module_by_path, spec)
    dependencies = {}
    for module in modules:
        imported_paths = _find_transitive_imports(module.paths, imports, module_by_path)
        imported = {module_by_path[path] for path in imported_paths if path in module_by_path}
        dependencies[module.name] = sorted(imported.union(declared.get(module.name, ())))
    order = _list_in_postorder(dependencies)
    order = _list_in_postorder({name: sorted(declared.get(name, ())) for name in order})
    index_by_name = {name: index for index, name in enumerate(order)}
    ordered_modules = []
    for index, module in enumerate(sorted(modules, key=lambda module: index_by_name[module.name])):
        needs = tuple(name for name in dependencies[module.name] if index_by_name[name] < index)
        requires = tuple(sorted(declared.get(module.name, ())))
        ordered_modules.append(module.model_copy(update={"needs": needs, "requires": requires}))
    return ordered_modules


def attach_test_files(
    modules: Sequence[Module], test_files: Sequence[str], imports: ImportResolver
) -> list[Module]:
    """Return `modules` with `tests` and `importers` set from file names and imports.

    Coverage alone misses code that runs only on import, and languages other than Python.
    """
    tests_by_name: dict[str, list[str]] = {}
    importers_by_path: dict[str, list[tuple[bool, str]]] = {}
    for test in test_files:
        for name in (test, TEST_AFFIX.sub("", strip_extension(posixpath.basename(test)))):
            tests_by_name.setdefault(name, []).append(test)
        direct_imports = set(imports.resolve_imports(test))
        for path in _find_transitive_imports([test], imports, ()):
            is_indirect = path not in direct_imports
            importers_by_path.setdefault(path, []).append((is_indirect, test))

    def list_required_tests(path: str) -> list[str]:
        if is_test(path):
            importers = [test for _, test in importers_by_path.get(path, ())]
            return tests_by_name.get(path, []) + importers
        return tests_by_name.get(strip_extension(posixpath.basename(path)), [])[:MAX_TEST_FILES]

    def list_closest_importers(path: str) -> list[str]:
        return [test for _, test in sorted(importers_by_path.get(path, ()))[:MAX_TEST_FILES]]

    def update_module(module: Module) -> Module:
        tests = {test for path in module.paths for test in list_required_tests(path)}
        importers = {test for path in module.paths for test in list_closest_importers(path)}
        return module.model_copy(
            update={"tests": tuple(sorted(tests)), "importers": tuple(sorted(importers))}
        )

    return list(map(update_module, modules))


def _find_transitive_imports(
    paths: Sequence[str], imports: ImportResolver, leaf_paths: Container[str]
) -> set[str]:
    """Return the files that `paths` import, directly or through files not in `leaf_paths`."""
    queue, roots = list(paths), set(paths)
    visited, max_queue_length = set(paths), len(queue) + MAX_INTERMEDIATE_FILES
    for importer in queue:
        targets = imports.resolve_imports(importer)
        # A file that imports everything would make every module depend on all the others.
        if importer not in roots and len(targets) > MAX_INTERMEDIATE_FILES:
            continue
        for path in targets:
            if path not in visited and path not in leaf_paths and len(queue) < max_queue_length:
                queue.append(path)
            visited.add(path)
    return visited - roots


def _resolve_declared_dependencies(
    module_by_path: Mapping[str, str], spec: Spec
) -> dict[str, set[str]]:
    """Return `spec.needs` by module name. Raise `UsageError` if it has a cycle."""

    def find_modules(patterns: Sequence[str]) -> set[str]:
        return {name for path, name in module_by_path.items() if matches_patterns(patterns, path)}

    declared: dict[str, set[str]] = {}
    for pattern, dependency_patterns in spec.needs.items():
        dependencies = find_modules(dependency_patterns)
        for name in find_modules([pattern]) - dependencies:
            declared.setdefault(name, set()).update(dependencies)
    try:
        TopologicalSorter(declared).prepare()
    except CycleError as error:
        cycle = " → ".join(error.args[1])
        raise UsageError(f"`needs` has a cycle: {cycle}. Remove one of its entries.") from None
    return declared


def _list_in_postorder(edges: Mapping[str, Sequence[str]]) -> list[str]:
    """Return the nodes in depth-first postorder.

    Nodes and edges are visited in insertion order, on which step keys depend.
    """
    return list(nx.dfs_postorder_nodes(nx.from_dict_of_lists(edges, create_using=nx.DiGraph)))
