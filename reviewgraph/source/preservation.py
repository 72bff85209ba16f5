"""Revert a command's incidental changes to encodings, BOMs and line endings."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from reviewgraph.git.commits import EditError
from reviewgraph.git.encoding import (
    UTF8,
    decode_text,
    encode_text,
    get_bom_encoding,
    get_encoding,
    has_unknown_encoding,
    is_utf16_or_utf32,
    restore_bom,
    restore_line_endings,
)
from reviewgraph.git.renames import Changes, count_code_lines, find_inseparable_paths, read_changes
from reviewgraph.git.repository import Repository
from reviewgraph.records import Commit
from reviewgraph.text.formatting import format_list

LF, CRLF = "\n", "\r\n"
# A request is an imperative clause whose object is files or their format. Other text only
# mentions a format, as "Convert open() calls for CRLF files" does.
CLAUSE_START = r"(?:^|[.;:,&|(]|\#|\b(?:and|but|then)\b)[\s*-]*(?:(?:also|please)\ )?"
COMMAND_START = r"(?:^|[;&|(]|\b(?:xargs(?:\ -\S+)*|exec|do|then|run))\ *(?:\S*/)?"
CONVERT = r"(?:convert|change|switch|normali[sz]e|standardi[sz]e|unify|migrate|set|fix|save)"
REMOVE = r"(?:remove|strip|drop|delete)\ (?:(?:all|any|the|trailing)\ )*"
FILES = r"(?:(?:[\w-]+\ )?(?:files?|scripts?|sources?)|repo(?:sitory)?|everything|\S*[*/.]\S+)'?"
MODIFIER = r"(?:all|the|every|their|its|them|mixed|remaining|in|of|from)"
CLAUSE_END = (
    rf"(?=\ *(?:$|[.;,()])|\ (?:with|using|and|everywhere|instead)\b"
    rf"|\ (?:in|of|for|from|to|across)\ (?:{MODIFIER}\ )*{FILES})"
)
ENDINGS = r"(?:line[\ -]?(?:endings?|breaks|terminators)|endings|newlines|eols?)"
STYLES = frozendict(
    {LF: r"(?:lf|unix)(?:[\ -]style)?", CRLF: r"(?:cr[/-]?lfs?|windows|dos)(?:[\ -]style)?"}
)
STYLE = f"(?:{STYLES[LF]}|{STYLES[CRLF]})"
CHARSET = r"(?:utf-?(?:8|16|32)[\w-]*|latin-?1|iso-8859-\d+|(?:cp|windows-)\d+|shift[_-]jis)"
BYTE_ORDER_MARK = r"(?:boms?|byte[\ -]order[\ -]marks?)"


def _compile_pattern(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.IGNORECASE | re.MULTILINE | re.VERBOSE)


LINE_ENDING_REQUESTS = frozendict(
    {
        target: _compile_pattern(
            rf"""{CLAUSE_START}(?:
          {CONVERT}\ (?:(?:{MODIFIER}|{FILES}|{STYLE}|{ENDINGS})\ ){{0,8}}(?:to|into|as|with)
        | replace\ (?:{MODIFIER}\ )*{STYLE}(?:\ {ENDINGS})?\ with
        | (?:use|enforce)(?=\ {STYLE}\ {ENDINGS})
        )\ {style}(?:\ {ENDINGS})?{CLAUSE_END}(?<!windows)(?<!unix)(?<!dos)
        | {CLAUSE_START}{CONVERT}\ (?:{MODIFIER}\ )*{ENDINGS}\ to\ {style}{CLAUSE_END}"""
        )
        for target, style in STYLES.items()
    }
)
# A request to preserve line endings takes precedence over these.
LINE_ENDING_COMMANDS = frozendict(
    {
        LF: _compile_pattern(
            rf"""{COMMAND_START}(?:dos2unix|mac2unix|fromdos)\b | \bs(\W)\\r\$?\1\1
        | \btr\ -d\ \W*r\b
        | \bs(\W)\\r\\n\2\\n\2 | --(?:end-of-line|line-ending|fix)[=\ ]lf\b
        | {CLAUSE_START}{REMOVE}(?:carriage\ returns|{STYLES[CRLF]}\ {ENDINGS}){CLAUSE_END}"""
        ),
        CRLF: _compile_pattern(
            rf"""{COMMAND_START}unix2dos\b | \bs(\W)\$\1\\r\1 | \bs(\W)(?:\\r\?)?\\n\2\\r\\n\2
        | --(?:end-of-line|line-ending|fix)[=\ ]crlf\b"""
        ),
    }
)
UNDIRECTED_REQUEST = _compile_pattern(
    rf"{CLAUSE_START}(?:{CONVERT}|including)\ (?:(?:{MODIFIER}|{FILES})\ ){{0,4}}"
    rf"(?:line[\ -]?endings|eols){CLAUSE_END}"
)
ENCODING_REQUEST = _compile_pattern(
    rf"""{CLAUSE_START}(?:
      (?:re-?encode|transcode)\b
    | {CONVERT}\ (?:(?:{MODIFIER}|{FILES}|{CHARSET}|encodings?)\ ){{0,8}}(?:to|into|as)\ {CHARSET}
    | {CONVERT}\ (?:(?:{MODIFIER}|{FILES})\ ){{0,4}}encodings?{CLAUSE_END}
    | (?:{REMOVE}|add\ (?:an?\ |the\ )?)(?:{CHARSET}\ )?{BYTE_ORDER_MARK}{CLAUSE_END}
    )"""
)
ENCODING_COMMAND = _compile_pattern(rf"{COMMAND_START}(?:iconv|recode|dos2unix)\b")
# The rest of a sentence that prohibits something, or that describes the behavior of a program.
NON_REQUEST = _compile_pattern(
    r"\b(?:do\ not|don't|never|must\ not|make|should|when|so\ that)\b(?:(?!\.\s|\bbut\b)[^;\n])*"
)
RETENTION = _compile_pattern(
    r"\b(?:keep|kept|preserv|retain|stay|remain\b|leave|unchanged|untouched|not\b|never|without)|n't"
)
LINE_ENDING_MENTION = _compile_pattern(rf"\b(?:{ENDINGS}|crlf|lf)\b")
ENCODING_MENTION = _compile_pattern(rf"\b(?:{BYTE_ORDER_MARK}|encodings?|{CHARSET})\b")
# Evidence in a script, which counts only if the command changed only encodings or line endings.
LINE_ENDING_REPLACEMENTS = frozendict(
    {
        LF: re.compile(r"""\\r\??(?:\\n|\$)?(?:['"]|/g?), *r?b?(['"])(?:\\n)?\1"""),
        CRLF: re.compile(r"""\\n(?:['"]|/g?), *r?b?(['"])\\r\\n\1"""),
    }
)
BOM_LITERAL = re.compile(r"(?i)\\xef|\\357|\\ufeff|BOM_UTF")
NON_ASCII_RUN = re.compile(rb"[\x80-\xff]+")


