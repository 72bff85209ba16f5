import pytest

from reviewgraph.errors import UsageError
from reviewgraph.migrate.dependencies import attach_test_files, order_modules
from reviewgraph.migrate.request import Module
from reviewgraph.migrate.spec import Spec
from reviewgraph.source.imports import ImportResolver


def compute_order(files, unselected=(), **spec):
    """Return one `(name, *dependencies)` tuple for each selected file, in migration order."""
    imports = ImportResolver(files, lambda path: files[path].encode())
    modules = [Module(name=path, paths=(path,)) for path in sorted(files) if path not in unselected]
    ordered = order_modules(modules, imports, Spec(task="t", **spec))
    return [(module.name, *module.needs) for module in ordered]


def test_python_imports_are_followed_through_unselected_files():
    files = {
        "lib/pkg/__init__.py": "from .z import thing",
        "lib/pkg/z.py": "from . import y",
        "lib/pkg/y.py": "",
        "a.py": "from pkg import thing",
        "b.py": "patch('pkg.y.name')",
    }
    assert compute_order(files, unselected=["lib/pkg/__init__.py"]) == [
        ("lib/pkg/y.py",),
        ("lib/pkg/z.py", "lib/pkg/y.py"),
        ("a.py", "lib/pkg/z.py"),
        ("b.py", "lib/pkg/y.py"),
    ]


def test_javascript_and_typescript_imports_determine_the_order():
    files = {"a.ts": "import { b } from './b.js'", "b.ts": 'require("./c")', "c/index.js": ""}
    assert compute_order(files) == [("c/index.js",), ("b.ts", "c/index.js"), ("a.ts", "b.ts")]


def test_import_cycle_is_broken_deterministically_unless_needs_overrides_it():
    files = {"a.py": "import b", "b.py": "import a"}
    assert compute_order(files) == [("b.py",), ("a.py", "b.py")]
    assert compute_order(files, needs={"b.py": "a.py"}) == [("a.py",), ("b.py", "a.py")]
    with pytest.raises(UsageError, match="`needs` has a cycle"):
        compute_order(files, needs={"b.py": "a.py", "a.py": "b.py"})


def test_long_import_chain_does_not_exceed_the_recursion_limit():
    files = {f"m{index}.py": f"import m{index + 1}" for index in range(1500)}
    assert compute_order(files)[0] == ("m1499.py",)


def test_importing_test_file_is_only_a_fallback():
    files = {"a.py": "import b", "b.py": "", "test_a.py": "", "test_all.py": "import a"}
    imports = ImportResolver(files, lambda path: files[path].encode())
    modules = [Module(name=path, paths=(path,)) for path in ("a.py", "b.py")]
    assert [
        (module.tests, module.importers)
        for module in attach_test_files(modules, ["test_a.py", "test_all.py"], imports)
    ] == [(("test_a.py",), ("test_all.py",)), ((), ("test_all.py",))]
