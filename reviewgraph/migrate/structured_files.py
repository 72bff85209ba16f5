"""Syntax checks for structured project files: JSON, TOML, YAML, INI, XML and requirements."""

import configparser
import json
import re
import tomllib
from collections.abc import Callable, Iterable
from xml.parsers import expat

import yaml
lazy import json5
lazy from packaging.requirements import Requirement

from reviewgraph.git.encoding import BOM, decode_text
from reviewgraph.paths import matches_patterns

type Parser = Callable[[str], object]

PARSE_ERRORS = (ValueError, RecursionError, yaml.YAMLError, configparser.Error, expat.ExpatError)
REQUIREMENTS_FILES = (
    *("*requirements*.txt", "*requirements*.in", "constraints*.txt"),
    *("**/requirements/*.txt", "**/requirements/*.in"),
)
# pip's additions to PEP 508: options, variables, URLs, local paths and archives.
PIP_SYNTAX = re.compile(r"--?[a-z]|.*\$\{\w+\}|[\w+]+:/|\.|/|[\w.-]+/|\S+\.(?:whl|zip|tar\.\w+)\b")


def find_syntax_error(path: str, old: bytes | None, new: bytes) -> str | None:
    """Return the parser's message if `new` is invalid, or None.

    A file that was invalid before, such as a template or a test fixture, is not checked.
    """
    old_text, new_text = (decode_text(data).removeprefix(BOM) for data in (old or b"", new))
    parsers = next(
        (parsers for patterns, parsers in PARSERS_BY_PATTERNS if matches_patterns(patterns, path)),
        (),
    )
    if parsers:
        # The strictest parser that accepts the old version must accept the new one.
        accepting = (
            parser for parser in parsers if old is None or not _find_parse_error(parser, old_text)
        )
        parser = next(accepting, None)
        if parser is None:
            return None
        if error := _find_parse_error(parser, new_text):
            return error
    requirements = set(_list_requirements(path, new_text))
    requirements -= set(_list_requirements(path, old_text))
    return next(filter(None, map(_find_requirement_error, sorted(requirements))), None)


def _find_parse_error(parser: Parser, text: str) -> str | None:
    """Return the error message of `parser` for `text`, or None if it parses."""
    try:
        parser(text)
    except PARSE_ERRORS as error:
        return str(error) or type(error).__name__
    return None


def _parse_json_with_comments(text: str) -> object:
    return json5.loads(text)


def _parse_json_lines(text: str) -> object:
    return [json.loads(line) for line in text.split("\n") if line.strip()]


def _parse_yaml(text: str) -> object:
    # Composing constructs no object, so application tags such as !Ref are accepted.
    return list(yaml.compose_all(text, yaml.SafeLoader))


def _parse_ini(text: str) -> configparser.ConfigParser:
    parser = configparser.ConfigParser(interpolation=None)
    parser.read_string(text)
    return parser


def _parse_lenient_ini(text: str) -> object:
    """Parse INI text that may have duplicate keys or top-level keys, as .editorconfig does."""
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    parser.read_string(f"[root]\n{text}")
    return parser


def _parse_xml(text: str) -> object:
    return expat.ParserCreate("utf-8").Parse(text.encode(errors="replace"), True)


PARSERS_BY_PATTERNS: tuple[tuple[tuple[str, ...], tuple[Parser, ...]], ...] = (
    (
        (
            *("*.jsonc", "*.json5", "[tj]sconfig*.json", "**/.vscode/*.json"),
            *("*devcontainer.json", ".eslintrc.json", "deno.json"),
        ),
        (_parse_json_with_comments,),
    ),
    (("*.json", "*.ipynb", "*.webmanifest"), (json.loads, _parse_json_with_comments)),
    (("*.jsonl", "*.ndjson"), (_parse_json_lines,)),
    (("*.toml", "Pipfile"), (tomllib.loads,)),
    (("*.yml", "*.yaml", "*.cff"), (_parse_yaml,)),
    (("*.ini", "*.cfg", ".flake8", ".coveragerc", "*pylintrc"), (_parse_ini, _parse_lenient_ini)),
    ((".editorconfig",), (_parse_lenient_ini,)),
    (
        (
            *("*.xml", "*.xsd", "*.xsl", "*.xslt", "*.svg", "*.plist", "*.xaml", "*.resx"),
            *("*.csproj", "*.fsproj", "*.vbproj", "*.vcxproj", "*.props", "*.targets", "*.nuspec"),
        ),
        (_parse_xml,),
    ),
    (("Pipfile.lock", "composer.lock", "flake.lock", "deno.lock"), (json.loads,)),
    (("poetry.lock", "uv.lock", "pdm.lock", "Cargo.lock"), (tomllib.loads,)),
    ((".babelrc", ".eslintrc", ".prettierrc", ".swcrc"), (_parse_json_with_comments, _parse_yaml)),
)


def _list_requirements(path: str, text: str) -> Iterable[str]:
    """Return the PEP 508 requirements in `text`, the syntactically valid content of `path`."""
    if matches_patterns(["pyproject.toml"], path):
        document = tomllib.loads(text)
        return [
            requirement
            for keys in (
                ("build-system", "requires"),
                ("project", "dependencies"),
                ("project", "optional-dependencies"),
                ("dependency-groups",),
            )
            for requirement in _list_strings(document, keys)
        ]
    if matches_patterns(["setup.cfg"], path) and not _find_parse_error(_parse_ini, text):
        text = _parse_ini(text).get("options", "install_requires", fallback="")
        if text.startswith("file:"):
            return []
    elif not matches_patterns(REQUIREMENTS_FILES, path):
        return []
    lines = re.sub(r"\\\r?\n", " ", text).splitlines()
    lines = [re.sub(r"(?:^|\s)#.*|\s--[a-z].*", "", line.strip()).strip() for line in lines]
    return [line for line in lines if line and not PIP_SYNTAX.match(line)]


def _list_strings(value: object, keys: tuple[str, ...] = ()) -> list[str]:
    """Return the strings in the list, or the table of lists, at `keys` in `value`."""
    if isinstance(value, dict):
        children = [value.get(keys[0])] if keys else value.values()
        return [text for child in children for text in _list_strings(child, keys[1:])]
    return [item for item in value if isinstance(item, str)] if isinstance(value, list) else []


def _find_requirement_error(requirement: str) -> str | None:
    # Hatch expands fields such as {root:uri} before the requirement is parsed.
    return _find_parse_error(Requirement, re.sub(r"\{\w+:[^}]*\}", "file:///", requirement))
