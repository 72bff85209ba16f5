import json

import pytest

from reviewgraph.git.diff import compute_diff
from reviewgraph.git.repository import Repository
from reviewgraph.review.change import resolve_local_change
from reviewgraph.review.request import build_review_request
from reviewgraph.review.shards import split_diff
from reviewgraph.settings import Settings
from reviewgraph.source import python_ast
from tests.repos import make_change


def format_diff_and_notes(path, base, head):
    repository = Repository.from_checkout(make_change(path, base, head).path)
    change = resolve_local_change(repository, None)
    (file,) = compute_diff(repository, change.base, change.head)
    request = build_review_request(repository, change, Settings(), None)
    return "".join(chunk.text for chunk in split_diff(file)), request.change.notes


@pytest.mark.parametrize("indent", [1, None])
def test_notebook_diff_excludes_cell_outputs(tmp_path, indent):
    def make_notebook(source, image):
        outputs = [{"data": {"image/png": image * 9000, "text/plain": ['"]}', image]}}]
        cell = {"outputs": outputs, "source": [source, 'print({"outputs": [1]})']}
        return {"plot.ipynb": json.dumps({"cells": [cell]}, indent=indent)}

    text, notes = format_diff_and_notes(
        tmp_path, make_notebook("rate = 1", "OLD"), make_notebook("rate = 2", "NEW")
    )
    assert all(source in text for source in ("rate = 1", "rate = 2", '\\"outputs\\": [1]'))
    assert ("OLD" in text, "NEW" in text, notes) == (False, False, ())


def test_overlong_line_is_truncated_and_not_parsed(tmp_path):
    source = f"data = [{'1,' * 130_000}]\nlimit = 2\n"
    text, (note,) = format_diff_and_notes(tmp_path, {"a.py": ""}, {"a.py": source})
    assert len(text) < 3000
    assert "+limit = 2" in text
    assert note.endswith("characters, in a.py.")
    assert python_ast.parse_source(source) is None
