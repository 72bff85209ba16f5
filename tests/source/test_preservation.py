import pytest

from reviewgraph.git.commits import EditError
from reviewgraph.git.repository import Repository
from reviewgraph.source.preservation import (
    CRLF,
    LF,
    Conversions,
    find_conversions,
    preserve_encoding_and_line_endings,
    restore_encoding_and_line_endings,
)
from tests.repos import Repo

BOM = "\ufeff".encode()
CODING_DECLARATION = b"# coding: cp1252\n"


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (b"a\r\nb\r\n", b"a\nc\nd", b"a\r\nc\r\nd"),
        (b"a\r\nb\r\n", b"a\r\r\nc\r\r\n", b"a\r\nc\r\n"),
        (b"a\nb\n", b"a\r\nc\r\n", b"a\nc\n"),
        (b"a\r\nb\nc\r\nd\r", b"z\na\nx\nc\nd\n", b"z\r\na\r\nx\nc\r\nd\r"),
        (BOM + b"a\n", b"b\n", BOM + b"b\n"),
        (BOM + b"a\n", b"header\n" + BOM + b"a\n", BOM + b"header\na\n"),
        (b"a\n", BOM + b"b\n", b"b\n"),
        ("\ufeffa\r\n".encode("utf-16-be"), "é\n".encode(), "\ufeffé\r\n".encode("utf-16-be")),
        (
            CODING_DECLARATION + b"\xe8 a\n",
            CODING_DECLARATION + "è b\n".encode(),
            CODING_DECLARATION + b"\xe8 b\n",
        ),
        (CODING_DECLARATION + b"\xe8\n", "è\n".encode(), "è\n".encode()),
        (b"\xe8 a\r\n", b"\xe8 b\n", b"\xe8 b\r\n"),
    ],
)
def test_encoding_and_line_endings_are_restored(old, new, expected):
    assert restore_encoding_and_line_endings("f", old, new, Conversions()) == expected


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"caf\xe9\na\n", "caf\ufffd\nb\n".encode()),
        (b"caf\xe9\na\n", b"caf\nb\n"),
        (b"caf\xe9\na\n", "café\nb\n".encode()),
        (b"caf\xe9\na\n", b"caf\xe9\n" + "è\n".encode()),
        ("café\n".encode(), b"caf\xe9\n"),
        (b"a\r\n", b"a\r # comment\n"),
    ],
)
def test_corrupted_text_raises_edit_error(old, new):
    with pytest.raises(EditError):
        restore_encoding_and_line_endings("f", old, new, Conversions())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Normalize line endings", ({LF, CRLF}, False)),
        ("Format with Prettier, including line endings", ({LF, CRLF}, False)),
        ("python fix.py # convert line endings", ({LF, CRLF}, False)),
        ("python fix.py # re-encode", (set(), True)),
        ("Convert to LF", ({LF}, False)),
        ("Convert all shell scripts from CRLF to LF", ({LF}, False)),
        ("Keep the names, and change line endings to Unix", ({LF}, False)),
        ("Replace LF with CRLF in *.bat", ({CRLF}, False)),
        ("Use Windows line endings", ({CRLF}, False)),
        ("sed -i 's/\\r$//' {paths}", ({LF}, False)),
        ("prettier --end-of-line crlf -w {paths}", ({CRLF}, False)),
        ("dos2unix {paths}", ({LF}, True)),
        ("Convert the scripts to UTF-8", (set(), True)),
        ("Remove the BOM from all files", (set(), True)),
        ("Drop EOL Python versions", (set(), False)),
        ("Pass encoding='utf-8' to open()", (set(), False)),
        ("Rename the flag. Keep CRLF line endings and the BOM.", (set(), False)),
        ("The BOM and the LF endings have to remain", (set(), False)),
        ("Line endings stay as they are\nsed -i 's/\\r$//; s/a/b/' {paths}", (set(), False)),
        ("Do not reformat, convert to LF, or re-encode", (set(), False)),
        ("Fix line endings in the CSV writer", (set(), False)),
        ("Make the parser trim spaces and convert CRLF to LF", (set(), False)),
        ("Switch the HTTP headers to CRLF", (set(), False)),
        ("Switch the logger to UTF-8", (set(), False)),
        ("Migrate the scripts to Windows", (set(), False)),
        ("Replace the dos2unix call", (set(), False)),
    ],
)
def test_requested_conversions_are_recognized(text, expected):
    assert find_conversions(text) == expected


@pytest.mark.parametrize(
    ("target", "old", "new", "expected"),
    [
        (LF, b"a\r\n", b"b\n", b"b\n"),
        (LF, b"a\n", b"b\r\n", b"b\n"),
        (CRLF, b"a\n", b"b\r\n", b"b\r\n"),
        (CRLF, b"a\r\n", b"b\n", b"b\r\n"),
    ],
)
def test_line_endings_convert_only_in_requested_direction(target, old, new, expected):
    assert (
        restore_encoding_and_line_endings("f", old, new, Conversions(frozenset({target})))
        == expected
    )


def test_script_counts_as_conversion_only_if_it_replaces_line_endings():
    assert find_conversions("Tidy", r"text.replace(/\r\n/g, '\n')").line_endings == {LF}
    assert find_conversions("Tidy", r"text.replace('\n', '\r\n')").line_endings == {CRLF}
    assert not find_conversions("Tidy", r"line.rstrip('\r\n')").line_endings
    assert not find_conversions("Keep CRLF", r"text.replace('\r', '')").line_endings


def test_line_ending_restoration_accounts_for_renames_attributes_and_script(tmp_path):
    files = {".gitattributes": "*.md text\n", "a.js": b"f()\r\n", "b.bat": b"dir\r\n"}
    before = Repo(tmp_path).create_commit("Start", files)
    repository = Repository.from_checkout(tmp_path)

    def commit_and_restore(changes, source=""):
        after = repository.commit_files(before, changes)
        after = preserve_encoding_and_line_endings(
            repository, before, after, changes, "Tidy up", source
        )
        return [repository.read_bytes(after, path) for path in changes if changes[path]]

    assert commit_and_restore({"a.js": None, "a.ts": b"f()\ng()\n"}) == [b"f()\r\ng()\r\n"]
    assert commit_and_restore({"b.bat": None, "b.sh": b"ls\n"}) == [b"ls\n"]
    assert commit_and_restore({"new.md": b"a\r\n", "new.bat": b"a\r\n"}) == [b"a\n", b"a\r\n"]
    assert commit_and_restore({"a.js": b"f()\n"}, "write_text(read_text())") == [b"f()\r\n"]
    assert commit_and_restore({"a.js": b"f()\n"}, "replace(b'\\r', b'')") == [b"f()\n"]
