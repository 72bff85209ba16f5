"""Extract the error message and the stack frames from any runner's failure output."""

import re
from collections.abc import Container

_FRAME = re.compile(
    r'File "([^"\n]+)", line (\d+)|(?<![^\s(\'"])(?:file://)?([^\s:()\'"]{1,300}\.\w{1,4})[:(](\d+)'
)
_DEPENDENCY_PATH = re.compile("site-packages/|node_modules/|/lib/python")
# By priority: pytest's `E` lines, a Rust panic, a named error, a compiler's or Go's message.
_ERROR_PATTERNS = (
    re.compile(r"^E +((?:[\w.]*(?:Error|Exception|Failed)\b|assert ).*)", re.MULTILINE),
    re.compile(r"^E +(\S.*)", re.MULTILINE),
    re.compile(r"panicked at .*\n(.+)"),
    re.compile(
        r"^\W{0,20}(?!ImportError: Failed to import test)"  # unittest's wrapper of the real error
        r"((?:[\w.]*(?:Error|Exception)\b|error\b|panic:).*)",
        re.MULTILINE,
    ),
    re.compile(r"^\s{0,20}\S+\.\w+(?::\d+(?::\d+)?|\(\d+,\d+\)): (.+)", re.MULTILINE),
)
_FIRST_LINE = re.compile(r"^\s*([^\s>].*)", re.MULTILINE)  # npm echoes its scripts after `>`.
MEMORY_ADDRESS = re.compile(r" at 0x[0-9a-f]+")
NO_NETWORK = re.compile(
    r"failure in name resolution|Name or service not known|Network is unreachable|EAI_AGAIN"
    r"|ENOTFOUND|dial tcp|GOPROXY=off|--offline|failed to download"
)
NO_SERVICE = re.compile(r"Connection ?[Rr]efused|connection refused|ECONNREFUSED")


def extract_error_line(failure: str) -> str:
    """Return the error message in `failure`, without memory addresses, which vary between runs."""
    match = _find_error(failure) or _FIRST_LINE.search(failure)
    return MEMORY_ADDRESS.sub("", match[1].strip()) if match else ""


def summarize_output(output: str) -> str:
    """Return the error message in a command's `output`, or else its last line."""
    return extract_error_line(output if _find_error(output) else output.strip().rpartition("\n")[2])


def parse_frames(failure: str, paths: Container[str]) -> list[tuple[str, int]]:
    """Return the path and line of each stack frame of `failure` in `paths`, the innermost first."""
    locations = []
    for quoted_path, quoted_line, bare_path, bare_line in _FRAME.findall(failure):
        printed_path = quoted_path or bare_path
        if not _DEPENDENCY_PATH.search(printed_path) and (
            path := match_repository_path(printed_path, paths)
        ):
            locations.append((path, int(quoted_line or bare_line)))
    if locations and locations[0][0].endswith(".py"):  # Python prints the innermost frame last.
        locations.reverse()
    return locations


def match_repository_path(printed_path: str, paths: Container[str]) -> str | None:
    """Return the longest of `paths` that `printed_path` ends with, comparing whole components."""
    parts = printed_path.split("/")
    suffixes = ("/".join(parts[index:]) for index in range(len(parts)))
    return next((suffix for suffix in suffixes if suffix in paths), None)


def _find_error(text: str) -> re.Match[str] | None:
    return next(filter(None, (pattern.search(text) for pattern in _ERROR_PATTERNS)), None)
