"""Read and validate the API key and base URL of an OpenAI-compatible server."""

import os
from typing import Literal
from urllib.parse import urlsplit

from reviewgraph.errors import UsageError
from reviewgraph.settings import Settings

DEFAULT_BASE_URL = "https://api.openai.com/v1"
SETUP_HINT = "Set OPENAI_API_KEY, or OPENAI_BASE_URL for another server"


def has_credentials(settings: Settings) -> bool:
    """Return whether a key or a base URL is set. Local servers need no key."""
    return bool(_get_configured_key() or _get_configured_url(settings))


def read_api_key() -> str:
    """Return the key, which may be empty. Raise UsageError if it is invalid in an HTTP header."""
    key = _get_configured_key()
    if not (key.isascii() and key.isprintable()):
        raise UsageError("OPENAI_API_KEY has non-ASCII or control characters. Set it again.")
    return key


def read_base_url(settings: Settings) -> str:
    """Return the configured base URL, or OpenAI's. Raise UsageError if it is malformed."""
    url = _get_configured_url(settings) or DEFAULT_BASE_URL
    if not _is_http_url(url):
        raise UsageError("OPENAI_BASE_URL must be a URL such as http://localhost:11434/v1.")
    return url


def get_default_api(url: str) -> Literal["responses", "chat"]:
    """Return the API that `api = "auto"` selects for the server at `url`."""
    return "responses" if f".{urlsplit(url).hostname}".endswith(".api.openai.com") else "chat"


def _get_configured_key() -> str:
    return os.environ.get("OPENAI_API_KEY", "").strip()


def _get_configured_url(settings: Settings) -> str:
    variable = os.environ.get("REVIEWGRAPH_BASE_URL") or os.environ.get("OPENAI_BASE_URL")
    return (variable or settings.base_url or "").strip()


def _is_http_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        is_http = parts.scheme in ("http", "https") and parts.port != 0
    except ValueError:
        return False
    return is_http and url.isprintable() and bool(parts.hostname)
