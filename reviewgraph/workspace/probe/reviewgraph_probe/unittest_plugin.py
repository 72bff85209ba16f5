"""Record results and select tests in unittest's text runner, using pytest's id format."""

import os
import sys
from typing import Any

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

STATUS_BY_METHOD = {
    "addSuccess": "passed",
    "addFailure": "failed",
    "addError": "failed",
    "addSubTest": "failed",
    "addUnexpectedSuccess": "failed",
    "addSkip": "skipped",
    "addExpectedFailure": "skipped",
}


def patch_text_runner(runner_module: Any) -> None:
    """Make `TextTestRunner` in `runner_module` apply the test selection and record its results."""
    original_run = runner_module.TextTestRunner.run

    def run_suite(runner: Any, suite: Any) -> Any:
        if CURRENT_TEST_VARIABLE in os.environ:
            return original_run(runner, suite)
        record_event("runner", "unittest")
        if "REVIEWGRAPH_SUITE" in VARIABLES:
            runner.failfast = VARIABLES["REVIEWGRAPH_SUITE"] == "first"
        make_result = runner._makeResult
        runner._makeResult = lambda: _instrument_result(make_result())
        os.environ[CURRENT_TEST_VARIABLE] = ""
        try:
            result = original_run(runner, _filter_suite(suite, read_selection()))
            record_event("finished")
            return result
        finally:
            os.environ.pop(CURRENT_TEST_VARIABLE, None)

    runner_module.TextTestRunner.run = run_suite


def _filter_suite(suite: Any, selection: "frozenset[str]") -> Any:
    """Remove the tests that are not in `selection` from `suite`, recursively, and return it."""
    if selection and hasattr(suite, "_tests"):
        files = {test_id.split("::")[0] for test_id in selection}
        suite._tests = [
            _filter_suite(test, selection)
            for test in suite._tests
            if hasattr(test, "_tests")
            or is_selected(_get_test_id(test), selection)
            or _get_test_id(test) in files
        ]
    return suite


def _instrument_result(result: Any) -> Any:
    """Wrap the methods of the `TestResult` `result` so that they record events, and return it."""

    def wrap_method(method: str) -> None:
        original = getattr(result, method)

        def record_call(test: Any, *details: Any) -> None:
            original(test, *details)
            if method == "startTest":
                record_event("started", _get_test_id(test))
                set_current_test(_get_test_id(test))
            elif method == "stopTest":
                set_current_test("")
            elif not (details and details[-1] is None) and not hasattr(test, "test_case"):
                if method == "addSubTest":
                    record_event("failed subtest", _get_test_id(test), details[0].id()[-400:])
                has_exception = details and isinstance(details[-1], tuple)
                text = result._exc_info_to_string(details[-1], test) if has_exception else ""
                status = STATUS_BY_METHOD[method]
                if status == "failed" and _is_placeholder(test):
                    status = "error"
                record_event("test", _get_test_id(test), status, text[-4000:])

        setattr(result, method, record_call)

    for method in ("startTest", "stopTest", *STATUS_BY_METHOD):
        wrap_method(method)
    return result


def _is_placeholder(test: Any) -> bool:
    """Return whether unittest created `test` to report a failed import or class setup."""
    return type(test).__module__ in ("unittest.loader", "unittest.suite")


def _get_test_id(test: Any) -> str:
    test_class = type(test)
    if test_class.__module__ == "unittest.loader":
        file = test._testMethodName.replace(".", "/") + ".py"
        paths = (get_project_path(directory + "/" + file) for directory in sys.path)
        return next((path for path in paths if path and os.path.exists(ROOT + path)), file)  # noqa: PTH110
    if test_class.__module__ == "unittest.suite":  # Its id is "setUpClass (module.Class)".
        dotted_name = test.id().partition("(")[2].rstrip(")")
        module_name, _, class_name = dotted_name.rpartition(".")
        return _get_module_path(dotted_name) or _get_module_path(module_name) + "::" + class_name
    file = _get_module_path(test_class.__module__)
    if not file:
        return "::" + str(test.id())
    return "::".join((file, test_class.__qualname__, test._testMethodName))


def _get_module_path(module_name: str) -> str:
    return get_project_path(getattr(sys.modules.get(module_name), "__file__", None) or "<none>")
