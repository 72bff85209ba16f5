"""Substitute the references in a command with shell variables, so values are not parsed as code."""

import re
import shlex
from dataclasses import dataclass
from typing import NamedTuple

from reviewgraph.flow.expressions import ExpressionError, Scope, evaluate_expression, format_value

_MARKER = "\0"
"""Replaces every reference while the command is tokenized."""
_REFERENCE = re.compile(r"""\{\{((?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[^"'])*?)\}\}""", re.DOTALL)
_TOKEN = re.compile(r"\\[^\0]|\$\(\(|\$\(|<<<|<<-?[ \t]*\\?['\"]?([\w.-]+)['\"]?|.", re.DOTALL)
_CODE_ARGUMENT_PREFIX = re.compile(
    r"^\s*(?:(?:if|then|else|do|while|!|\{)\s+)*(?:eval|trap)\s"
    r"|(?:^|[\s/])(?:(?:ba|da|k|z)?sh|python[\d.]*)(?:\s+(?:-\S+|pipefail))*\s+-[a-zA-Z]*c\s+(?:--\s+)?$"
    r"|(?:^|[\s/])(?:node|perl|ruby)(?:\s+-\S+)*\s+-(?:[a-z]*e|-eval)\s+$"
)
"""Matches the start of a command whose next argument is executed as code."""
_EXPANSION_BY_QUOTE = frozendict({"": '"${%s}"', '"': "${%s}", "'": "'\"${%s}\"'"})


class CommandPlaceholder(NamedTuple):
    """A `{{ ... }}` reference in a command."""

    expression: str
    quote: str
    """The quote character that encloses the reference, or an empty string."""


@dataclass
class _SyntaxFrame:
    """The script, or an unclosed construct in it: quotes, a subshell or a substitution."""

    closer: str
    command_start: int = 0
    word_start: int = 0
    is_arithmetic: bool = False


def bind_variables(command: str, scope: Scope) -> tuple[str, dict[str, str]]:
    """Return `command` with variables in place of its references, and the variables' values.

    An unquoted list expands to one shell word per item.
    """
    variables: dict[str, str] = {}
    expansions = []
    for expression, quote in parse_placeholders(command):
        value = evaluate_expression(expression, scope)
        names = []
        for item in value if isinstance(value, list) and not quote else [value]:
            names.append(name := f"reviewgraph_{len(variables)}")
            variables[name] = format_value(item)
            if "\0" in variables[name]:
                raise ExpressionError(f"`{expression}` contains a NUL, which no command accepts")
        expansions.append(" ".join(_EXPANSION_BY_QUOTE[quote] % name for name in names))
    return _REFERENCE.sub(lambda _: expansions.pop(0), command), variables


def format_assignments(variables: dict[str, str]) -> str:
    """Return the shell code that defines `variables`."""
    return "".join(f"{name}={shlex.quote(value)}; " for name, value in variables.items())


def parse_placeholders(command: str) -> tuple[CommandPlaceholder, ...]:
    """Return the references in `command`.

    Raise `ExpressionError` for a reference whose value would be executed despite quoting.
    """
    script = _REFERENCE.sub(_MARKER, command)
    if _MARKER in command or "{{" in script:
        raise ExpressionError("a `{{` is not closed. For literal braces, write {{ '{{' }}")
    if re.search(r"(?<!\\)[$\\]\0", script):
        raise ExpressionError("write `{{ ... }}` with no `$` or `\\` before it")
    expressions = (text.strip() for text in _REFERENCE.findall(command))
    return tuple(map(CommandPlaceholder, expressions, _find_marker_quotes(script), strict=False))


def _find_marker_quotes(script: str) -> list[str]:
    """Return the enclosing quote character of every marker in `script`, or "" if it has none."""
    frames, quotes, heredoc_delimiters, offset = [_SyntaxFrame("")], [], [], 0
    while match := _TOKEN.match(script, offset):
        token, frame, offset = match[0], frames[-1], match.end()
        if frame.closer == "'" or (frame.closer == '"' and token.startswith("<<")):
            token, offset = token[0], match.start() + 1
        if token == _MARKER:
            quotes.append(_get_enclosing_quote(script, frames))
        elif token == frame.closer:
            frames.pop()
        elif frame.closer == "'":
            continue
        elif token == "$((":
            frames.append(_SyntaxFrame(")", offset, offset, is_arithmetic=True))
            frames.append(_SyntaxFrame(")", offset, offset))
        elif token in ("$(", "`"):
            frames.append(_SyntaxFrame(token.replace("$(", ")"), offset, offset))
        elif frame.closer == '"':
            continue
        elif token in ("'", '"', "("):
            frames.append(_SyntaxFrame(token.replace("(", ")"), offset, offset))
        elif match[1] and not _is_in_arithmetic(frames):
            heredoc_delimiters.append(match[1])
        elif token == "#" and frame.word_start == match.start():
            comment = script[offset:].partition("\n")[0]
            quotes += [""] * comment.count(_MARKER)
            offset += len(comment)
        elif token in (";", "&", "|", "\n"):
            while token == "\n" and heredoc_delimiters:
                offset = _skip_heredoc(script, offset, heredoc_delimiters.pop(0))
            frame.command_start = frame.word_start = offset
        elif token in (" ", "\t", "\\\n"):
            frame.word_start = offset
    return quotes


def _get_enclosing_quote(script: str, frames: list[_SyntaxFrame]) -> str:
    """Return the quote character of the innermost of `frames`, or an empty string.

    Raise `ExpressionError` if a value at this position of `script` would be executed as code.
    """
    prefixes = (
        script[frame.command_start : frame.word_start].replace("\\\n", " ") for frame in frames
    )
    if _is_in_arithmetic(frames) or any(map(_CODE_ARGUMENT_PREFIX.search, prefixes)):
        raise ExpressionError(
            "the value of this reference would run as code. "
            "Pass it as an argument or a variable: NAME={{ ... }} sh -c 'echo \"$NAME\"'"
        )
    return frames[-1].closer if frames[-1].closer in ("'", '"') else ""


def _is_in_arithmetic(frames: list[_SyntaxFrame]) -> bool:
    return any(frame.is_arithmetic for frame in frames)


def _skip_heredoc(script: str, offset: int, delimiter: str) -> int:
    """Return the end offset of the here-document that starts at `offset`."""
    match = re.compile(rf"^\t*{re.escape(delimiter)}$", re.MULTILINE).search(script, offset)
    end = match.end() if match else len(script)
    if _MARKER in script[offset:end]:
        raise ExpressionError(
            "a here-document cannot contain a reference. Pipe it in: printf %s {{ ... }} | ..."
        )
    return end
