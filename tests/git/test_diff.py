import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reviewgraph.errors import UsageError
from reviewgraph.git import diff as diff_module
from reviewgraph.git.diff import compute_diff
from reviewgraph.git.repository import Repository
from reviewgraph.source.classification import find_skip_reasons
from reviewgraph.text.masking import replace_invalid_utf8
from tests.repos import Repo, make_change

SPECIAL_PATHS = [
    *("données/tarif.py", 'q"uo\\te.py', "new\nline.py", "tab\t.py", "x b/y.py", "a/real.py"),
    *(":(exclude)magic", "[a]*.py", "-dash", "latin\udce9.py"),
]
EDGE_CASE_LINES = [
    *(b"a", b"b", b"", b"\r", b"a\r", b"lone\rcr", b"\x0c", "\u2028".encode(), b"caf\xe9"),
    *(b"diff --git a/x b/x", b"-- a/x", b"++ b/x", b"@@ -1 +1 @@", b"Binary files a and b differ"),
    b"\\ No newline at end of file",
]


def open_change(repo):
    """Return the `Repository` of `repo`, and the commits of `main` and `HEAD`."""
    repository = Repository.from_checkout(repo.path)
    return repository, repository.resolve_commit("main"), repository.resolve_commit("HEAD")


def test_paths_with_special_characters_can_be_diffed_read_searched_and_written(tmp_path):
    repo = make_change(
        tmp_path, {}, {name: f"line {index}\n" for index, name in enumerate(SPECIAL_PATHS)}
    )
    repository, base, head = open_change(repo)
    assert {file.path: file.added_lines for file in compute_diff(repository, base, head)} == {
        name: {1} for name in SPECIAL_PATHS
    }
    for index, name in enumerate(SPECIAL_PATHS):
        assert repository.read_text(head, name) == f"line {index}\n"
        assert repository.read_text(head, replace_invalid_utf8(name)) == f"line {index}\n"
        assert [match.path for match in repository.search_files(head, f"line {index}", name)] == [
            name
        ]
        assert repository.read_messages(base, head, name) == "Change"
    assert repository.get_tree_id(
        repository.copy_paths(base, head, SPECIAL_PATHS)
    ) == repository.get_tree_id(head)


def test_diff_classifies_every_change_type_regardless_of_git_config(tmp_path, monkeypatch):
    long_text = "".join(f"line {index}\n\n" for index in range(20))
    before = {
        "old": long_text,
        "emptied": "x\n",
        "filled": "",
        "mode": "m\n",
        "link": "l\n",
        "d": "d\n",
    }
    after = {
        "old": None,
        "x b/new": long_text + "more\n",
        "emptied": "",
        "filled": "y\n",
        "d": None,
    }
    repo = make_change(tmp_path, before, after | {"image": b"\0\1", ".gitattributes": "* -diff\n"})
    (repo.path / "mode").chmod(0o755)
    (repo.path / "link").unlink()
    (repo.path / "link").symlink_to("mode")
    Repo(repo.path / "sub").create_commit("Inner")
    repo.create_commit("More")
    for setting in (
        *("color.ui=always", "diff.external=false", "diff.noprefix=true", "diff.dstPrefix=z/"),
        *("diff.submodule=log", "diff.suppressBlankEmpty=true", "diff.ignoreSubmodules=all"),
    ):
        repo.run_git("config", *setting.split("="))
    monkeypatch.setenv("GIT_DIFF_OPTS", "-u0")
    files = {file.path: file for file in compute_diff(*open_change(repo))}
    assert {
        path: (file.status, file.kind, file.removed_lines, file.added_lines)
        for path, file in files.items()
    } == {
        ".gitattributes": ("added", "text", set(), {1}),
        "d": ("deleted", "text", {1}, set()),
        "emptied": ("modified", "text", {1}, set()),
        "filled": ("modified", "text", set(), {1}),
        "image": ("added", "binary", set(), set()),
        "link": ("modified", "symlink", {1}, {1}),
        "mode": ("modified", "text", set(), set()),
        "sub": ("added", "submodule", set(), {1}),
        "x b/new": ("renamed", "text", set(), {41}),
    }
    assert (files["mode"].old_mode, files["mode"].new_mode) == ("100644", "100755")
    assert files["x b/new"].old_path == "old"
    assert [line.text for line in files["x b/new"].hunks[0].lines] == ["", "line 19", "", "more"]