class Conversions(NamedTuple):
    """The line-ending and encoding conversions that a command is allowed to perform."""

    line_endings: frozenset[str] = frozenset()
    """The line endings to which a file may be converted."""
    encoding: bool = False


def find_conversions(request: str, source: str = "") -> Conversions:
    """Return the conversions that `request`, a task and its commands, explicitly specifies.

    A conversion that the code in `source` performs is included, unless `request` prohibits it.
    """
    retentions = "\n".join(filter(RETENTION.search, re.split(r"\.\s|[;\n]", request)))
    request = NON_REQUEST.sub("", request)
    commands = f"{request}\n{source}"
    targets = _find_target_endings(LINE_ENDING_REQUESTS, request)
    if not targets and not LINE_ENDING_MENTION.search(retentions):
        targets = _find_target_endings(LINE_ENDING_COMMANDS, commands)
        targets |= _find_target_endings(LINE_ENDING_REPLACEMENTS, source)
        if not targets and UNDIRECTED_REQUEST.search(request):
            targets = frozenset(STYLES)
    encoding = ENCODING_REQUEST.search(request)
    if not encoding and not ENCODING_MENTION.search(retentions):
        encoding = ENCODING_COMMAND.search(commands) or BOM_LITERAL.search(source)
    return Conversions(targets, bool(encoding))


def _find_target_endings(patterns: Mapping[str, re.Pattern[str]], text: str) -> frozenset[str]:
    """Return the line endings whose pattern matches `text`."""
    return frozenset(target for target, pattern in patterns.items() if pattern.search(text))


def apply_command_changes(
    repository: Repository, before: Commit, after: Commit, paths: Sequence[str], command: str
) -> tuple[Commit, bool]:
    """Return `before` with the edits of `command` to `paths`, and whether any was adjusted.

    An edit is adjusted to restore the file's encoding or line endings, or to apply .gitattributes.
    Raises EditError if those edits are only part of a rename or a split, or corrupt a file.
    """
    if required := find_inseparable_paths(repository, before, after, paths):
        raise EditError(f"they need {format_list(required)}, which may not be changed.")
    edited = repository.copy_paths(before, after, paths)
    restored = preserve_encoding_and_line_endings(
        repository, before, edited, paths, command, command
    )
    return restored, restored != edited


