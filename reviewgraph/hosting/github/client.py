"""An HTTP client for GitHub's REST and GraphQL APIs, with pagination, rate limits and retries."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, Self

import httpx2

from reviewgraph.errors import ReviewgraphError
from reviewgraph.hosting.github.address import GitHubServer
from reviewgraph.text.masking import mask_secrets

API_VERSION = "2022-11-28"
MAX_BODY_LENGTH = 65_536
"""GitHub's limit on the characters in the body of a comment or pull request."""
MAX_ATTEMPTS = 4
MAX_RATE_LIMIT_WAIT_SECONDS = 300
"""The maximum total time that one request waits for rate limits."""
ABUSE_LIMIT_PATTERN = re.compile(r'"code": ?"abuse"|submitted too quickly')


class GitHubError(ReviewgraphError):
    """A request to GitHub failed. `status_code` is the HTTP error status, or 0 if there is none."""

    def __init__(self, message: str, status_code: int = 0) -> None:
        super().__init__(mask_secrets(message))
        self.status_code = status_code


class GitHubUnavailableError(GitHubError):
    """A 5xx response or a connection error. The request may or may not have taken effect."""


class ForbiddenError(GitHubError):
    """A 403 response other than a rate limit: the token lacks a permission."""


class UnprocessableError(GitHubError):
    """A 422 response other than a rate limit: GitHub rejected the request's content."""


class GitHubRateLimitError(GitHubError):
    """A request is still rate-limited after `MAX_RATE_LIMIT_WAIT_SECONDS` or `MAX_ATTEMPTS`."""


class GitHubClient:
    """A client for one GitHub server. Use it as a context manager.

    `on_progress` receives a message before the client waits for a rate limit.
    """

    def __init__(
        self, server: GitHubServer, token: str | None, on_progress: Callable[[str], None]
    ) -> None:
        self.server = server
        self.token = token
        self._on_progress = on_progress
        headers = {
            "Accept": "application/vnd.github+json",
            "X-GitHub-Api-Version": API_VERSION,
            "User-Agent": "reviewgraph",
        }
        if token:
            headers["Authorization"] = f"Bearer {token}"
        self._http = httpx2.Client(headers=headers, timeout=httpx2.Timeout(60, connect=10))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    def get_resource(self, path: str) -> Any:
        return _parse_json(self._send_idempotent_request("GET", self.server.api + path))

    def iter_items(self, path: str, **query: str) -> Iterator[Any]:
        """Yield the items of every page of the list at `path`."""
        url = first_url = httpx2.URL(self.server.api + path, params=query | {"per_page": "100"})
        while True:
            response = self._send_idempotent_request("GET", str(url))
            yield from _parse_json(response)
            if "next" not in response.links:
                return
            # Use only the link's query parameters, so that the token is sent to no other host.
            url = first_url.copy_merge_params(httpx2.URL(response.links["next"]["url"]).params)

    def update_resource(self, path: str, body: object) -> Any:
        return _parse_json(self._send_idempotent_request("PATCH", self.server.api + path, body))

    def delete_resource(self, path: str) -> None:
        self._send_idempotent_request("DELETE", self.server.api + path)

    def create_resource(self, path: str, body: object, find_created: Callable[[], Any]) -> Any:
        """POST `body` to `path` without creating a duplicate, and return the resource.

        After a `GitHubUnavailableError`, return the result of `find_created` if it is truthy,
        since the request took effect. Otherwise retry.
        """
        attempt = 0
        while True:
            attempt += 1
            try:
                return _parse_json(self._send_request("POST", self.server.api + path, body))
            except GitHubUnavailableError:
                time.sleep(attempt)
                if created := find_created():
                    return created
                if attempt == MAX_ATTEMPTS:
                    raise

    def execute_graphql(self, query: str, **variables: object) -> Any:
        """Execute `query` and return its data. It may be retried, so it must be idempotent."""
        body = {"query": query, "variables": variables}
        payload = _parse_json(self._send_idempotent_request("POST", self.server.graphql, body))
        if payload.get("errors") or not payload.get("data"):
            raise GitHubError(f"GitHub's GraphQL API returned an error: {_format_errors(payload)}")
        return payload["data"]

    def _send_idempotent_request(
        self, method: str, url: str, body: object = None
    ) -> httpx2.Response:
        """Send a request, and retry it after a `GitHubUnavailableError`."""
        for attempt in range(1, MAX_ATTEMPTS):
            with suppress(GitHubUnavailableError):
                return self._send_request(method, url, body)
            time.sleep(0.25 * attempt**2)
        return self._send_request(method, url, body)

    def _send_request(self, method: str, url: str, body: object) -> httpx2.Response:
        """Send a request, and retry it only after a rate limit. Raise for an error status."""
        total_delay = 0.0
        for attempt in range(MAX_ATTEMPTS):
            try:
                # httpx2 drops the token when a redirect leaves the host.
                response = self._http.request(
                    method, url, json=body, follow_redirects=method == "GET"
                )
            except httpx2.HTTPError as error:
                raise GitHubUnavailableError(
                    f"No response from {self.server.api}: {error}."
                ) from error
            delay = _get_rate_limit_delay(response, attempt)
            if delay is None:
                _raise_for_status(response)
                return response
            total_delay += delay
            if total_delay > MAX_RATE_LIMIT_WAIT_SECONDS or attempt == MAX_ATTEMPTS - 1:
                break
            self._on_progress(f"GitHub's rate limit is reached; waiting {delay:.0f} s.")
            time.sleep(delay)
        hint = "" if self.token else " Set GITHUB_TOKEN for a higher one."
        minutes = (delay or 0) // 60 + 1
        raise GitHubRateLimitError(f"GitHub's rate limit lasts about {minutes:.0f} min more.{hint}")


