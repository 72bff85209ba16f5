import subprocess

import pytest

from reviewgraph.errors import UsageError
from reviewgraph.sandbox.user_tools import expand_paths, expand_paths_in_batches


@pytest.mark.parametrize("command", ["printf '%s|' {paths}", "printf '%s|' \"{paths}\""])
def test_each_path_expands_to_one_shell_word(command):
    paths = ["a b", "it's", "$(echo no)", "`echo no`", "line\nbreak", "{paths}"]
    output = subprocess.check_output(
        ["sh", "-c", expand_paths(command, [*paths, "-rf"])], text=True
    )
    assert output.split("|")[:-1] == [*paths, "./-rf"]


def test_unsafe_path_is_rejected_inside_quotes():
    assert expand_paths('test -z "$(cat {paths})"', ["a.py"]) == 'test -z "$(cat a.py)"'
    with pytest.raises(UsageError, match="inside quotes"):
        expand_paths('echo "files: {paths}"', ["$(echo no)"])


def test_batches_contain_every_path_once():
    commands = expand_paths_in_batches("lint {paths}", ["@a", "b c", "d"], batch_size=8)
    assert list(commands) == ["lint ./@a 'b c'", "lint d"]
    assert list(expand_paths_in_batches("lint .", ["a", "b"], batch_size=1)) == ["lint ."]
