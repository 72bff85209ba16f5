"""Decide which previous finding and which current finding describe the same bug."""

from collections.abc import Callable, Sequence

from reviewgraph.review.records import Finding
from reviewgraph.review.similarity import has_overlap, is_probable_duplicate
from reviewgraph.source.file import remove_whitespace


def pair_findings(previous: Sequence[Finding], current: Sequence[Finding]) -> dict[int, int]:
    """Map indexes of `previous` to indexes of `current`, one to one, strictest predicate first.

    All line numbers must refer to one change.
    """
    predicates: list[Callable[[Finding, Finding], bool]] = [
        is_verbatim_repeat,
        is_probable_duplicate,
        _is_reworded_repeat,
    ]
    pairs: dict[int, int] = {}
    unpaired = dict(enumerate(current))
    for predicate in predicates:
        for old_index, old in enumerate(previous):
            if old_index in pairs:
                continue
            matches = (index for index, new in unpaired.items() if predicate(old, new))
            if (new_index := next(matches, None)) is not None:
                pairs[old_index] = new_index
                del unpaired[new_index]
    return pairs


def is_verbatim_repeat(old: Finding, new: Finding) -> bool:
    """Return whether the findings overlap, have equal titles, and have equal claims or repros."""
    if not has_overlap(old, new) or old.title != new.title:
        return False
    has_equal_repro = old.evidence.repro is not None and old.evidence.repro == new.evidence.repro
    return old.claim == new.claim or has_equal_repro


def _is_reworded_repeat(old: Finding, new: Finding) -> bool:
    """Return whether `old` and `new` overlap, share a lens, and match in fingerprint or quote."""
    return (
        has_overlap(old, new)
        and not set(old.lenses).isdisjoint(new.lenses)
        and (
            old.fingerprint == new.fingerprint
            or remove_whitespace(old.quote) == remove_whitespace(new.quote)
        )
    )
