"""Track the running test, for child processes and for coverage."""

from os import environ  # Bound at import time, because tests may replace it with a mock.

from .events import CURRENT_TEST_VARIABLE, VARIABLES


def set_current_test(test_id: str) -> None:
    """Attribute subsequent coverage and child processes to `test_id`, or to no test if it is ""."""
    environ[CURRENT_TEST_VARIABLE] = test_id.replace("\0", " ")
    if "REVIEWGRAPH_COVER" in VARIABLES:
        from . import tracing

        tracing.LINE_TRACER.switch_test(test_id)
