"""A suggestion reproduces the tested fix byte for byte, or is not offered."""

from reviewgraph.git.repository import Repository
from reviewgraph.review.patch import build_suggestion
from reviewgraph.review.records import Suggestion
from tests.repos import Repo

CASES = {
    "replacement": (b"a\nb\nc\n", b"a\nB\nc\n", (2, 2, "B")),
    "insertion": (b"a\nb\n", b"a\nx\nb\n", (1, 1, "a\nx")),
    "insertion-at-start": (b"a\n", b"x\na\n", (1, 1, "x\na")),
    "deletion": (b"a\nb\nc\n", b"a\nc\n", (2, 2, "")),
    "above-unterminated-line": (b"a\nb", b"A\nb", (1, 1, "A")),
    "final-newline-added": (b"a\nb", b"a\nb\n", None),
    "final-newline-removed": (b"a\nb\n", b"a\nB", None),
    "unterminated-line": (b"a\nb", b"a\nB", None),
    "crlf": (b"a\r\nb\r\n", b"a\r\nB\r\n", None),
    "crlf-to-lf": (b"a\r\n", b"a\n", None),
    "lf-to-crlf": (b"a\n", b"a\r\n", None),
    "blank-line": (b"a\nb\nc\n", b"a\n\nc\n", None),
    "latin-1": (b"\xe9\nb\n", b"\xe9\nB\n", None),
    "byte-order-mark": (b"\xef\xbb\xbfa\n", b"\xef\xbb\xbfA\n", None),
    "control-character": (b"a\n", b"\x0ca\n", None),
    "empty-file": (b"", b"a\n", None),
}


def test_suggestion_is_built_only_if_it_matches_fix_exactly(tmp_path):
    head = Repo(tmp_path).create_commit("Start", {name: case[0] for name, case in CASES.items()})
    repository = Repository.from_checkout(tmp_path)
    for name, (_, content, expected) in CASES.items():
        if expected:
            expected = Suggestion(start_line=expected[0], end_line=expected[1], text=expected[2])
        fixed = repository.commit_files(head, {name: content})
        assert build_suggestion(repository, head, fixed, name) == expected, name
    two_files = repository.commit_files(head, {"replacement": b"a\nB\nc\n", "deletion": b"a\n"})
    assert build_suggestion(repository, head, two_files, "replacement") is None
