"""Detect secrets in text. Masking and the analyzer share this, so every reported secret is masked.

Every request and report passes through these patterns, so each starts with a literal or a small
set of characters, which `re` scans for quickly, and takes linear time. detect-secrets' keyword
detector would need the file's type, which a diff or a command's output does not have.
"""

import math
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, pairwise
from typing import NamedTuple

from reviewgraph.text.token_patterns import find_tokens

PRIVATE_KEY_KIND, URL_PASSWORD_KIND, NAMED_SECRET_KIND = (
    "Private Key",
    "Password in a URL",
    "Password or key",
)


class Secret(NamedTuple):
    """A detected secret and its offset in the text."""

    kind: str
    start: int
    value: str


# The end may be missing, as when a diff or a command shows only the top of a key.
_KEY_BLOCK = re.compile(
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,10}-----((?:(?!-----[BE]).){0,20000})", re.DOTALL
)
_KEY_LINE = re.compile(r"(?<!\\)[A-Za-z0-9/][A-Za-z0-9+/]{39,}={0,2}")
_LAST_KEY_LINE = re.compile(
    r"(?<!\\)[A-Za-z0-9/][A-Za-z0-9+/]{3,75}={0,2}(?=(?:\r?\n|\\n)[\d\s+|-]{0,20}\Z)"
)
_URL = re.compile(r"""://[^\s:/?#@'"`]{0,200}+:([^\s/@'"`\\,;|&<>()]{8,200}+)@""")
_LOCAL_HOST = re.compile(r"@(?:localhost|127\.|0\.0\.0\.0|[\w.-]{0,200}example\b|[\w-]++(?!\.))")
# The value is matched before the name, since few strings are long, with a digit and no space.
_QUOTED = re.compile(r"""['"`](?=([^\s'"`\\]{12,}+)\\?['"`])(?=[^\d'"`]*+\d)""")
_UNQUOTED = re.compile(
    r"[:=][ \t]{0,8}(?=[^\d\s:=]*+\d)(?=([\w+/~!#%*@^?$.-]{12,}+={0,2})(?![^\s&;,'\"`\\]))",
    re.ASCII,
)
_KEYWORD = (
    r"(?:passw(?:or)?d|passphrase|pwd|[_.-](?:pass|pw)(?![a-z])|secret|token(?![a-z])|(?:api|auth|access"
    r"|account|client|database|db|encryption|priv|private|service|signing)[_-]?key)(\w{0,40})"
)
_NAME_PART = re.compile("pass|pw|secret|token|key")
_NAME_BEFORE = re.compile(
    rf"""{_KEYWORD}[]\\'"]{{0,3}}(?:: ?\w{{1,12}})?[ \t]*(?:[:=!]=*>?|\()[ \t]*[@br]?\\?['"`]?\Z""",
    re.IGNORECASE,
)
_NAME_AFTER = re.compile(rf"""['"`] ?[!=]==? ?[\w.]{{0,60}}?{_KEYWORD}""", re.IGNORECASE)
_PUBLIC_NAME = re.compile(r"(?i)(?:hash|digest|sha\d*|_id|name|url|path|file|pattern|re)$")
# The code between two string literals also looks quoted, and a mask must not hide a call.
_PATH_OR_CODE = re.compile(r"://|^[/);,]|\w\([^()]*\)")
PLACEHOLDER = re.compile(
    r"example|sample|dummy|fake|placeholder|change_?me|your[_-]|redacted|insecure|xxxxx|0{8}"
    r"|\b(?:test|dev)[_-]|\*\*\*|\.\.\.|[$%][({]|\{\w*\}|\{\{|<\w+>|^\$[A-Z_]",
    re.IGNORECASE,
)