def _raise_for_status(response: httpx2.Response) -> None:
    """Raise the `GitHubError` subclass for the status of `response`, unless it is a success."""
    if response.is_success:
        return
    try:
        reason = _format_errors(response.json())
    except ValueError, AttributeError:
        reason = response.reason_phrase
    status_code = response.status_code
    message = f"GitHub responded with {status_code}: {reason.rstrip('.')}."
    if status_code >= 500:
        raise GitHubUnavailableError(message, status_code)
    if status_code == 403:
        raise ForbiddenError(message, status_code)
    if status_code == 422:
        raise UnprocessableError(message, status_code)
    raise GitHubError(message, status_code)


def _get_rate_limit_delay(response: httpx2.Response, attempt: int) -> float | None:
    """Return the seconds to wait before a retry, or None if `response` is not a rate limit."""
    headers, status_code = response.headers, response.status_code
    is_graphql_limit = response.url.path.endswith("/graphql") and '"RATE_LIMIT' in response.text
    # Creating content too fast can also cause a 422, which must not count as a rejected comment.
    is_abuse_limit = status_code == 422 and bool(ABUSE_LIMIT_PATTERN.search(response.text))
    if status_code not in (403, 429) and not (is_graphql_limit or is_abuse_limit):
        return None
    if headers.get("retry-after", "").isdecimal():
        return float(headers["retry-after"])
    reset_time = headers.get("x-ratelimit-reset", "")
    if headers.get("x-ratelimit-remaining") == "0" and reset_time.isdecimal():
        return max(0, int(reset_time) + 1 - time.time())
    if is_abuse_limit or status_code == 429 or "rate limit" in response.text.lower():
        return 60.0 * (1 << attempt)
    return None


def _parse_json(response: httpx2.Response) -> Any:
    try:
        return response.json()
    except ValueError:
        raise GitHubError(
            f"{response.url.host} did not respond with JSON. Check GITHUB_API_URL."
        ) from None


def _format_errors(payload: dict[str, Any]) -> str:
    """Join the message and the errors of a REST or GraphQL response into one truncated string."""
    parts = [payload.get("message")]
    for error in payload.get("errors") or ():
        if isinstance(error, dict):
            parts.append(error.get("message") or f"{error.get('field')} is {error.get('code')}")
        else:
            parts.append(error)
    return "; ".join(str(part) for part in parts if part)[:500]
