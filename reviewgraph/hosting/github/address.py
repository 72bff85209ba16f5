"""Identify the GitHub server, project and pull request, and find the token for that server."""

import os
import re
import subprocess
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import urlsplit

from reviewgraph.errors import UsageError
from reviewgraph.records import Record

PUBLIC_HOST = "github.com"
PROJECT_PATTERN = r"\w[\w.-]*/(?!\.\.?(?![\w.-]))[\w.-]+"
"""Matches `owner/repo`, where `repo` is neither `.` nor `..`."""
NUMBER_PATTERN = r"(?P<number>[1-9][0-9]{0,8})"
SHORT_REFERENCE = re.compile(rf"(?:(?P<project>{PROJECT_PATTERN})?#)?{NUMBER_PATTERN}", re.ASCII)
PULL_REQUEST_URL = re.compile(
    r"(?:https?://)?(?P<host>[\w.-]+(?::\d+)?)"
    rf"/(?P<project>{PROJECT_PATTERN})/pull/{NUMBER_PATTERN}(?:[/?#].*)?",
    re.ASCII | re.IGNORECASE,
)
REMOTE_URL = re.compile(
    r"(?:(?P<scheme>\w+)://)?(?:[^/]*@)?(?P<host>\w[\w.-]*)"
    r"(?(scheme)(?P<port>:\d+)?/|:/?)"
    rf"(?:.*/)?(?P<project>{PROJECT_PATTERN}?)(?:\.git)?/?",
    re.ASCII,
)


class GitHubServer(Record):
    """The endpoints of github.com or of a GitHub Enterprise installation."""

    host: str
    """The host of the web pages and git repositories."""
    api: str
    """The base URL of the REST API."""
    graphql: str
    """The URL of the GraphQL API."""


class HostedProject(NamedTuple):
    """The host and project that a git remote URL points to."""

    host: str
    name: str
    """The project, as `owner/repo`."""


class PullRequestAddress(Record):
    """Identifies a pull request. Its string form is `owner/repo#number`."""

    server: GitHubServer
    project: str
    number: int

    def __str__(self) -> str:
        return f"{self.project}#{self.number}"

    @property
    def project_path(self) -> str:
        """The project's path in the REST API."""
        return f"/repos/{self.project}"

    @property
    def pull_request_path(self) -> str:
        """The pull request's path in the REST API."""
        return f"{self.project_path}/pulls/{self.number}"


def parse_address(target: str, remote_urls: Sequence[str]) -> PullRequestAddress:
    """Parse `target`, which is `1234`, `owner/repo#1234` or the URL of a pull request.

    `detect_project` supplies the server and the project if `target` omits them.
    """
    if match := SHORT_REFERENCE.fullmatch(target.strip()):
        server, project = detect_project(remote_urls, match["project"])
    elif match := PULL_REQUEST_URL.fullmatch(target.strip()):
        server, project = _resolve_server(_normalize_host(match["host"])), match["project"]
    else:
        raise UsageError(
            f"{target[:100]!r} names no pull request. Pass 1234, owner/repo#1234 or its URL."
        )
    return PullRequestAddress(server=server, project=project, number=int(match["number"]))


def detect_project(
    remote_urls: Sequence[str], project: str | None = None
) -> tuple[GitHubServer, str]:
    """Return the server and the `owner/repo` of the current repository.

    `project` takes precedence, then the GITHUB_* variables, then the first hosted remote. A remote
    whose host contains "github" is preferred.
    """
    remote = min(
        filter(None, map(parse_remote_url, remote_urls)),
        key=lambda candidate: "github" not in candidate.host,
        default=HostedProject(PUBLIC_HOST, ""),
    )
    project = project or os.environ.get("GITHUB_REPOSITORY") or remote.name
    if not re.fullmatch(PROJECT_PATTERN, project, re.ASCII):
        raise UsageError(
            "Cannot determine the GitHub repository. "
            "Add it as a remote, or set GITHUB_REPOSITORY to owner/repo."
        )
    return _read_configured_server() or _build_server(remote.host), project


