"""Extract natural language from files, and compare it with a finding's claim by shared terms."""

import re
from collections import defaultdict

lazy from pygments.lexers import get_lexer_for_filename
lazy from pygments.util import ClassNotFound

from reviewgraph.paths import is_text_document

_PROSE_TOKEN = re.compile(r"Token\.(?:Comment(?!\.Preproc)|Literal\.String\.Doc)")
_CLAUSE_END = re.compile(r"[.;]\s|\n\s*\n")
_NEGATION = re.compile(r"(?i)\b(?:never|not|without|no(?! longer))\b|n't\b")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[^\W\d_][a-z]*")
# Words that can occur in a commit message or a claim about any behaviour.
_STOP_WORDS = """
    a about after all also an and any are as at be because before but by can do does for from has
    have if in instead into is it its longer more new no not now of old on one only or other our
    should so some than that the their then there these this to up was we were when which will with
    add behavior behaviour bug call change clean cleanup code file fix function give improve input
    line make method minor refactor result return simplify small test tidy update use value work
"""


def extract_prose(path: str, lines: list[str]) -> dict[int, str]:
    """Return the comments and docstrings in `lines` by line number, or all lines of a document."""
    if is_text_document(path):
        return dict(enumerate(lines, 1))
    try:
        lexer = get_lexer_for_filename(path, stripnl=False)
    except ClassNotFound:
        return {}
    prose: dict[int, str] = defaultdict(str)
    token_line = 1
    for token, text in lexer.get_tokens("\n".join(line.replace("\r", "") for line in lines)):
        if _PROSE_TOKEN.match(str(token)):
            for line_number, part in enumerate(text.removesuffix("\n").split("\n"), token_line):
                prose[line_number] += part
        token_line += text.count("\n")
    return dict(prose)


def describes_claimed_behaviour(statement: str, claim: str, subject: str) -> bool:
    """Return whether a clause of `statement` describes the behaviour in `claim`, without negation.

    The clause must share two terms with `claim`, or one if it also mentions `subject`.
    """
    for clause in _CLAUSE_END.split(statement):
        if _NEGATION.search(clause) and not _NEGATION.search(claim):
            continue
        required_count = 1 if find_shared_terms(clause, subject) else 2
        if len(find_shared_terms(clause, claim, subject)) >= required_count:
            return True
    return False


def find_shared_terms(first: str, second: str, ignored: str = "") -> set[str]:
    """Return the word stems common to `first` and `second`, except stop words and `ignored`."""
    ignored_stems = _extract_stems(f"{_STOP_WORDS} {ignored}")
    return (_extract_stems(first) & _extract_stems(second)) - ignored_stems


def _extract_stems(text: str) -> set[str]:
    words = (word.lower() for word in _WORD.findall(text))
    return {re.sub(r"(?<=...)(?:ing|ed|es|[es])$", "", word)[:6] for word in words}
