import pytest

from reviewgraph.migrate.structured_files import find_syntax_error

PIP_FILE = """-r base.txt
--index-url https://example.invalid/simple
-e .
./vendor/pkg
git+https://example.invalid/a.git#egg=a
b @ https://example.invalid/b.zip
c[x]==1.0 ; python_version < "3.9" \\
    --hash=sha256:00  # comment
"""


@pytest.mark.parametrize(
    ("path", "old", "valid", "invalid"),
    [
        ("requirements.txt", "a-b>=1\n", PIP_FILE, "a - b >= 1\n"),
        ("requirements/dev.in", "odd line\n", "odd line\na\n", "odd line\na=1\n"),
        ("pyproject.toml", "", "[project]\ndependencies = ['a>1']", "[project"),
        ("pyproject.toml", "", "[project]", "[project.optional-dependencies]\nx = ['a b']"),
        ("setup.cfg", "[a]\n", "[options]\ninstall_requires =\n  a>1\n", "key = 1\n"),
        ("setup.cfg", "[a]\n", "[a]\nb = %c\n", "[options]\ninstall_requires =\n  a - b\n"),
        (".editorconfig", "root = true\n", "root = true\n[*]\n", "root = true\n[*\n"),
        ("package.json", "{}", '{"a": 1}', '{"a": 1,}'),
        ("tsconfig.json", "{}", '{"a": 1, // comment\n}', '{"a": }'),
        ("settings.json", "// comment\n{}", "// other\n{}", "// comment\n{"),
        ("ci.yml", "a: 1\n", "a: !Ref b\n---\nc: 2\n", "a: [1\n"),
        ("pom.xml", "<a/>", '<?xml version="1.0" encoding="utf-16"?><a/>', "<a><b></a>"),
        ("uv.lock", "a = 1", "a = 2", "a ="),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_syntax_error_is_reported_only_for_invalid_content(path, old, valid, invalid, encoding):
    old, valid, invalid = (
        text.replace("\n", "\r\n").encode(encoding) for text in (old, valid, invalid)
    )
    assert find_syntax_error(path, old, valid) is None
    assert find_syntax_error(path, old, invalid)


def test_new_file_is_checked_and_template_is_skipped():
    assert find_syntax_error("new.toml", None, b"[a")
    assert find_syntax_error("new.json", None, b'{"a": 1,}')
    assert find_syntax_error("chart.yaml", b"{{- if a }}\nb: 1\n", b"{{- if a }}\nb: 2\n") is None
    assert find_syntax_error("pyproject.toml", b"{% a %}", b"{% b %}") is None