def preserve_encoding_and_line_endings(
    repository: Repository,
    before: Commit,
    after: Commit,
    paths: Iterable[str],
    request: str,
    source: str = "",
) -> Commit:
    """Return `after` with `paths` in the encoding and line endings that they have in `before`.

    A conversion is retained if `request` specifies it, or if `source`, the command's code, performs
    it and the command changed nothing else. Raises EditError for text that cannot be restored.
    """
    changes = read_changes(repository, before, after, paths)
    written = {
        path: change.new
        for path, change in changes.items()
        if change.new
        and repository.read_bytes(after, path)
        and not _is_binary(change.old or change.new)
    }
    originals = {path: _find_original_content(path, changes) for path in written}

    def restore_files(conversions: Conversions) -> dict[str, bytes]:
        return {
            path: restore_encoding_and_line_endings(path, old, new, conversions)
            if (old := originals[path])
            else new
            for path, new in written.items()
        }

    restored = restore_files(find_conversions(request))
    if all(restored.get(path) == change.old for path, change in changes.items()):
        restored = restore_files(find_conversions(request, source))
    crlf_paths = [
        path
        for path, new in restored.items()
        if b"\r\n" in new and b"\r\n" not in (originals[path] or b"")
    ]
    for path in _find_normalized_paths(repository, after, crlf_paths):
        restored[path] = restored[path].replace(b"\r\n", b"\n")
    modified = {path: new for path, new in restored.items() if new != written[path]}
    if not modified:
        return after
    commit = repository.commit_files(after, modified)
    return before if repository.get_tree_id(commit) == repository.get_tree_id(before) else commit


def restore_encoding_and_line_endings(
    path: str, old: bytes, new: bytes, conversions: Conversions
) -> bytes:
    """Return `new` with the encoding and line endings of `old`, except for `conversions`."""
    if not conversions.encoding:
        new = _restore_encoding(path, old, new)
    # Latin-1 maps each byte to itself, so ASCII-compatible content is never transcoded.
    old_codec, new_codec = (
        get_encoding(content) if is_utf16_or_utf32(content) else "latin-1" for content in (old, new)
    )
    old_text, new_text = old.decode(old_codec, "replace"), new.decode(new_codec, "replace")
    added_endings = _count_line_endings(new_text) - _count_line_endings(old_text)
    if conversions.line_endings and conversions.line_endings.issuperset(added_endings):
        return new
    restored = restore_line_endings(old_text, new_text)
    if _has_bare_carriage_return(restored) and not _has_bare_carriage_return(old_text):
        raise EditError(
            f"{path} now has a carriage return inside a line. "
            "In a CRLF file, `$` in sed and Perl matches after the carriage return."
        )
    return new if restored == new_text else restored.encode(new_codec)


def _restore_encoding(path: str, old: bytes, new: bytes) -> bytes:
    """Return `new` with the encoding and BOM of `old`. Raises EditError if `new` is corrupt."""
    encoding = get_encoding(old)
    if not get_bom_encoding(old) and not get_bom_encoding(new) and get_encoding(new) != encoding:
        return new  # The command changed the declaration.
    if (has_unknown_encoding(new) or _is_binary(new)) and not has_unknown_encoding(old):
        raise EditError(f"{path} was valid {encoding} text, and no longer is.")
    if get_bom_encoding(old) or get_bom_encoding(new):
        return encode_text(path, restore_bom(decode_text(old), decode_text(new)), old)
    if _is_utf8(old) and (encoding == UTF8 or not old.isascii()):
        return new
    corrupted_lines = {
        re.sub(rb"[\x80-\xff]", replacement, line)
        for line in set(old.splitlines()) - set(new.splitlines())
        if not line.isascii()
        for replacement in (b"", b"?", "\ufffd".encode())
    }
    if not corrupted_lines.isdisjoint(set(new.splitlines()) - set(old.splitlines())):
        raise EditError(f"{path} is not UTF-8, and its non-ASCII characters were lost.")
    if _is_utf8(new):
        return encode_text(path, new.decode(), old)
    if any(map(_is_utf8, set(NON_ASCII_RUN.findall(new)) - set(NON_ASCII_RUN.findall(old)))):
        raise EditError(f"{path} is not UTF-8, and UTF-8 text was written into it.")
    return new


def _find_original_content(path: str, changes: Changes) -> bytes | None:
    """Return the previous content of `path`, or of the deleted file that it replaces."""
    if (old := changes[path].old) is not None:
        return old
    lines = count_code_lines(changes[path].new)
    candidates = [
        (
            (lines & count_code_lines(old)).total(),
            PurePosixPath(other).suffix == PurePosixPath(path).suffix,
            old,
        )
        for other, (old, new) in changes.items()
        if old and new is None and not _is_binary(old)
    ]
    shared_line_count, has_same_suffix, original = max(candidates, default=(0, False, None))
    return original if shared_line_count or has_same_suffix else None


def _find_normalized_paths(
    repository: Repository, commit: Commit, paths: Sequence[str]
) -> list[str]:
    """Return those of `paths` that .gitattributes tells git to store with LF."""
    if not paths:
        return []
    attributes = repository.read_attributes(commit, paths, ("text", "eol"))
    return [
        path
        for path, values in attributes.items()
        if values["text"] in ("set", "auto")
        or (values["text"] != "unset" and values["eol"] in ("lf", "crlf"))
    ]


def _count_line_endings(text: str) -> Counter[str]:
    return Counter(re.findall(r"\r?\n", text))


def _has_bare_carriage_return(text: str) -> bool:
    return text.count("\r") != text.count("\r\n")


def _is_binary(content: bytes) -> bool:
    return b"\0" in content and not is_utf16_or_utf32(content)


def _is_utf8(content: bytes) -> bool:
    return content.decode(errors="replace").encode() == content
