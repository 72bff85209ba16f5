import subprocess

import pytest

from reviewgraph.flow.expressions import ExpressionError
from reviewgraph.flow.shell import bind_variables, format_assignments

VALUE = 'it\'s  "a" $(echo b) `echo c` $HOME; * \\ {{ item }} {paths}\nnext'


@pytest.mark.parametrize(
    ("command", "expected_output"),
    [
        ("printf %s {{ item }}", "@"),
        ("printf %s '{{ item }}'", "@"),
        ('printf %s "{{ item }}"', "@"),
        ("printf %s \"it's {{ item }}\"'\"{{item}}'", "it's @\"@"),
        ("printf %s \"<$(printf %s '{{ item }}')>\"", "<@>"),
        ('printf %s "`printf %s {{ item }}`"', "@"),
        ("# don't {{ item }}\nprintf %s \\'{{ item }}", "'@"),
        ("cat <<'END'\ndon't\nEND\nprintf %s {{ item }}", "don't\n@"),
        ("printf %s $((1 << 2)) {{ item }}\nprintf %s {{ item }}", "4@@"),
        ("X={{ item }} sh -c 'printf %s \"$X\"'", "@"),
        ("sh -c 'printf %s \"$1\"' sh {{ item }}", "@"),
        ("printf '[%s]' {{ [item, 2] }} {{ [] }} '{{ [1] }}'", "[@][2][[1]]"),
        ("x=ab; printf '{%s}' ${#x} {{ '{{.Dir}}' }}", "{2}{{{.Dir}}}"),
    ],
)
def test_reference_value_is_literal_text_in_every_quoting_context(command, expected_output):
    script, variables = bind_variables(command, {"item": VALUE})
    process = subprocess.run(
        ["sh", "-c", format_assignments(variables) + script], capture_output=True, text=True
    )
    assert (process.stdout, process.stderr) == (expected_output.replace("@", VALUE), "")


@pytest.mark.parametrize(
    "command",
    [
        "sh -c 'echo {{ item }}'",
        'true && /bin/bash -euo pipefail -c "echo {{ item }}"',
        'ls | xargs sh -c "$(echo {{ item }})"',
        "python3 -c \"print('{{ item }}')\"",
        "eval echo {{ item }}",
        "echo $(( {{ item }} + 1 ))",
        "sh <<END\necho {{ item }}\nEND",
        "echo ${{ item }}",
        "echo {{ item",
    ],
)
def test_reference_is_rejected_where_its_value_would_run_as_code(command):
    with pytest.raises(ExpressionError):
        bind_variables(command, {"item": "x"})
