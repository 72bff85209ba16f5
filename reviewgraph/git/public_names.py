"""Determine whether a detected secret is a path or a declared name in the repository.

A development password often equals the project's name. Masking it would rewrite paths and imports.
"""

import re
from functools import cache, cached_property

from reviewgraph.git.command import Git, GitError, encode_lossless
from reviewgraph.text import secrets

IDENTIFIER = re.compile(r"[A-Za-z_][\w.-]*", re.ASCII)
KEYWORDS = "import|from|def|class|function|func|fn|package|module|const|let|var|struct|mod"
# A string literal does not count, since a hard-coded password must stay masked.
NAME_USES = (
    rf"^\s*(?:\w+ ){{0,2}}(?:{KEYWORDS})\s+[\w.]*VALUE",
    r"""^\s*"?name"?\s*[:=]\s*["'][@\w/.-]*VALUE""",
    r"^\s*[\w.]*VALUE\w*\s*=\s",
    r"""(?:\bfrom |\brequire\()["'][@\w/.-]*VALUE""",
)


class PublicNames:
    """Looks up values in the checkout. Each lookup runs git, so the results are cached."""

    def __init__(self, git: Git) -> None:
        self._git = git
        self.contains = cache(self._contains_name)

    def _contains_name(self, value: str) -> bool:
        try:
            return value in self._paths or self._is_declared(value)
        except GitError, OSError:  # `git grep` exits 1 without a match.
            return False

    @cached_property
    def _paths(self) -> str:
        return self._git("ls-files", "-z", "--cached", "--others", "--exclude-standard")

    def _is_declared(self, value: str) -> bool:
        if not IDENTIFIER.fullmatch(value) or secrets.is_random(value):
            return False
        if secrets.scan_for_secrets(value):
            return False
        pattern = "|".join(NAME_USES).replace("VALUE", re.escape(value))
        # The pattern goes to stdin because other users can read a command line.
        self._git(
            "grep", "--quiet", "-I", "--perl-regexp", "-f", "-", stdin=encode_lossless(pattern)
        )
        return True