def parse_remote_url(remote_url: str) -> HostedProject | None:
    """Return the host and project of `remote_url`, or None if it is a local path."""
    match = REMOTE_URL.fullmatch(remote_url)
    if not match or match["scheme"] == "file":
        return None
    if match["scheme"] in ("http", "https"):
        host = _normalize_host(match["host"] + (match["port"] or ""))
    elif re.fullmatch(r"github(\.com)?([-_]\w+)?", match["host"]):
        host = PUBLIC_HOST  # An SSH alias for a second account, such as github.com-work.
    else:
        host = _normalize_host(match["host"])
    return HostedProject(host, match["project"])


def find_token(server: GitHubServer) -> str | None:
    """Return the token for `server` from the environment or from `gh`, or None.

    A URL or a remote can name any host, so a token variable applies to only one server.
    """
    variable_names = []
    if server.api == (_read_configured_server() or _build_server(PUBLIC_HOST)).api:
        variable_names += ["GITHUB_TOKEN", "GH_TOKEN"]
    if server.host == os.environ.get("GH_HOST"):
        variable_names += ["GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN"]
    for name in variable_names:
        if token := os.environ.get(name, "").strip():
            if not re.fullmatch(r"[!-~]+", token):
                raise UsageError(
                    f"{name} contains whitespace, control or non-ASCII characters. Set it again."
                )
            return token
    # If its environment contains a token, gh returns that token for any host.
    env = {name: value for name, value in os.environ.items() if not name.endswith("_TOKEN")}
    command = ["gh", "auth", "token", "--hostname", server.host]
    try:
        stored_token = subprocess.check_output(
            command, env=env, text=True, stderr=subprocess.DEVNULL, timeout=20
        )
    except OSError, subprocess.SubprocessError:
        return None
    return stored_token.strip() or None


def format_token_hint(server: GitHubServer) -> str:
    """Return a sentence that tells the user how to provide a token for `server`."""
    if server.host == PUBLIC_HOST or _read_configured_server():
        return "Set GITHUB_TOKEN, or run `gh auth login`."
    return (
        f"Run `gh auth login --hostname {server.host}`, "
        f"or set GITHUB_TOKEN and GITHUB_API_URL={server.api}."
    )


def _resolve_server(host: str) -> GitHubServer:
    """Return the server for a pull request URL on `host`. Raise if GITHUB_API_URL conflicts."""
    server = _read_configured_server() or _build_server(host)
    is_proxy = server.api != _build_server(server.host).api and not server.api.endswith("/api/v3")
    if host != server.host and not (is_proxy and host == PUBLIC_HOST):
        raise UsageError(
            f"That pull request is on {host}, but GITHUB_API_URL is for {server.host}. Unset it."
        )
    return server


def _read_configured_server() -> GitHubServer | None:
    """Return the server that the GITHUB_*_URL variables specify, or None if they are unset."""
    api_url = os.environ.get("GITHUB_API_URL", "").strip().rstrip("/")
    if not api_url:
        return None
    if not re.fullmatch(r"https?://[\w.-]+(:\d{1,5})?(/[\w./-]*)?", api_url, re.ASCII):
        raise UsageError("GITHUB_API_URL must look like https://HOST/api/v3.")
    web_host = urlsplit(os.environ.get("GITHUB_SERVER_URL", "")).netloc
    return GitHubServer(
        host=_normalize_host(web_host or urlsplit(api_url).netloc.removeprefix("api.")),
        api=api_url,
        graphql=os.environ.get("GITHUB_GRAPHQL_URL") or _build_graphql_url(api_url),
    )


def _build_server(host: str) -> GitHubServer:
    is_cloud = host == PUBLIC_HOST or host.endswith(".ghe.com")
    api_url = f"https://api.{host}" if is_cloud else f"https://{host}/api/v3"
    return GitHubServer(host=host, api=api_url, graphql=_build_graphql_url(api_url))


def _build_graphql_url(api_url: str) -> str:
    return f"{api_url.removesuffix('/v3')}/graphql"


def _normalize_host(host: str) -> str:
    return PUBLIC_HOST if host.lower() in ("www.github.com", "ssh.github.com") else host.lower()
