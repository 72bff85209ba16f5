"""Sanitize the output of a user's command, and detect crashes that exit with code 0."""

import re

from reviewgraph.agent.history import normalize_output
from reviewgraph.text.masking import mask_secrets, replace_invalid_utf8, truncate_middle
from reviewgraph.workspace.testing.results import Execution

MAX_OUTPUT_CHARACTERS = 3000
ANSI_ESCAPE = re.compile(r"\x1b\[[\d;]*m")
# A pipeline, a loop or a wrapper script can exit with 0 after any of these.
CRASH = re.compile(
    r"""(?mx)^(?:
      Traceback\ \(most\ recent\ call\ last\):$ | \ \ \+\ Exception\ Group\ Traceback
    | \ \ File\ ".*",\ line\ \d+ | Fatal\ Python\ error: | ╭─+\ Traceback
    | \ +at\ .*:\d+:\d+\)?(?:\ \{)?$ | Node\.js\ v\d+\.\d+\.\d+$ | FATAL\ ERROR:
    | thread\ '.*'\ .*panicked\ at | panic:\  | fatal\ error:\  | goroutine\ \d+\ \[
    | Exception\ in\ thread\  | Unhandled\ exception\. | (?:PHP\ )?Fatal\ error:
    | \S+:\d+:in\ [`'].*\(\w[\w:]*\)$
    | (?:\S*sh:\ .*)?(?:Segmentation\ fault|Bus\ error|Killed|Aborted|Terminated)
      (?:\ +\(core\ dumped\).*)?$
    | xargs:\ .*(?:signal|aborting)
    )"""
)
# Messages of codemod tools for an unprocessed file. Several tools still exit with 0.
TOOL_ERROR = re.compile(
    r"""(?mx)^(?:
      (?:error|ERROR):\ +(?:[Cc]annot|[Ff]ailed|Unable|Unrecoverable)\  | \[error\]\ | \ ERR\ \S
    | (?:warning:\ )?Failed\ to\ (?:codemod|lint)\b
    | .*Can't\ (?:parse|open)\  | .*UserWarning:\ Unable\ to\ parse
    | (?:sed|[gm]?awk|mv|cp|iconv):\ (?!no\ input\ files|warning)
    | (?:\S+:\d+:\d+:\ )?(?:error\[)?(?:invalid-syntax|E902|io-error)\b
    | \ +\d+:\d+\ +error\ +Parsing\ error | \S+\ is\ non-utf-8
    | Error\ (?:while\ )?\w+ing\b
    )"""
)
# A shell prefixes its errors with its own name, or with a script's name and line number.
SHELL_ERROR = re.compile(
    r"""(?mx)^(?:(?:\S*/)?(?:(?:ba|da|z)?sh|env|xargs):|\S.*?:\ (?:line\ )?\d+:)
    \ .*(?:not\ found$|No\ such\ file|Permission\ denied|cannot\ (?:open|create|execute))"""
)


def sanitize_output(text: str) -> str:
    """Return `text` masked and truncated for a prompt.

    Durations and temporary paths are removed, so that equal failures have equal text.
    """
    return truncate_middle(
        normalize_output(mask_secrets(replace_invalid_utf8(text))).strip(), MAX_OUTPUT_CHARACTERS
    )


def format_output(execution: Execution) -> str:
    """Return the sanitized output of `execution`, with a marker if it timed out."""
    output = get_uncolored_output(execution)
    return sanitize_output(f"{output}\n[timed out]" if execution.timed_out else output)


def get_uncolored_output(execution: Execution) -> str:
    """Return the output of `execution` without color codes and trailing whitespace."""
    return ANSI_ESCAPE.sub("", execution.output).rstrip()


def find_crash(execution: Execution) -> str | None:
    """Return the reason that `execution` did not complete, regardless of its exit code, or None."""
    if execution.stop_reason:
        return f"was stopped: {execution.stop_reason}"
    output = get_uncolored_output(execution)
    if CRASH.search(output):
        return "crashed"
    has_error = TOOL_ERROR.search(output) or SHELL_ERROR.search(output)
    return "reported an error" if has_error else None