def scan_for_secrets(text: str) -> list[Secret]:
    """Return the secrets in `text` by offset.

    Overlapping secrets are merged, with the kind of the one that starts first or is more specific.
    """
    merged: list[Secret] = []
    candidates = chain(
        map(Secret._make, find_tokens(text)),
        _find_private_key_lines(text),
        find_secrets_by_context(text),
    )
    for secret in sorted(candidates, key=lambda secret: secret.start):
        if not merged or secret.start >= merged[-1].start + len(merged[-1].value):
            merged.append(secret)
        elif secret.start + len(secret.value) > merged[-1].start + len(merged[-1].value):
            merged_value = text[merged[-1].start : secret.start + len(secret.value)]
            merged[-1] = merged[-1]._replace(value=merged_value)
    return merged


def find_secrets_by_context(text: str) -> Iterator[Secret]:
    """Yield the values that are identified as secrets only by a URL or by an adjacent name."""
    for match in _URL.finditer(text):
        # Its position makes it a password, so only plain words and placeholders are excluded.
        is_password = _count_character_classes(match[1]) > 1 and not PLACEHOLDER.search(match[1])
        if is_password and not _LOCAL_HOST.match(text, match.end(1)):
            yield Secret(URL_PASSWORD_KIND, match.start(1), match[1])
    for match in chain(_QUOTED.finditer(text), _UNQUOTED.finditer(text)):
        (start, end), value = match.span(1), match[1]
        # A data file can have millions of such values, and this test is far faster than the next.
        if not _NAME_PART.search(text[max(start - 80, 0) : end + 100].lower()):
            continue
        name = _NAME_BEFORE.search(text, max(start - 80, 0), start) or _NAME_AFTER.match(text, end)
        if not name or _PUBLIC_NAME.search(name[1]) or not is_random(value):
            continue
        if match.re is _QUOTED or not _is_identifier(value):
            yield Secret(NAMED_SECRET_KIND, start, value)


def is_random(value: str) -> bool:
    """Return whether `value` looks randomly generated, unlike a word, path or placeholder."""
    if PLACEHOLDER.search(value) or _PATH_OR_CODE.search(value):
        return False
    # Words and names change between letters and digits once or twice; random text does so often.
    digit_changes = len(re.findall(r"\d(?=[A-Za-z])|[A-Za-z](?=\d)", value))
    case_changes = len(re.findall("[a-z](?=[A-Z])", value))
    is_mixed = (
        digit_changes >= 3
        or 5 * (digit_changes + case_changes) > len(value) >= 20
        or _count_character_classes(value) == 4
    )
    frequencies = (count / len(value) for count in Counter(value).values())
    entropy = -sum(frequency * math.log2(frequency) for frequency in frequencies)
    sequential_count = sum(ord(second) - ord(first) == 1 for first, second in pairwise(value))
    return is_mixed and entropy > 2.5 and sequential_count < len(value) * 2 // 3


def _find_private_key_lines(text: str) -> Iterator[Secret]:
    for block in _KEY_BLOCK.finditer(text):
        # Code that parses keys has long names and hashes between the same two markers.
        lines = [
            line
            for line in _KEY_LINE.finditer(text, *block.span(1))
            if not line[0].isalpha() and line[0] not in (line[0].lower(), line[0].upper())
        ]
        last = _LAST_KEY_LINE.finditer(text, lines[-1].end(), block.end()) if lines else ()
        for line in chain(lines, last):
            yield Secret(PRIVATE_KEY_KIND, line.start(), line[0])


def _count_character_classes(value: str) -> int:
    patterns = ("[a-z]", "[A-Z]", r"\d", "[!#$%&*@^?]")
    return sum(1 for pattern in patterns if re.search(pattern, value))


def _is_identifier(value: str) -> bool:
    """Return whether an unquoted `value` is code, as in `token = sha256_b64encode`."""
    words = re.findall(r"[A-Z]?[a-z]{3,}|(?<![A-Za-z0-9])[A-Z]{3,}|[_.]", value)
    return bool(re.fullmatch(r"[A-Za-z_][\w.-]*", value)) and 2 * len("".join(words)) > len(value)
