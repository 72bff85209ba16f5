"""Format counts, lists and untrusted text for messages."""

import re
from collections.abc import Sequence

from reviewgraph.text.masking import mask_secrets

# Control characters, line separators, bidirectional overrides, and bytes that were not UTF-8.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def format_count(number: int, noun: str) -> str:
    """Return `number` with `noun` in the singular or plural, such as `1,200 files`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def format_list(names: Sequence[str], limit: int = 5, total: int = 0) -> str:
    """Join the first `limit` of `names`, and append the number of the remaining ones.

    Pass the full count as `total` if `names` is already truncated.
    """
    omitted_count = (total or len(names)) - len(names[:limit])
    joined = ", ".join(format_one_line(name, 200) for name in names[:limit])
    return f"{joined} and {omitted_count:,} more" if omitted_count else joined


def sanitize_text(text: str) -> str:
    """Mask the secrets in `text`, and escape its control characters."""
    return escape_control_characters(mask_secrets(text))


def escape_control_characters(text: str) -> str:
    """Replace the characters that control a terminal with escapes such as `\\x1b`."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def format_one_line(text: str, limit: int | None = None) -> str:
    """Return `text` sanitized, on one line, and truncated to `limit` characters.

    Masking comes before truncation, since a partial secret would not be detected.
    """
    line = " ".join(sanitize_text(text).split())
    return line if limit is None or len(line) <= limit else f"{line[: limit - 3]}..."
