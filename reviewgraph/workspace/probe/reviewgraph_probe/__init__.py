"""Record test results and coverage inside the sandbox.

The probe runs in the project's Python (3.6 or newer), so it uses only the standard library.
"""

import sys

from . import bytecode, imports
from .events import VARIABLES


def install_hooks() -> None:
    """Install the import, test runner and tracing hooks in this process."""
    bytecode.patch_source_loader()
    imports.add_worktree_to_sys_path()
    imports.call_after_import("_pytest.config", _register_pytest_plugin)
    imports.call_after_import("unittest.runner", _register_unittest_plugin)
    if VARIABLES.get("REVIEWGRAPH_TRACE") or "REVIEWGRAPH_COVER" in VARIABLES:
        from . import tracing

        tracing.start_tracing()
    imports.run_shadowed_sitecustomize()


def _register_pytest_plugin() -> None:
    # PYTEST_PLUGINS would break any pytest that a test starts with a different PYTHONPATH.
    vars(sys.modules["_pytest.config"])["default_plugins"] += (__name__ + ".pytest_plugin",)


def _register_unittest_plugin() -> None:
    from . import unittest_plugin

    unittest_plugin.patch_text_runner(sys.modules["unittest.runner"])
