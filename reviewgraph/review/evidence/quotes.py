"""Check that a verifier's quotes exist, and that they support its verdict."""

from collections.abc import Sequence

from reviewgraph.paths import is_test
from reviewgraph.review.context import ChangeContext
from reviewgraph.review.prose import describes_claimed_behaviour, extract_prose, find_shared_terms
from reviewgraph.review.records import Finding, Quote, Side
from reviewgraph.source.file import SourceFile, remove_whitespace
from reviewgraph.source.patterns import LOOSE_ASSERTION

MIN_CODE_QUOTE_CHARS = 4
MIN_INTENT_QUOTE_CHARS = 8


class QuoteChecker:
    """Checks the `quotes` submitted for `finding` against the files and the stated intent."""

    def __init__(self, context: ChangeContext, finding: Finding, quotes: tuple[Quote, ...]) -> None:
        self._context = context
        self._finding = finding
        self._quotes = quotes

    def select_valid_quotes(self) -> tuple[Quote, ...]:
        """Return the quotes that occur on head, on base or in the stated intent."""
        return tuple(
            quote
            for quote in self._quotes
            if self._find_spans(quote, "head")
            or self._find_spans(quote, "base")
            or self._is_in_intent(quote)
        )

    def find_rejection_reason(self, required_side: Side | None = None) -> str:
        """Return the reason that the quotes alone cannot support a verdict, or "" if they can.

        All quotes must be valid, and at least one must be code, from `required_side` if provided.
        """
        valid_quotes = self.select_valid_quotes()
        for quote in self._quotes:
            if quote not in valid_quotes:
                return f"This quote is not in {quote.path}: {quote.quote[:200]!r}."
        sides: tuple[Side, ...] = (required_side,) if required_side else ("head", "base")
        if any(self._find_spans(quote, side) for quote in valid_quotes for side in sides):
            return ""
        return f"No code is quoted from {required_side}." if required_side else "No code is quoted."

    def has_related_code_quote(self) -> bool:
        """Return whether a quote has code outside the finding's lines, on the same subject."""
        topic = f"{self._finding.description} {self._finding.quote}"
        return any(
            remove_whitespace(quote.quote) not in remove_whitespace(self._finding.quote)
            and not self._is_in_intent(quote)
            and find_shared_terms(quote.quote, topic, self._format_path_and_scope())
            for quote in self.select_valid_quotes()
        )

    def has_intent_quote(self) -> bool:
        """Return whether a quote shows that the author intended the claimed behaviour.

        The quote must be from the stated intent, or from an added comment, document or test.
        """
        claim, subject = self._finding.description, self._format_path_and_scope()
        for quote in self._quotes:
            statements = [quote.quote] if self._is_in_intent(quote) else []
            for span in self._find_spans(quote, "head"):
                added_lines = sorted(self._get_head_source(quote).changed_lines.intersection(span))
                if not added_lines:
                    continue
                # A test specifies behaviour by calling the code, so one shared term is enough.
                if self._is_in_other_test_file(quote) and LOOSE_ASSERTION.search(quote.quote):
                    if find_shared_terms(quote.quote, f"{claim} {subject}", "assert def"):
                        return True
                else:
                    statements.append(self._read_prose(quote, added_lines))
            if any(describes_claimed_behaviour(text, claim, subject) for text in statements):
                return True
        return False

    def has_contract_quote(self) -> bool:
        """Return whether a quote can specify how new code should behave.

        The quote must be from the stated intent, a test, a comment, a document or unchanged code.
        """
        return any(
            self._is_in_intent(quote)
            or any(
                is_test(quote.path)
                or self._read_prose(quote, span)
                or not self._get_head_source(quote).has_changed_line(span)
                for span in self._find_spans(quote, "head")
            )
            for quote in self._quotes
        )

    def _find_spans(self, quote: Quote, side: Side) -> list[range]:
        path = self._resolve_path(quote)
        if not path or len(remove_whitespace(quote.quote)) < MIN_CODE_QUOTE_CHARS:
            return []
        return self._context.get_source(path, side).find_spans(quote.quote)

    def _is_in_intent(self, quote: Quote) -> bool:
        text = remove_whitespace(quote.quote)
        if len(text) < MIN_INTENT_QUOTE_CHARS:
            return False
        return text in remove_whitespace(self._context.read_intent())

    def _format_path_and_scope(self) -> str:
        """Return the finding's path and the name of its enclosing definition."""
        return f"{self._finding.path} {self._context.find_scope(self._finding)}"

    def _is_in_other_test_file(self, quote: Quote) -> bool:
        path = self._resolve_path(quote)
        return is_test(path) and path != self._finding.path

    def _read_prose(self, quote: Quote, line_numbers: Sequence[int]) -> str:
        prose = extract_prose(self._resolve_path(quote), self._get_head_source(quote).lines)
        return " ".join(prose[number] for number in line_numbers if number in prose)

    def _get_head_source(self, quote: Quote) -> SourceFile:
        return self._context.get_source(self._resolve_path(quote), "head")

    def _resolve_path(self, quote: Quote) -> str:
        return self._context.resolve_path(quote.path, quote.quote) or ""
