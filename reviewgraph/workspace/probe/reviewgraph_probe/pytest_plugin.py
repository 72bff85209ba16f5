"""Record results and select tests in pytest, however it was started. PYTEST_DONT_REWRITE"""

import os
from typing import Any

import pytest

from .current_test import set_current_test
from .events import (
    CURRENT_TEST_VARIABLE,
    ROOT,
    VARIABLES,
    get_project_path,
    is_selected,
    read_selection,
    record_event,
)

SUITE_MODE = VARIABLES.get("REVIEWGRAPH_SUITE")
"""Set when reviewgraph runs the suite itself: "all", or "first" to stop at the first failure."""


@pytest.hookimpl(hookwrapper=True)
def pytest_load_initial_conftests(early_config: Any) -> Any:
    if SUITE_MODE:
        # pytest-cov would replace the probe's tracer, and fail a partial run for low coverage.
        early_config.known_args_namespace.cov_source = []
    yield


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: Any) -> None:
    current_test = os.environ.get(CURRENT_TEST_VARIABLE)
    if current_test is None or (hasattr(config, "workerinput") and not current_test):
        os.environ[CURRENT_TEST_VARIABLE] = ""
        config.pluginmanager.register(ResultRecorder(config), "reviewgraph-recorder")


class ResultRecorder:
    """The pytest hooks that apply the test selection and record each result as an event."""

    def __init__(self, config: Any) -> None:
        self.rootdir = str(getattr(config, "rootpath", None) or config.rootdir)
        self.selection = read_selection()
        self.is_xdist_worker = hasattr(config, "workerinput")
        self.is_interrupted = False
        if not self.is_xdist_worker:
            record_event("runner", "pytest")
        if SUITE_MODE:
            config.option.continue_on_collection_errors = True
            config.option.maxfail = int(SUITE_MODE == "first")
        if self.selection:
            files = sorted({ROOT + test_id.split("::")[0] for test_id in self.selection})
            config.args = list(filter(os.path.exists, files)) or config.args

    def get_test_id(self, node: Any) -> str:
        """Return the id of the item or report `node`, with its path relative to the repository."""
        path, separator, name = node.nodeid.partition("::")
        return str((get_project_path(self.rootdir + "/" + path) or path or ".") + separator + name)

    def pytest_collection_modifyitems(self, items: "list[Any]") -> None:
        if self.selection:
            items[:] = [
                item for item in items if is_selected(self.get_test_id(item), self.selection)
            ]

    def pytest_collectreport(self, report: Any) -> None:
        if not report.passed:
            status = "error" if report.failed else "skipped"
            record_event("test", self.get_test_id(report), status, str(report.longrepr)[-4000:])

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_protocol(self, item: Any) -> Any:
        record_event("started", self.get_test_id(item))
        set_current_test(self.get_test_id(item))
        yield
        set_current_test("")

    def pytest_runtest_logreport(self, report: Any) -> None:
        if self.is_xdist_worker or report.outcome == "rerun":
            return
        is_subtest = hasattr(report, "context")
        if report.failed:
            if is_subtest:
                record_event("failed subtest", self.get_test_id(report), repr(report.context)[:400])
            status = "error" if report.when == "setup" else "failed"
            record_event("test", self.get_test_id(report), status, str(report.longrepr)[-4000:])
        elif not is_subtest and (report.skipped or report.when == "call"):
            reason = str(report.longrepr)[-400:] if report.skipped else ""
            record_event("test", self.get_test_id(report), report.outcome, reason)

    def pytest_keyboard_interrupt(self, excinfo: Any) -> None:
        # Pytest raises its subclass Interrupted when collection fails.
        self.is_interrupted = excinfo.typename != "Interrupted"

    def pytest_internalerror(self) -> None:
        self.is_interrupted = True

    def pytest_unconfigure(self) -> None:
        if not (self.is_xdist_worker or self.is_interrupted):
            record_event("finished")
        os.environ.pop(CURRENT_TEST_VARIABLE, None)
