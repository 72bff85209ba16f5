"""Decode and encode a file's text, by its byte order mark (BOM) or its own declaration."""

import codecs
import re
from collections import Counter
from difflib import SequenceMatcher

from reviewgraph.git.commits import EditError

UTF8 = "utf-8"
BOM = "\ufeff"
# The UTF-32-LE BOM starts with the UTF-16-LE BOM, so it is tested first.
BOM_ENCODINGS = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be", UTF8)
DECLARATION = re.compile(
    rb"""(?ix)
    (?: (?:[ \t]*(?:\#.*)?\r?\n)? [ \t]*\#.*?coding[:=][ \t]*      # Python, Ruby
      | <\?xml [^>]*? encoding=["']
      | @charset\ ["']
      | \s*<(?:!doctype\ html|html) [\s\S]*? <meta [^>]*? charset=["']?
    ) ([\w.-]+)"""
)
DECLARATION_BYTES = 1024
LINE = re.compile(r"([^\r\n]*)(\r\n|\n|\r|\Z)")
NON_ASCII = re.compile("[^\0-\x7f\udc80-\udcff]")


def get_bom_encoding(content: bytes) -> str | None:
    return next((name for name in BOM_ENCODINGS if content.startswith(BOM.encode(name))), None)


def get_encoding(content: bytes) -> str:
    """Return the encoding that the BOM or a declaration in `content` states, else UTF-8."""
    if encoding := get_bom_encoding(content):
        return encoding
    if not (match := DECLARATION.match(content[:DECLARATION_BYTES])):
        return UTF8
    name = match[1].decode()
    try:
        # A declaration that is readable as ASCII cannot be true of UTF-16.
        return codecs.lookup(name).name if name.encode(name) == match[1] else UTF8
    except LookupError, UnicodeError:
        return UTF8


def is_utf16_or_utf32(content: bytes) -> bool:
    """Return whether `content` is UTF-16 or UTF-32, which byte-oriented tools cannot match."""
    return get_bom_encoding(content) not in (None, UTF8)


def decode_text(content: bytes) -> str:
    """Decode `content`, keeping its BOM. Bytes that are invalid UTF-8 become surrogates."""
    encoding = get_encoding(content)
    return content.decode(encoding, "surrogateescape" if encoding == UTF8 else "replace")


def has_unknown_encoding(content: bytes) -> bool:
    """Return whether `content` is invalid in the encoding that it states or defaults to."""
    try:
        content.decode(get_encoding(content))
    except UnicodeError:
        return True
    return False


def encode_text(path: str, text: str, original: bytes = b"") -> bytes:
    """Encode `text`, the new content of `path`, in the encoding that its BOM or header declares.

    `original` is the previous content, which supplies the BOM. Raise EditError if the encoding
    cannot represent `text`, or if `original` has an unknown encoding that `text` could corrupt.
    """
    header = text[:DECLARATION_BYTES].encode(errors="replace")
    encoding = get_bom_encoding(original) or get_encoding(header)
    if has_unknown_encoding(original):
        old_characters = Counter(NON_ASCII.findall(decode_text(original)))
        if get_encoding(original) != UTF8 or Counter(NON_ASCII.findall(text)) - old_characters:
            raise EditError(
                f"{path} is not valid {get_encoding(original)} and its real encoding is unknown, "
                "so this change would corrupt it. Add only ASCII text, or convert the file first."
            )
    try:
        return text.encode(encoding, "surrogateescape")
    except UnicodeEncodeError as error:
        raise EditError(
            f"{path} is encoded in {encoding}, which cannot represent "
            f"{text[error.start : error.end][:20]!a}. Use an escape sequence."
        ) from None


def restore_bom(old: str, new: str) -> str:
    """Return `new` with a leading BOM if and only if `old` has one."""
    if not old.startswith(BOM):
        return new.removeprefix(BOM)
    # Text that is inserted at offset 0 moves the BOM into the file.
    return BOM + (new.replace(BOM, "", 1) if new.count(BOM) >= old.count(BOM) else new)


def restore_line_endings(old: str, new: str) -> str:
    """Return `new` with the line endings of `old`. In a mixed file, each line keeps its own."""
    old_lines = [line for line in LINE.findall(old) if line[1]]
    endings = {ending for _, ending in old_lines}
    if not endings:
        return new
    if endings in ({"\n"}, {"\r\n"}):
        return re.sub(r"\r*+\n", endings.pop(), new)
    new_lines = LINE.findall(new)
    matcher = SequenceMatcher(None, [x[0] for x in old_lines], [x[0] for x in new_lines])
    restored = []
    for _, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        for offset, (text, ending) in enumerate(new_lines[new_start:new_end]):
            old_index = max(min(old_start + offset, old_end - 1), 0)
            restored.append(text + old_lines[old_index][1] if ending else text)
    return "".join(restored)
