"""Compare two findings by location, text and evidence, without running code or calling a model."""

import re
from difflib import SequenceMatcher
from functools import lru_cache

from reviewgraph.review.records import Finding, Fix, is_test_gap
from reviewgraph.workspace.testing.tracebacks import extract_error_line

_CODE_TOKEN = re.compile(r"\w+|\S")
_WORD = re.compile(r"\w+")
_STOP_WORDS = frozenset({
    "a", "an", "and", "are", "as", "at", "be", "by", "for", "if", "in", "is", "it", "its", "of",
    "on", "or", "so", "that", "the", "this", "to",
})  # fmt: skip
_MIN_SHARED_WORDS = 4
_MIN_SHARED_WORD_RATIO = 0.6


def is_certain_duplicate(a: Finding, b: Finding) -> bool:
    """Return whether two findings overlap and have the same text, repro, error or minimal fix.

    A review merges such findings without a further check. Similar text is not enough, because one
    line can have two bugs. Overlapping test gaps are always duplicates.
    """
    if not has_overlap(a, b):
        return False
    if is_test_gap(a) or (_has_same_words(a.title, b.title) and _has_same_words(a.claim, b.claim)):
        return True
    if a.evidence.repro and a.evidence.repro == b.evidence.repro:
        return True
    if _predicts_repro_error(a, b) or _predicts_repro_error(b, a):
        return True
    if not (a.fix and b.fix and a.fix.tested and b.fix.tested):
        return False
    # A fix with several replacements may correct two bugs at once.
    return a.fix.patch == b.fix.patch and _count_replacements(a.fix) == 1


def is_probable_duplicate(a: Finding, b: Finding) -> bool:
    """Return whether two findings are certain duplicates, or overlap and have similar text."""
    if is_certain_duplicate(a, b):
        return True
    if not has_overlap(a, b):
        return False
    if _has_same_words(a.title, b.title):
        return True
    return not (a.has_tested_fix and b.has_tested_fix) and _has_similar_description(a, b)


def has_overlap(a: Finding, b: Finding) -> bool:
    """Return whether two findings share a line, and both or neither are test gaps."""
    return (
        (a.path, a.side, is_test_gap(a)) == (b.path, b.side, is_test_gap(b))
        and a.start_line <= b.end_line
        and b.start_line <= a.end_line
    )


def has_conflicting_evidence(a: Finding, b: Finding) -> bool:
    """Return whether the repros of two findings fail with different error types."""
    error_types = {
        extract_error_line(finding.evidence.trials[0].output).partition(":")[0]
        for finding in (a, b)
        if finding.evidence.level == "reproduced" and finding.evidence.trials
    }
    return len(error_types) > 1


def _predicts_repro_error(static: Finding, reproduced: Finding) -> bool:
    """Return whether the title of `static`, such as a linter's, names the error of `reproduced`."""
    repro = reproduced.evidence.repro
    if not repro or static.evidence.repro:
        return False
    return static.title.startswith(f"{repro.expect}: ")


def _count_replacements(fix: Fix) -> int:
    """Return the number of separate token sequences that `fix` changes."""
    matchers = (
        SequenceMatcher(None, _CODE_TOKEN.findall(edit.old), _CODE_TOKEN.findall(edit.new))
        for edit in fix.edits
    )
    return sum(tag != "equal" for matcher in matchers for tag, *_ in matcher.get_opcodes())


def _has_similar_description(a: Finding, b: Finding) -> bool:
    a_words, b_words = _extract_words(a.description), _extract_words(b.description)
    required_count = max(_MIN_SHARED_WORDS, _MIN_SHARED_WORD_RATIO * len(a_words | b_words))
    return len(a_words & b_words) >= required_count


def _has_same_words(first: str, second: str) -> bool:
    return _extract_words(first) == _extract_words(second)


@lru_cache(maxsize=4096)  # Findings are compared pairwise, so each text recurs many times.
def _extract_words(text: str) -> frozenset[str]:
    return frozenset(_WORD.findall(text.lower())) - _STOP_WORDS
