"""Parse user-written files (YAML, TOML, Markdown with front matter) into validated records."""

import difflib
import re
import tomllib
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, get_args, get_origin

import yaml
from pydantic import ConfigDict, ValidationError

from reviewgraph.errors import UsageError
from reviewgraph.records import Record

MAX_BYTES = 256_000
MAX_DEPTH = 40
MAX_NUMBER = 1e100
INVALID_CHARACTER = re.compile("[\0\ud800-\udfff]")
FRONT_MATTER = re.compile(r"(\s*---[ \t]*\n(?:.*?\n)??)---[ \t]*(?:\n|\Z)(.*)", re.DOTALL)

type Location = Sequence[str | int]
"""The keys and indexes that lead to a value in a parsed file."""


class UserRecord(Record):
    """A record parsed from a user-written file, in which an unknown key is an error."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


def read_text(path: Path) -> str:
    """Return the file's text. Raise UsageError if it is unreadable, too large or not UTF-8."""
    return decode_user_text(read_bytes(path), str(path))


def read_bytes(path: Path) -> bytes:
    """Return up to `MAX_BYTES` + 1 bytes, so that `decode_user_text` can reject a larger file."""
    try:
        with path.open("rb") as stream:
            return stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None


def decode_user_text(content: bytes, source: str) -> str:
    """Return `content` as text with LF line endings. Errors name `source`."""
    if len(content) > MAX_BYTES:
        raise UsageError(f"{source} is over the limit of {MAX_BYTES:,} bytes.")
    try:
        return content.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError:
        raise UsageError(f"{source} is not UTF-8 text. Save it as UTF-8.") from None


def parse_toml(text: str, source: str) -> dict[str, Any]:
    try:
        values = tomllib.loads(text)
    except ValueError as error:  # Also for an integer with too many digits.
        raise UsageError(
            f"{source} is not valid TOML: {error}{_describe_no_break_space(text)}"
        ) from None
    except RecursionError:
        raise UsageError(f"{source} is nested too deeply.") from None
    _check_serializable(values, source)
    return values


def read_yaml[R: UserRecord](
    record_type: type[R], text: str, source: str, /, **defaults: object
) -> R:
    """Parse the YAML `text` as a `record_type`. Errors name `source` and the line."""
    try:
        values = yaml.load(text, _StrictLoader) or {}
    except (yaml.YAMLError, ValueError, OverflowError) as error:  # As for `\U99999999`.
        mark = getattr(error, "problem_mark", None)
        position = f"{source}:{mark.line + 1}" if mark else source
        problem = getattr(error, "problem", error)
        raise UsageError(
            f"{position}: not valid YAML: {problem}{_describe_no_break_space(text)}"
        ) from None
    except RecursionError:
        raise UsageError(f"{source} is nested too deeply.") from None
    if not isinstance(values, dict):
        raise UsageError(f"{source} must contain `key: value` lines.")
    _check_serializable(values, source)
    return validate_record(
        record_type,
        defaults | values,
        lambda location: f"{source}:{find_yaml_line(text, location)}",
    )


def read_markdown[R: UserRecord](
    record_type: type[R], text: str, source: str, /, **defaults: object
) -> R:
    """Parse the front matter of `text` as a `record_type`, with the remaining text as `body`."""
    match = FRONT_MATTER.match(text)
    if not match and text.lstrip().startswith("---"):
        raise UsageError(f"{source}: the front matter has no closing `---` line.")
    front_matter, body = match.groups() if match else ("", text)
    return read_yaml(record_type, front_matter, source, **defaults, body=body.strip())


def validate_record[R: UserRecord](
    record_type: type[R], values: dict[str, Any], format_location: Callable[[Location], str]
) -> R:
    """Return `values` as a `record_type`, or raise UsageError with the first five errors.

    `format_location` returns the prefix of an error's line, such as `flow.yml:3`.
    """
    try:
        return record_type.model_validate(values)
    except ValidationError as error:
        lines = []
        for detail in error.errors()[:5]:
            location, message = detail["loc"], detail["msg"].removeprefix("Value error, ")
            if detail["type"] == "extra_forbidden":
                keys = _list_valid_keys(record_type, location[:-1])
                matches = difflib.get_close_matches(str(location[-1]).lower(), keys, n=1)
                message = f"unknown key. Did you mean `{matches[0]}`?" if matches else "unknown key"
            lines.append(
                ": ".join(
                    filter(None, [format_location(location), ".".join(map(str, location)), message])
                )
            )
        raise UsageError("\n".join(lines)) from None


