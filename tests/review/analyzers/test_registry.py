from reviewgraph.review.analyzers.registry import STEP_FUNCTIONS
from reviewgraph.review.lens import BROKEN_TESTS, BUILT_IN_ANALYZERS


def test_every_built_in_analyzer_name_has_an_implementation():
    assert set(BUILT_IN_ANALYZERS) == {BROKEN_TESTS.name, *STEP_FUNCTIONS}
