"""Sanitize text before it leaves the process: mask secrets, replace invalid bytes, truncate."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice

from reviewgraph.text import secrets

# Split in two so that this file does not contain the mask, and a model may still edit the file.
MASK = "[secret " + "masked]"
MAX_SECRETS_PER_TEXT = 200
MIN_SECRET_LENGTH = 8

_SECRET_VARIABLE = re.compile(
    r"(?:KEY|TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIAL|_PASS|_PAT|_AUTH)S?(?:_|$)", re.IGNORECASE
)
_PUBLIC_VARIABLE = re.compile(r"_(?:FILE|PATH|DIR|URL|SOCK|NAME)$|^GIT_CONFIG_KEY_", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/@\s]+)@")
_TRUNCATION_MARKER = re.compile(r"\[… \d+ characters left out …]")


@dataclass(eq=False, repr=False)
class MaskingScope:
    """The secrets and exemptions of one run. Threads share it, so iterate over copies."""

    registered_secrets: dict[str, None] = field(default_factory=dict)
    """An ordered set."""
    public_paths: set[str] = field(default_factory=set)
    is_repository_name: Callable[[str], bool] | None = None

    @cached_property
    def environment_secrets(self) -> list[str]:
        return _read_environment_secrets()

    def is_exempt(self, value: str) -> bool:
        """Return whether `value` is part of a public path or is a name in the repository."""
        if any(value in path for path in tuple(self.public_paths)):
            return True
        return self.is_repository_name is not None and self.is_repository_name(value)


_FALLBACK_SCOPE = MaskingScope()
_CURRENT_SCOPE = ContextVar("masking_scope", default=_FALLBACK_SCOPE)
_open_scopes: list[MaskingScope] = []


@contextmanager
def open_masking_scope(scope: MaskingScope | None = None) -> Iterator[MaskingScope]:
    """Use `scope`, or a new empty scope, in this context and the tasks that it starts."""
    scope = scope or MaskingScope()
    _open_scopes.append(scope)
    try:
        with _CURRENT_SCOPE.set(scope):
            yield scope
    finally:
        _open_scopes.remove(scope)


def has_masking_scope() -> bool:
    """Return whether this context is inside `open_masking_scope`, or was copied inside it."""
    return _CURRENT_SCOPE.get() is not _FALLBACK_SCOPE


def mask_secrets(text: str) -> str:
    """Replace detected, registered and environment secrets with `MASK`, preserving line numbers."""
    return mask_and_list_secrets(text)[0]


def mask_and_list_secrets(text: str) -> tuple[str, list[str]]:
    """Return `text` masked, and the values that were replaced."""
    masked_values: list[str] = []
    if len(text) < MIN_SECRET_LENGTH:
        return text, masked_values
    scope = _CURRENT_SCOPE.get()
    for value in _list_literal_secrets(scope):
        if value in text and not scope.is_exempt(value):
            text = text.replace(value, MASK)
            masked_values.append(value)
    parts, end = [], 0
    for secret in secrets.scan_for_secrets(text):
        if not scope.is_exempt(secret.value):
            parts.append(text[end : secret.start])
            end = secret.start + len(secret.value)
            masked_values.append(secret.value)
    return MASK.join([*parts, text[end:]]), masked_values


def mask_values(text: str, values: Iterable[str]) -> str:
    """Replace every occurrence in `text` of `values`, which are known to be secrets."""
    for value in sorted(values, key=len, reverse=True):
        text = text.replace(value, MASK)
    return text


def exempt_paths(paths: Iterable[str]) -> None:
    """Stop masking, in the current scope, any value that is part of one of `paths`."""
    _CURRENT_SCOPE.get().public_paths.update(paths)


def exempt_repository_names(is_repository_name: Callable[[str], bool]) -> None:
    """Stop masking, in the current scope, any value for which `is_repository_name` is true."""
    _CURRENT_SCOPE.get().is_repository_name = is_repository_name


def register_secrets(text: str) -> None:
    """Register the passwords in `text`, so that the current scope masks them in any context.

    A test may print a password without the variable name that identifies it. Plain words and
    values with brackets are not registered, since a change could use them to hide its code.
    """
    passwords = (
        secret.value
        for secret in secrets.find_secrets_by_context(text)
        if secrets.is_random(secret.value) and not re.search(r"[][(){};|<>]", secret.value)
    )
    registered = _CURRENT_SCOPE.get().registered_secrets
    registered.update(dict.fromkeys(islice(passwords, MAX_SECRETS_PER_TEXT)))


def replace_invalid_utf8(text: str) -> str:
    """Replace each byte that was not UTF-8 with `?`, so that JSON and terminals accept `text`."""
    return text.encode(errors="replace").decode()


def make_excerpt(text: str, limit: int = 2000) -> str:
    """Return `text` as valid UTF-8, masked, and truncated to `limit` characters.

    Masking comes first because truncation could split a secret.
    """
    return truncate_middle(mask_secrets(replace_invalid_utf8(text)), limit)


def truncate_middle(text: str, limit: int) -> str:
    """Truncate `text` to `limit` characters by replacing its middle with a marker."""
    if len(text) <= limit:
        return text
    half = (limit - len(_format_truncation_marker(len(text)))) // 2
    if half < 1:
        return text[: max(limit - 1, 0)] + "…"[:limit]
    return text[:half] + _format_truncation_marker(len(text) - 2 * half) + text[-half:]


def contains_placeholder(text: str) -> bool:
    """Return whether `text` contains `MASK` or a truncation marker."""
    return MASK in text or bool(_TRUNCATION_MARKER.search(text))


def _format_truncation_marker(omitted_count: int) -> str:
    return f"\n[… {omitted_count} characters left out …]\n"


def _list_literal_secrets(scope: MaskingScope) -> list[str]:
    """Return the values to mask wherever they occur."""
    if scope is not _FALLBACK_SCOPE:
        return [*scope.environment_secrets, *scope.registered_secrets]
    # A thread that did not inherit its run's context could belong to any open scope.
    values = _read_environment_secrets()
    for candidate in (scope, *_open_scopes):
        values += tuple(candidate.registered_secrets)
    return values


def _read_environment_secrets() -> list[str]:
    """Return the secrets in environment variables, longest first."""
    values = set()
    for name, value in os.environ.copy().items():
        values.update(_URL_PASSWORD.findall(value))
        if _SECRET_VARIABLE.search(name) and not _PUBLIC_VARIABLE.search(name):
            values.update(line.strip() for line in value.splitlines())
    return sorted(filter(_is_distinctive, values), key=len, reverse=True)


def _is_distinctive(value: str) -> bool:
    """Return False for placeholder values such as `ollama` or `postgres`, which code also uses."""
    if value.startswith("-----"):
        return False
    return len(value) >= 12 or (len(value) >= MIN_SECRET_LENGTH and any(map(str.isdigit, value)))