def test_hunk_line_numbers_match_old_and_new_files(tmp_path):
    repository, root_commit, _ = open_change(make_change(tmp_path, {}, {}))
    content = st.lists(st.sampled_from(EDGE_CASE_LINES), max_size=25).map(b"\n".join)

    def read_lines(commit, path):
        text = repository.read_text(commit, path)
        return [line.removesuffix("\r") for line in text.removesuffix("\n").split("\n") if text]

    @settings(derandomize=True, max_examples=30, deadline=None, database=None)
    @given(st.lists(st.tuples(content, content), min_size=4, max_size=4), st.integers(0, 3))
    def check_line_numbers(pairs, context):
        base, head = (
            repository.commit_files(
                root_commit, {str(index): pair[side] for index, pair in enumerate(pairs)}
            )
            for side in (0, 1)
        )
        files = compute_diff(repository, base, head, context)
        assert [file.path for file in files] == [
            str(index) for index, (old, new) in enumerate(pairs) if old != new
        ]
        for file in files:
            old, new = read_lines(base, file.path), read_lines(head, file.path)
            for line in (line for hunk in file.hunks for line in hunk.lines):
                assert line.old is None if line.kind == "+" else old[line.old - 1] == line.text
                assert line.new is None if line.kind == "-" else new[line.new - 1] == line.text
            unchanged = [
                text for number, text in enumerate(old, 1) if number not in file.removed_lines
            ]
            assert unchanged == [
                text for number, text in enumerate(new, 1) if number not in file.added_lines
            ]

    check_line_numbers()


def test_source_file_with_nul_in_comment_is_diffed_as_text(tmp_path):
    source = "function allowed(user) {\n  return user.admin;\n}\n" * 3
    repo = make_change(tmp_path, {"a.js": source}, {"a.js": source + "// \0\nopen();\n"})
    (file,) = compute_diff(*open_change(repo))
    assert (file.kind, file.added_lines) == ("text", {10, 11})


@pytest.mark.parametrize("limit", ["MAX_LINES", "MAX_BYTES"])
def test_diff_over_size_limit_is_rejected(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(diff_module, limit, 500)
    with pytest.raises(UsageError, match="over the limit"):
        compute_diff(*open_change(make_change(tmp_path, {}, {limit: "x\n" * 600})))


def test_skip_reasons_ignore_markers_that_the_change_adds(tmp_path):
    header = "// Code generated by stringer. DO NOT EDIT.\n"
    attributes = "api/** linguist-generated\nvendor/ours.py -linguist-vendored\n"
    moved_text = "".join(f"line {index}\n" for index in range(20))
    expected = {
        **{"api/client.py": "generated", "app.min.js": "generated", "docs/a.md": "excluded"},
        **{"web/yarn.lock": "lock file", "vendor/lib.go": "vendored"},
    }
    head = dict.fromkeys([*expected, "vendor/ours.py", "src/vendor/views.py"], "x\n") | {
        **{
            ".gitattributes": "* linguist-generated\n",
            "generated.go": header + "x\n",
            "i.png": b"\0",
        },
        **{"handwritten.go": header, "core.py": None, "vendor/core.py": moved_text + "added\n"},
    }
    base = {
        ".gitattributes": attributes,
        "generated.go": header,
        "handwritten.go": "y\n",
        "core.py": moved_text,
    }
    reasons = find_skip_reasons(*open_change(make_change(tmp_path, base, head)), ["./docs"])
    assert reasons == expected | {"generated.go": "generated", "i.png": "binary"}
