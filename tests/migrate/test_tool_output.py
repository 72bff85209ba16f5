import pytest

from reviewgraph.migrate.tool_output import find_agent_failure, find_codemod_failure
from reviewgraph.patches.user_commands import has_command_passed
from reviewgraph.workspace.testing.results import Execution

TRACEBACK = 'Traceback (most recent call last):\n  File "c.py", line 2, in <module>\nKeyError: 1\n'


def make_execution(exit_code, output, stop_reason=""):
    return Execution(exit_code, output, False, 0, 0, "commit", stop_reason=stop_reason)


@pytest.mark.parametrize(
    ("exit_code", "output", "has_changes"),
    [
        (0, "reformatted errors.py\n", True),
        (1, "Rewriting app/errors.py\n", True),
        (1, "", True),
        (0, "Replaced IOError with OSError, 0 errors\n", True),
        (0, "--- a.py\n+++ a.py\n@@ -1 +1 @@\n-except error:\n+except OSError:\n", True),
        (1, "F821 Undefined name `error`\nFound 1 error.\n", False),
        (1, "pyupgrade....Failed\n- files were modified by this hook\n", True),
        (1, "  1:5  error  'a' is unused  no-unused-vars\n\n✖ 1 problem (1 error)\n", True),
    ],
)
def test_complete_codemod_run_succeeds(exit_code, output, has_changes):
    assert find_codemod_failure("tool", make_execution(exit_code, output), has_changes) is None


@pytest.mark.parametrize(
    ("exit_code", "output"),
    [
        (0, TRACEBACK),
        (1, '  File "c.py", line 1\n    def (\nSyntaxError: invalid syntax\n'),
        (1, "TypeError: x\n    at Object.<anonymous> (/c.js:1:7)\n"),
        (0, "thread 'main' (7) panicked at src/main.rs:2:5:\n"),
        (0, "panic: runtime error\n\ngoroutine 1 [running]:\n"),
        (0, "Segmentation fault\n"),
        (0, "error: cannot format a.py: Cannot parse\n"),
        (0, "warning: Failed to lint a.py: stream did not contain valid UTF-8\n"),
        (0, "[\x1b[31merror\x1b[39m] a.js: SyntaxError\n"),
        (0, "sed: -e expression #1, char 5: unterminated `s' command\n"),
        (1, "could not convert line 3\n"),
        (0, "tools/run.sh: 4: rewriter: not found\n"),
        (0, "run.sh: line 4: rewriter: command not found\nFound 1 error.\n"),
        (0, "Error reading b.ts: bad token\n"),
        (0, "Processing b.ts failed\n"),
        (0, "b.ts: TypeError: x is undefined\n"),
        (0, "Error: a.py was skipped\n"),
        (2, ""),
        (137, ""),
    ],
)
def test_codemod_error_is_detected_despite_changes(exit_code, output):
    assert find_codemod_failure("tool", make_execution(exit_code, output), True)


def test_exit_code_one_without_changes_fails_unless_a_search_had_no_match():
    execution = make_execution(1, "")
    assert find_codemod_failure("tool {paths}", execution, False) == "exited with 1"
    assert find_codemod_failure("grep -q a {paths} && tool {paths}", execution, False) is None


def test_codemod_failure_names_the_timeout():
    execution = make_execution(137, "", stop_reason="it took over 5 seconds")
    assert find_codemod_failure("tool", execution, True) == "was stopped: it took over 5 seconds"


def test_agent_fails_only_if_its_output_ends_with_a_traceback():
    assert find_agent_failure(make_execution(0, f"{TRACEBACK}I fixed it.\n")) is None
    assert find_agent_failure(make_execution(0, TRACEBACK)) == "crashed"
    assert find_agent_failure(make_execution(1, "Rate limit reached\n")) == "exited with 1"


def test_negated_check_fails_if_it_crashes():
    assert has_command_passed("! python find.py", make_execution(0, ""))
    assert not has_command_passed("! python find.py", make_execution(0, TRACEBACK))
