import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reviewgraph.git.commits import EditError
from reviewgraph.git.edits import add_files, apply_edit, apply_edits, write_file
from reviewgraph.git.repository import Repository
from reviewgraph.records import Edit, NewFile
from reviewgraph.text.masking import MASK
from tests.repos import Repo


@pytest.fixture(scope="module")
def repository_and_commit(tmp_path_factory):
    repo = Repo(tmp_path_factory.mktemp("edits"))
    repo.write_files({"run.sh": b"\xef\xbb\xbf# caf\xe9\r\none\r\ntwo\r\n", "src/a.py": "aaa\n"})
    (repo.path / "run.sh").chmod(0o755)
    (repo.path / "link").symlink_to("src")
    Repo(repo.path / "sub").create_commit("Inner")
    commit = repo.create_commit("Start")
    return Repository.from_checkout(repo.path), commit


def test_edits_preserve_mode_encoding_and_line_endings(repository_and_commit):
    repository, commit = repository_and_commit
    edits = [
        Edit(path="./run.sh", old="one\ntwo", new="1\n2\n3"),
        Edit(path="run.sh", old="3", new="3\n4"),
        Edit(path="new/b.py", old="", new="b\n"),
    ]
    new_commit = apply_edits(repository, commit, edits)
    assert (
        repository.read_bytes(new_commit, "run.sh")
        == b"\xef\xbb\xbf# caf\xe9\r\n1\r\n2\r\n3\r\n4\r\n"
    )
    assert repository.find_entry(new_commit, "run.sh").mode == "100755"
    assert repository.read_bytes(new_commit, "new/b.py") == b"b\n"


@pytest.mark.parametrize(
    ("path", "old", "new", "cause"),
    [
        ("src/a.py", "aa", "b", "more than once"),
        ("src/a.py", "z", "b", "is not in"),
        ("src/a.py", "", "b", "exists already"),
        ("src/a.py", "aaa", MASK, "hidden secret"),
        ("missing.py", "a", "b", "no file"),
        ("/etc/x", "", "b", "outside"),
        ("src/../../x", "", "b", "outside"),
        ("src/.GIT/config", "", "b", "inside .git"),
        (".g\u200cit/x", "", "b", "inside .git"),
        ("link", "", "b", "symbolic link"),
        ("link/x", "", "b", "symbolic link"),
        ("sub/x", "", "b", "submodule"),
        ("src", "", "b", "folder"),
        ("src/a.py/x", "", "b", "a file"),
        ("a\0b", "", "b", "not the name"),
        ("n" * 300, "", "b", "too long"),
    ],
)
def test_invalid_edit_error_names_the_cause(repository_and_commit, path, old, new, cause):
    with pytest.raises(EditError, match=cause):
        apply_edits(*repository_and_commit, [Edit(path=path, old=old, new=new)])


@pytest.mark.parametrize("paths", [["src//a.py"], ["link"], ["x", "./x"], ["x", "x/y"]])
def test_add_files_rejects_existing_or_conflicting_paths(repository_and_commit, paths):
    with pytest.raises(EditError):
        add_files(*repository_and_commit, [NewFile(path=path, content="") for path in paths])


@pytest.mark.parametrize(
    ("header", "encoding"),
    [
        ("# -*- coding: cp1252 -*-\r\n", "cp1252"),
        ("#!/usr/bin/env python\r\n# coding=latin-1\r\n", "latin-1"),
        ('<?xml version="1.0" encoding="ISO-8859-15"?>\r\n', "iso8859-15"),
        ('<?xml version="1.0" encoding="utf-16"?>\r\n', "utf-8"),
        ("\ufeff", "utf-16-le"),
        ("\ufeff", "utf-16-be"),
        ("\ufeff", "utf-8"),
    ],
)
def test_edit_and_write_use_the_declared_encoding(repository_and_commit, header, encoding):
    repository, commit = repository_and_commit
    commit = repository.commit_files(commit, {"f": f"{header}pièce\r\n".encode(encoding)})
    expected = f"{header}café\r\n".encode(encoding)

    after_edit = apply_edits(repository, commit, [Edit(path="f", old="pièce", new="café")])
    text = header.removeprefix("\ufeff").replace("\r", "") + "café\n"
    after_write = write_file(repository, commit, "f", text)

    assert (
        repository.read_bytes(after_edit, "f")
        == repository.read_bytes(after_write, "f")
        == expected
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"# coding: cp1252\nold\n", "cannot represent"), (b"caf\xe9 old\n", "is unknown")],
)
def test_edit_is_rejected_if_encoding_cannot_represent_it(repository_and_commit, content, message):
    repository, commit = repository_and_commit
    commit = repository.commit_files(commit, {"f": content})
    with pytest.raises(EditError, match=message):
        apply_edits(repository, commit, [Edit(path="f", old="old", new="→")])


TEXT = st.text("ab\n\\1.", max_size=8)


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(TEXT, TEXT.filter(bool), TEXT, TEXT, st.sampled_from(["\n", "\r\n"]))
def test_edit_replaces_unique_match_and_rejects_ambiguous_match(before, old, after, new, newline):
    text = f"first\n{before}{old}{after}"
    edit = Edit(path="f", old=old, new=new)
    if sum(text.startswith(old, index) for index in range(len(text))) == 1:
        expected = f"first\n{before}{new}{after}"
        assert apply_edit(text.replace("\n", newline), edit) == expected.replace("\n", newline)
    else:
        with pytest.raises(EditError, match="more than once"):
            apply_edit(text.replace("\n", newline), edit)
