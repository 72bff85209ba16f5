"""Select the git remote through which to fetch from and push to a GitHub project."""

from typing import NamedTuple

from reviewgraph.errors import UsageError
from reviewgraph.git.remote import get_remote_url, list_remotes
from reviewgraph.git.repository import Repository
from reviewgraph.hosting.github.address import parse_remote_url
from reviewgraph.hosting.github.client import GitHubClient


class AuthenticatedRemote(NamedTuple):
    """A git remote and the token to send to it."""

    name_or_url: str
    token: str | None
    """None unless the remote is on the host that the token belongs to."""


def read_remote_urls(repository: Repository, preferred_name: str) -> dict[str, str]:
    """Return the URL of every remote by name, with `preferred_name` first."""
    names = sorted(list_remotes(repository), key=lambda name: name != preferred_name)
    return {name: url for name in names if (url := get_remote_url(repository, name))}


def select_remote(
    repository: Repository, client: GitHubClient, project_names: set[str], clone_url: str
) -> AuthenticatedRemote:
    """Return a remote that points to the project, or else a local mirror, or else `clone_url`.

    `project_names` contains the requested name and the current name, which differ after a rename.
    Raise `UsageError` if `repository` is a clone of neither the project nor a fork of it.
    """
    project_names = {name.lower() for name in project_names}
    urls = read_remote_urls(repository, "origin")
    hosted = {remote: project for remote, url in urls.items() if (project := parse_remote_url(url))}
    matching = [remote for remote in hosted if hosted[remote].name.lower() in project_names]
    matching.sort(key=lambda remote: hosted[remote].host != client.server.host)
    mirrors = [remote for remote in urls if remote not in hosted]
    name_suffixes = tuple("/" + name.partition("/")[2] for name in project_names)
    is_fork = any(project.name.lower().endswith(name_suffixes) for project in hosted.values())
    if urls and not (matching or mirrors or is_fork):
        raise UsageError(
            f"This is not a clone of {min(project_names)}. "
            f"Run the command in one, or run `git remote add upstream {clone_url}`."
        )
    name_or_url = (matching or mirrors or [clone_url])[0]
    target = parse_remote_url(repository.git("ls-remote", "--get-url", "--", name_or_url))
    is_token_host = target is not None and target.host == client.server.host
    return AuthenticatedRemote(name_or_url, client.token if is_token_host else None)