def _check_serializable(value: object, source: str, location: tuple[str, ...] = ()) -> None:
    """Reject parsed data that cannot be stored as JSON or passed to a command."""
    if len(location) > MAX_DEPTH:
        raise UsageError(f"{source} is nested too deeply: the limit is {MAX_DEPTH} levels.")
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            _check_serializable(key, source, location)
            _check_serializable(item, source, (*location, str(key)))
    elif isinstance(value, str) and (match := INVALID_CHARACTER.search(value)):
        raise UsageError(f"{source}: {'.'.join(location)}: {match[0]!a} is not allowed in text.")
    elif isinstance(value, int | float) and not abs(value) < MAX_NUMBER:
        raise UsageError(f"{source}: {'.'.join(location)}: the number must be under {MAX_NUMBER}.")


def _describe_no_break_space(text: str) -> str:
    """Return an error suffix if `text` has a no-break space, as text from a web page often does."""
    before, space, _ = text.partition("\xa0")
    line = before.count("\n") + 1
    return f". Line {line} has a no-break space" if space else ""


def _list_valid_keys(record_type: object, location: Location) -> list[str]:
    """Return the valid keys at `location` inside a value of the type `record_type`."""
    if get_origin(record_type) or not (
        isinstance(record_type, type) and issubclass(record_type, Record)
    ):
        inner_location = (
            location[1:] if get_origin(record_type) in (dict, list, tuple) else location
        )
        return [
            key
            for inner in get_args(record_type)
            for key in _list_valid_keys(inner, inner_location)
        ]
    fields = {field.alias or name: field for name, field in record_type.model_fields.items()}
    if not location:
        return list(fields)
    field = fields.get(str(location[0]))  # If it is not a field, it names a union member.
    return _list_valid_keys(field.annotation if field else record_type, location[1:])


def find_yaml_line(text: str, location: Location) -> int:
    """Return the line number of the deepest part of `location` that exists in the YAML `text`."""
    node, line = yaml.compose(text, yaml.SafeLoader), 0
    for part in location:
        if isinstance(node, yaml.MappingNode):
            for key, value in node.value:
                if key.value == part:
                    node, line = value, key.start_mark.line
        elif isinstance(node, yaml.SequenceNode) and part in range(len(node.value)):
            node = node.value[int(part)]
            line = node.start_mark.line
    return line + 1


class _StrictLoader(yaml.SafeLoader):
    """Rejects duplicate keys, which override silently, and aliases, which expand exponentially."""

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        tag = node.tag.removeprefix("tag:yaml.org,2002:")
        if tag in ("timestamp", "value") and isinstance(node, yaml.ScalarNode):
            return node.value  # No field takes a date, so `2024-01-15` is text.
        problem = f"this value is not a valid {tag}. Put quotes around it"
        if tag in ("binary", "set", "omap", "pairs"):
            problem = f"`!!{tag}` is not supported"
        else:
            with suppress(ValueError, LookupError, TypeError):
                return super().construct_object(node, deep=True)
        raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)

    def fetch_alias(self) -> None:
        problem = "quote a value that starts with `*`; aliases are not supported"
        raise yaml.MarkedYAMLError(problem=problem, problem_mark=self.get_mark())

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen_keys = set()
        for key, _ in node.value:
            if isinstance(key, yaml.MappingNode):
                raise yaml.MarkedYAMLError(
                    problem="quote a value that starts with `{{`", problem_mark=key.start_mark
                )
            if (name := str(key.value)) in seen_keys:
                raise yaml.MarkedYAMLError(
                    problem=f"`{name}` is set twice", problem_mark=key.start_mark
                )
            seen_keys.add(name)
        return super().construct_mapping(node, deep)
