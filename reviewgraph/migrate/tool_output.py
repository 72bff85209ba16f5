"""Classify the output of a codemod or an agent, since the exit code alone is ambiguous."""

import re
from collections.abc import Iterable

from reviewgraph.patches.command_output import find_crash, get_uncolored_output
from reviewgraph.workspace.testing.results import Execution

FINAL_CRASH = re.compile(
    r"""(?mx)^(?:
      Traceback\ \(most\ recent\ call\ last\):\n(?:\ .*\n)++\S.* | Node\.js\ v[\d.]+
    | note:\ run\ with\ `RUST_BACKTRACE.* | goroutine\ \d+\ \[running\]:\n(?:\S.*\n\t.*\n?)++
    | Segmentation\ fault.* | Killed
    )\Z"""
)
# The summaries of linters and of pre-commit, which exit with 1 after a complete run.
LINTER_SUMMARY = re.compile(
    r"(?m)^Found \d+ errors?\b|\d+ problems? \(|\d+ offenses? detected|^- files were modified"
)
# Text that does not indicate the outcome: a diff, npm's echo of a script, a count of zero.
NEUTRAL_TEXT = re.compile(
    r"""(?imx) ^---\ .*\n\+\+\+\ .*(?:\n[-+@\ \\].*|\n$)* | ^>\ .*
    | \b(?:0|no|without)\ (?:errors?|failures?|failed|warnings?)\b.*?(?=,|$)
    | \b(?:errors?|failures|failed)(?:[:=]|\ to\ \w+)\ ?0\b(?!:)
    | ^\d+\ skipped$ | \bskipped:?\ 0\b | \b0\ skipped
    | \bskipp\w+(?=.*\b(?:no|nothing|already)\ )"""
)
NOTICE = re.compile(
    r"(?im)^(?:npm (?:warn|notice)|.*(?:deprecat|ExperimentalWarning)|\(Use `node ).*(?:\n .*)*"
)
PATH_OR_NUMBER = re.compile(r"(?<![\w.@/-])[\w.@/-]*(?:/|\w\.\w)[\w.@/-]*|\b\d+(?:m?s)?\b")
ERROR_TEXT = re.compile(
    r"""(?ix) (?<![\w-])(?:
      errors?|exception|\w+(?:error|exception)(?=:)|fatal|fail(?:ed|ure|s|ing)?|abort\w*
    | cannot|can't|could\ not|couldn't|unable|unsupported|unexpected|unhandled|not\ supported
    | command\ not\ found|no\ such\ file|denied|giving\ up|by\ hand|manually|ENOENT
    )(?![\w-])"""
)
CHANGE_VERB = (
    r"(?:re)?(?:wr[io]t|fix|format|order|sort|chang|updat|modif|replac|migrat|convert|renam|remov"
    r"|upgrad|patch|edit|transform|refactor)\w*"
)
STATUS_WORD = (
    rf"(?:{CHANGE_VERB}|(?:process|check|scan|finish|complet|success|codemod|execut|calculat"
    r"|spawn|send|start|run|read|load|visit|pars|appl|match|result)\w*"
    r"|done|ok|passed|unchanged|unmodified|clean|elapsed|seconds|files?|date)"
)
# A clause of a progress or status line, without its paths and numbers.
STATUS_CLAUSE = re.compile(
    rf"""(?ix)(?!.*\b(?:not|must|needs?\ (?!no)|skipp\w+|invalid|unknown|missing)\b)(?:
      (?:{STATUS_WORD}|nothing|already)\b.* | .*\b{STATUS_WORD} | info
    | no\ (?:\w+\ )?(?:{STATUS_WORD}|occurrences?)\b.*
    )"""
)
CHANGE_REPORT = re.compile(rf"(?i){CHANGE_VERB}")
SEARCH_COMMAND = re.compile(r"\b(?:e?grep|rg|ast-grep|sg|test)\b|\[ ")
NO_INPUT = "sed: no input files"
XARGS_FAILURE = 123


def find_codemod_failure(command: str, execution: Execution, has_changes: bool) -> str | None:
    """Return why the exit code or the output of the codemod `command` is a failure, or None.

    Exit code 1 can mean "files changed", "diagnostics remain" or "no match". None therefore
    does not imply success: `verify_codemod` in completion.py performs the remaining checks.
    """
    if crash := find_crash(execution):
        return crash
    output, code = get_uncolored_output(execution), execution.exit_code
    failure = f"exited with {code}" if code else "reported an error"
    if code not in (0, 1) and not (code == XARGS_FAILURE and "xargs" in command):
        return failure
    if LINTER_SUMMARY.search(output):
        return None
    if ERROR_TEXT.search(PATH_OR_NUMBER.sub("", NEUTRAL_TEXT.sub("", output))):
        return failure
    has_no_match = SEARCH_COMMAND.search(command) and output in ("", NO_INPUT)
    return None if code == 0 or has_changes or has_no_match else failure


def has_only_status_output(execution: Execution, paths: Iterable[str]) -> bool:
    """Return whether the output is empty, a linter's report, or progress lines about `paths`."""
    output = get_uncolored_output(execution)
    if LINTER_SUMMARY.search(output) or output == NO_INPUT:
        return True
    return all(map(STATUS_CLAUSE.fullmatch, _split_clauses(output, paths)))


def has_completion_output(execution: Execution, paths: Iterable[str]) -> bool:
    """Return whether the output is a linter's report, or only lines such as "Rewriting a.py"."""
    output = get_uncolored_output(execution)
    if LINTER_SUMMARY.search(output):
        return True
    clauses = _split_clauses(output, paths)
    return bool(clauses) and all(map(CHANGE_REPORT.fullmatch, clauses))


def _split_clauses(output: str, paths: Iterable[str]) -> list[str]:
    """Return the words of each clause of `output`, without `paths`, other paths and numbers."""
    text = NOTICE.sub("", NEUTRAL_TEXT.sub("", output))
    for path in paths:
        text = re.sub(rf"(?<!\w){re.escape(path)}(?!\w)", "", text)
    clauses = re.split(r"[\n:;,(]|\.\.\.| - ", PATH_OR_NUMBER.sub("", text))
    return [words for clause in clauses if (words := " ".join(re.findall(r"[^\W_]+", clause)))]


def find_agent_failure(execution: Execution) -> str | None:
    """Return the reason that the agent's `execution` failed, or None.

    Only a traceback at the end of the output indicates a crash. Earlier ones may be test output.
    """
    if execution.stop_reason:
        return f"was stopped: {execution.stop_reason}"
    if not execution.ok:
        return f"exited with {execution.exit_code}"
    return "crashed" if FINAL_CRASH.search(get_uncolored_output(execution)) else None
