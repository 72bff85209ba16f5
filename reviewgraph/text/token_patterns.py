"""Detect tokens by their issuer's format, with detect-secrets' patterns and additional ones."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

lazy from detect_secrets.core.plugins.util import get_mapping_from_secret_type_to_class

JWT = "JSON Web Token"
SEARCH_RADIUS = 200
"""The characters searched around a marker. Several library patterns take quadratic time."""

# The library is imported only for text that has one of these markers, which is rare.
_MARKERS = tuple(
    (detector, re.compile(marker))
    for detector, marker in (
        ("AWSKeyDetector", r"A(?:3T.|BIA|CCA|KIA|SIA)[0-9A-Z]{16}\b"),
        ("AWSKeyDetector", r"""aws.{0,50}['"][0-9a-zA-Z/+]{40}['"]"""),
        ("AzureStorageKeyDetector", r"AccountKey=[\w+/]{86}"),
        ("DiscordBotTokenDetector", r"\.(?<=[\w-]{24}\.)[\w-]{6}\.(?=[\w-]{0,26}\d)[\w-]{27}"),
        ("GitHubTokenDetector", r"gh[pousr]_\w{36}"),
        ("GitLabTokenDetector", r"gl(?:pat|dt|ft|soat|rt|cbt|imt|ptt|agent|oas)-[\w-]{20}"),
        ("GitLabTokenDetector", r"GR1348941"),
        ("MailchimpDetector", r"-us\d(?<=[0-9a-z]{32}-us\d)"),
        ("NpmDetector", r"/:_authToken=[\w-]{36}"),
        ("PypiTokenDetector", r"pypi-AgE[\w-]{70}"),
        ("SendGridDetector", r"SG\.[\w-]{22}\."),
        ("SlackDetector", r"xox[abposr]-\d[\w-]{18}"),
        ("SlackDetector", r"hooks\.slack\.com/services/T\w+/B\w+/\w{20}"),
        ("SquareOAuthDetector", r"sq0csp-[\w-]{43}"),
        ("StripeDetector", r"k_live_\w{24}"),
        ("TelegramBotTokenDetector", r":AA(?<=\d{8}:AA)[\w-]{33}"),
    )
)
_TOKEN_SUFFIX = re.compile(r"[\w-]*", re.ASCII)


def _compile_token_pattern(prefix: str, suffix: str) -> re.Pattern[str]:
    # The literal comes before the look-behind because `re` scans for a leading literal far faster.
    return re.compile(rf"({prefix}(?<![A-Za-z0-9]{prefix}){suffix})", re.ASCII)


_ADDITIONAL_PATTERNS = (
    ("Anthropic API Key", _compile_token_pattern("sk-ant-", r"[a-z]+\d\d-[\w-]{40,}")),
    (
        "OpenAI Token",
        _compile_token_pattern("sk-", r"(?=[\w-]{0,200}[A-Z])(?=[\w-]{0,200}\d)[\w-]{20,}"),
    ),
    ("API Key", _compile_token_pattern("sk-", r"(?:or-v1-)?[0-9a-f]{32,}")),
    ("GitHub Token", _compile_token_pattern("github_pat_", r"\d\w{30,}")),
    ("AWS Access Key", re.compile(r"_access_key\W{1,6}([A-Za-z0-9/+]{40})(?![\w/+])")),
    ("AWS Access Key", re.compile(r"_ACCESS_KEY\W{1,6}([A-Za-z0-9/+]{40})(?![\w/+])")),
    ("Google API Key", _compile_token_pattern("AIza", r"[\w-]{35}")),
    ("npm Token", _compile_token_pattern("npm_", r"[A-Za-z0-9]{36}\b")),
    ("Hugging Face Token", _compile_token_pattern("hf_", r"[A-Za-z0-9]{34}\b")),
    ("Groq API Key", _compile_token_pattern("gsk_", r"[A-Za-z0-9]{40,}")),
    (JWT, _compile_token_pattern("eyJ", r"[\w-]{10,2000}\.eyJ[\w-]{10,}\.[\w-]{20,}")),
)


def find_tokens(text: str) -> Iterator[tuple[str, int, str]]:
    """Yield the kind, offset and value of each token in `text`."""
    for name, marker in _MARKERS:
        for marker_match in marker.finditer(text):
            yield from _run_detector(_load_detectors()[name], text, marker_match.start())
    for kind, pattern in _ADDITIONAL_PATTERNS:
        for match in pattern.finditer(text):
            yield kind, match.start(1), match[1]


def _run_detector(detector: Any, text: str, offset: int) -> Iterator[tuple[str, int, str]]:
    """Yield the tokens that `detector` matches near `offset`."""
    for pattern in detector.denylist:
        for match in pattern.finditer(text, max(offset - SEARCH_RADIUS, 0), offset + SEARCH_RADIUS):
            # A group is the token itself in some patterns, and only its prefix in others.
            start, end = match.span(1 if match.lastindex and len(match[1]) > 20 else 0)
            suffix = _TOKEN_SUFFIX.match(text, end, end + 10 * SEARCH_RADIUS)
            if suffix and not text[max(start - 1, 0) : start].isalnum():
                yield detector.secret_type, start, text[start : suffix.end()]


@cache
def _load_detectors() -> dict[str, Any]:
    classes: Any = get_mapping_from_secret_type_to_class().values()
    return {detector.__name__: detector() for detector in classes}
