from reviewgraph.paths import (
    is_documentation_or_metadata,
    is_markup,
    is_test,
    is_text_document,
    matches_patterns,
)


def test_is_test_distinguishes_tests_from_source():
    tests = """tests/a.py test_a.py pkg/conftest.py app/tests.py a_test.go a.test.tsx a.spec.js
        src/test/java/A.java ATest.java spec/a_spec.rb src/__tests__/a.js App.Tests/A.cs"""
    source = "latest.py contest/a.py Contest.java pytest_plugin.py testimony.py attest.go spec.py"
    assert [path for path in (tests + " " + source).split() if is_test(path)] == tests.split()


def test_patterns_use_gitignore_syntax():
    patterns = ["*.py", "!setup.py", "./docs/"]
    paths = ["a/b.py", "setup.py", "docs/a.md", "src/docs/a.md"]
    assert [matches_patterns(patterns, path) for path in paths] == [True, False, True, False]
    assert not matches_patterns([], "a.py")


def test_documentation_predicates_differ_for_files_that_programs_load():
    paths = ["README.md", "app/template.md", "requirements.txt", "LICENSE", "docs/conf.py"]
    assert list(filter(is_markup, paths)) == ["README.md", "app/template.md"]
    assert list(filter(is_text_document, paths)) == paths[:-1]
    assert list(filter(is_documentation_or_metadata, paths)) == ["README.md", "LICENSE"]
