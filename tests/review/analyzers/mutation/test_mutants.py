import ast
import difflib
from textwrap import indent

import pytest

from reviewgraph.review.analyzers.mutation.changed_functions import (
    FileVersions,
    find_changed_functions,
)
from reviewgraph.review.analyzers.mutation.mutants import (
    apply_mutants,
    build_exit_mutant,
    generate_mutants,
)
from reviewgraph.source.file import SourceFile
from reviewgraph.source.python_ast import is_same_program

EVERY_LINE = range(1000)


def make_file_versions(before, after, path="shop.py"):
    matcher = difflib.SequenceMatcher(None, before.split("\n"), after.split("\n"))
    edits = [edit for edit in matcher.get_opcodes() if edit[0] != "equal"]
    added = frozenset(n + 1 for *_, start, end in edits for n in range(start, end))
    return FileVersions(SourceFile(before), SourceFile(after, added, path=path))


def find_functions_for_bodies(before, after):
    before, after = (f"def f(a, b):\n{indent(body, '    ')}\n" for body in (before, after))
    functions, unparsed_paths = find_changed_functions([make_file_versions(before, after)])
    assert not unparsed_paths
    return functions


def list_mutant_effects(before, after):
    functions = find_functions_for_bodies(before, after)
    return [
        mutant.effect for function in functions for mutant in generate_mutants(function, EVERY_LINE)
    ]


@pytest.mark.parametrize(
    "added",
    [
        "# a comment",
        '"""A docstring."""',
        "logger.info('a is %s', a + 1)",
        "if a > b:\n    self._log.debug('more')",
        "logging.getLogger(__name__).error('no')",
        "warnings.warn('old', DeprecationWarning)",
        "c: int",
        "assert a > b",
        "message = f'{a} is wrong'",
        "if sys.version_info < (3, 9):\n    return b\nelse:\n    a += 1",
        "if os.name == 'nt':\n    return b",
        "if a:  # pragma: no cover\n    return b",
        "try:\n    import fast\nexcept ImportError:\n    return b",
        "if a:\n    raise NotImplementedError",
        "if not a:\n    raise TypeError('no')",
        "if a is None:\n    raise RuntimeError('too early')",
        "if 'trio' in sys.modules:\n    return b",
        "warnings.warn('old', DeprecationWarning)\na += b",
        "def __repr__():\n    return a + b",
    ],
)
def test_exempt_statements_are_not_changed_logic(added):
    assert find_functions_for_bodies("return a", f"{added}\nreturn a") == []


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("return g(a, 'x')", 'return g(\n    a,\n    "x",\n)'),
        ("return g(\n    a,\n)", "return g(\n    # a comment\n    a,\n)"),
        ("return g(a)", "return g(a, b=b)"),
        ("c = a\nreturn c", "c: int = cast(int, a)\nreturn c"),
        ("raise ValueError('no')", "raise ValueError(f'{a} is wrong') from None"),
        ("old = a + 1\nreturn old", "new = a + 1\nreturn new"),
    ],
)
def test_equivalent_rewrite_is_not_changed_logic(before, after):
    assert find_functions_for_bodies(before, after) == []


def test_code_moved_to_another_file_is_not_changed_logic():
    code = "def f(a):\n    if a > 1:\n        return 2\n"
    assert find_changed_functions(
        [make_file_versions(code, ""), make_file_versions("", code, "other.py")]
    ) == ([], [])
    assert find_changed_functions([make_file_versions("", code, "other.py")])[0]


def test_copied_statement_is_new_and_original_is_not():
    before = "def g(a):\n    a.go()  # noqa\n"
    (function,), _ = find_changed_functions(
        [make_file_versions(before, "def f(a):\n    a.go()\ndef g(a):\n    a.go()\n")]
    )
    assert function.name == "f"


def test_code_moved_into_function_is_not_changed_logic():
    assert find_changed_functions([make_file_versions("go(1)\n", "def main():\n    go(1)\n")]) == (
        [],
        [],
    )


def test_only_new_subexpressions_are_mutated():
    effects = list_mutant_effects(
        "c = (\n  a > 1\n  and b\n)", "c = (\n  a > 1\n  and ok(a)\n  and b\n)"
    )
    assert effects == ["`ok(a)` is left out"]


def test_replacing_builtin_is_not_treated_as_rename():
    assert list_mutant_effects("return min(a, b)", "return max(a, b)")


@pytest.mark.parametrize(
    ("code", "equivalent"),
    [
        ("if a > b:\n    a = b", "a >= b"),
        ("c = a if a < b else b", "a <= b"),
        ("if len(a) > 0:\n    b.extend(a)", ">= 0"),
        ("self._cache[a] = b", "deleted"),
        ("a.close()", "deleted"),
        ("a = a or b()", "`a` is left out"),
        ("if not a:\n    return []", "never true"),
    ],
)
def test_likely_equivalent_mutants_are_not_generated(code, equivalent):
    assert find_functions_for_bodies("pass", code)
    assert not [effect for effect in list_mutant_effects("pass", code) if equivalent in effect]


def test_mutant_edits_are_unique_and_compile():
    body = (
        "\ufeffasync def {}(a, b):\n    é = 'é'; a += 1\n    if a >= 2 and (b or\n            a):\n"
        "        a += 1\n    elif (c := a):\n        raise KeyError(a)\n    try:\n"
        "        async with a:\n            await b.go(f'{{a + 1}}')\n    except KeyError:\n"
        "        for c in a: b.add(c * 2)\n    match a:\n        case 1:\n            return True\n"
    )
    text = (body.format("f") + body.format("g")[1:]).replace("\n", "\r\n")
    functions, _ = find_changed_functions([make_file_versions("", text)])
    mutants = [
        mutant for function in functions for mutant in generate_mutants(function, EVERY_LINE)
    ]
    mutants += [
        build_exit_mutant(function, statement)
        for function in functions
        for statement in function.changed_statements
    ]
    assert len(mutants) > 30
    for mutant in mutants:
        edit, content = mutant.to_edit(), apply_mutants([mutant])["shop.py"]
        assert text.count(edit.old) == 1
        assert text.replace(edit.old, edit.new).encode() == content
        assert ast.dump(ast.parse(content)) != ast.dump(ast.parse(text.encode()))


def test_docstring_change_is_significant_only_if_code_can_read_it():
    def is_docstring_significant(template):
        return not is_same_program(template.format("one"), template.format("two"))

    assert not is_docstring_significant('def f():\n    "{}"  # note\n    return 1')
    assert is_docstring_significant('def f():\n    ">>> {}"')
    assert is_docstring_significant('@command\ndef f():\n    "{}"')
    assert is_docstring_significant('"{}"\nprint(__doc__)')
