"""A fake GitHub on loopback that serves one repository over git's HTTP protocol, REST and GraphQL.

    with LocalGitHub(directory, source) as github:  # source: a repository with a `main` branch
        github.push_pull_request(source, "change")  # opens pull request 1, or pushes to it
        clone = github.create_clone(directory / "clone", depth=1)
        cli(clone, "pr", "1", "--post", env=github.env)
        github.reviews, github.inline, github.comments, github.pulls

Requests and responses are validated against GitHub's published schemas, and leaving the block fails
if one was invalid. `github.injected_errors[operationId] = InjectedError(...)` injects an error.
"""

import base64
import itertools
import re
import subprocess
import threading
from http.server import ThreadingHTTPServer

import graphql

from tests.hosting.api_validation import (
    ErrorResponse,
    UnprocessableResponse,
    load_graphql_schema,
    validate_anchor,
)
from tests.hosting.http_handler import GitHubRequestHandler

TOKEN = "local-token-0123456789"
BOT_LOGIN = "github-actions[bot]"
FORBIDDEN_MESSAGE = "Resource not accessible by integration"


def run_git(directory, *arguments):
    command = ["git", "-C", directory, "-c", "core.quotePath=false", *arguments]
    return subprocess.check_output(command, stderr=subprocess.PIPE, text=True).strip("\n")


def build_user(login):
    return {"login": login, "type": "Bot" if login.endswith("[bot]") else "User"}


class LocalGitHub:
    """The state of the fake server. Tests read and set its attributes directly."""

    def __init__(self, directory, source, project="acme/shop", enterprise=False):
        self.directory, self.project = directory, project
        self.bare = directory / f"{project}.git"
        """The path of the project's bare repository."""
        self.bare.mkdir(parents=True)
        run_git(self.bare, "init", "--bare", "--template=", "--initial-branch=main")
        run_git(self.bare, "fetch", source, "main:main")
        self.login = BOT_LOGIN
        """The login that `TOKEN` belongs to."""
        self.permissions = {"pull-requests"}
        """The token's write permissions: `pull-requests`, `contents`."""
        self.maintainers = {"maintainer"}
        self.is_private = False
        self.omit_placeholder_fields = False
        """Omit the response fields that the schema requires but this server does not model."""
        self.page_size = 100
        self.max_body_length = 65_536
        self.has_pending_review = False
        self.rejected_lines = set()
        self.pulls, self.injected_errors = {}, {}
        self.reviews, self.inline, self.comments = [], [], []
        self.resolved = {}
        """The login that resolved a thread, by the id of its first comment."""
        self.thumbs_down = {}
        """The logins that reacted with a thumbs-down, by comment id."""
        self.requests, self.violations = [], []
        self.lock = threading.RLock()
        self._comment_ids = itertools.count(3_000_000_000)
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), GitHubRequestHandler)
        self._http.github = self
        self.url = f"http://127.0.0.1:{self._http.server_port}"
        self.api_prefix = "/api/v3" if enterprise else ""
        self.graphql_url = self.url + ("/api/graphql" if enterprise else "/graphql")
        self.clone_url = f"{self.url}/{project}.git"
        self.env = {"GITHUB_API_URL": self.url + self.api_prefix, "GITHUB_TOKEN": TOKEN}

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()
        assert not self.violations, self.violations[0]

    @property
    def writes(self):
        """The REST requests received so far, except GET requests."""
        return [
            request
            for request in self.requests
            if request.method != "GET" and request.operation not in ("git", "graphql")
        ]

    def push_pull_request(
        self, source, ref, number=1, *, fork=False, title="Change the shop", body=None
    ):
        """Open or update pull request `number` with `ref` of `source`, and return its head.

        Only refs/pull/N/head points to the commits, as for a fork.
        """
        run_git(self.bare, "fetch", source, f"+{ref}:refs/pull/{number}/head")
        project = "fork/shop" if fork else self.project
        self.pulls.setdefault(number, {"title": title, "body": body, "head": ref, "from": project})
        return run_git(self.bare, "rev-parse", f"refs/pull/{number}/head")

    def create_clone(self, path, depth=None):
        options = [f"--depth={depth}"] if depth else []
        run_git(self.directory, "clone", *options, self.bare.as_uri(), path)
        run_git(path, "remote", "set-url", "origin", self.clone_url)
        return path

    def add_comment(self, collection, login, **fields):
        """Append a comment by `login` to `collection`: `inline`, `comments` or `reviews`."""
        comment_id = next(self._comment_ids)
        comment = {
            "id": comment_id,
            "node_id": f"C_{comment_id}",
            "html_url": f"{self.url}/c/{comment_id}",
            "user": build_user(login),
            **fields,
        }
        collection.append(comment)
        return comment

    def is_git_authorized(self, request, *, is_push):
        credentials = base64.b64decode((request.authorization or " ").split(" ")[1]).decode()
        has_token = credentials.endswith(f":{TOKEN}")
        if is_push:
            return has_token and "contents" in self.permissions
        return has_token or not self.is_private

    def authorize_request(self, request):
        """Raise GitHub's error response if the token of `request` does not permit it."""
        if request.authorization is None and request.method == "GET":
            if self.is_private:
                raise ErrorResponse(404, "Not Found")
        elif request.authorization != f"Bearer {TOKEN}":
            raise ErrorResponse(401, "Bad credentials")
        if request in self.writes and "pull-requests" not in self.permissions:
            raise ErrorResponse(403, FORBIDDEN_MESSAGE)

    def execute_rest_request(self, request, parameters):
        """Return the response payload for `request`, whose path contains `parameters`."""
        number = int(parameters.get("pull_number") or parameters.get("issue_number") or 0)
        project = self.project
        if "repo" in parameters:
            project = f"{parameters['owner']}/{parameters['repo']}"
        if project.lower() != self.project or (number and number not in self.pulls):
            raise ErrorResponse(404, "Not Found")
        body = request.body or {}
        for item in (body, *body.get("comments", ())):
            if len(item.get("body", "")) > self.max_body_length:
                raise UnprocessableResponse({"field": "body", "message": "Body is too long"})
        collection = self.comments if request.operation.startswith("issues") else self.inline
        comment_id = int(parameters.get("comment_id", 0))
        matching_comments = [comment for comment in collection if comment["id"] == comment_id]
        match request.operation:
            case "users/get-authenticated" if self.login.endswith("[bot]"):
                raise ErrorResponse(403, FORBIDDEN_MESSAGE)
            case "users/get-authenticated":
                return build_user(self.login)
            case "repos/get":
                return self._build_repository(self.project)
            case "repos/get-collaborator-permission-level":
                is_maintainer = parameters["username"] in self.maintainers
                return {"permission": "write" if is_maintainer else "read"}
            case "pulls/get":
                return self._build_pull_request(number)
            case "pulls/list":
                branch = request.query["head"].split(":")[1]
                numbers = [key for key, pull in self.pulls.items() if pull["head"] == branch]
                return list(map(self._build_pull_request, numbers))
            case "pulls/create":
                return self._create_pull_request(body)
            case "pulls/list-files":
                patches = self._compute_patches(f"refs/pull/{number}/head").items()
                return [{"filename": path, "patch": patch} for path, patch in patches][:3000]
            case "pulls/create-review":
                return self._create_review(number, body)
            case "pulls/list-review-comments":
                return [
                    self._attach_reactions(comment)
                    for comment in self.inline
                    if comment["pull_request_url"] == str(number)
                ]
            case "reactions/list-for-pull-request-review-comment":
                logins = self.thumbs_down.get(comment_id, ())
                return [{"content": "-1", "user": build_user(login)} for login in logins]
            case "issues/list-comments":
                return [comment for comment in self.comments if comment["issue_url"] == str(number)]
            case "issues/create-comment":
                return self.add_comment(self.comments, self.login, issue_url=str(number), **body)
            case "issues/update-comment" | "pulls/update-review-comment":
                (comment,) = matching_comments
                assert comment["user"]["login"] == self.login, "edited another user's comment"
                comment.update(body)
                return comment
            case "issues/delete-comment" | "pulls/delete-review-comment":
                if not matching_comments:
                    raise ErrorResponse(404, "Not Found")
                (comment,) = matching_comments
                assert comment["user"]["login"] == self.login, "deleted another user's comment"
                return collection.remove(comment)
        raise AssertionError(request.operation)

    def execute_graphql(self, body):
        def list_threads(_, first, after="0"):
            assert first <= 100
            root_ids = [comment["id"] for comment in self.inline if "in_reply_to_id" not in comment]
            start = int(after or 0)
            end = start + min(first, self.page_size)
            return {
                "nodes": list(map(self._build_thread, root_ids[start:end])),
                "pageInfo": {"hasNextPage": end < len(root_ids), "endCursor": str(end)},
            }

        def update_thread(info, input):
            if "contents" not in self.permissions:
                raise graphql.GraphQLError(FORBIDDEN_MESSAGE)
            comment_id = int(input["threadId"].removeprefix("T_"))
            self.resolved.pop(comment_id, None)
            if info.field_name == "resolveReviewThread":
                self.resolved[comment_id] = self.login
            return {"thread": self._build_thread(comment_id)}

        root = {
            "viewer": {"login": self.login},
            "repository": {"pullRequest": {"reviewThreads": list_threads}},
            "resolveReviewThread": update_thread,
            "unresolveReviewThread": update_thread,
        }
        result = graphql.graphql_sync(
            load_graphql_schema(), body["query"], root, variable_values=body["variables"]
        )
        errors = result.errors or ()
        assert all(error.message == FORBIDDEN_MESSAGE for error in errors), errors
        return result.formatted

    def _build_thread(self, comment_id):
        login = self.resolved.get(comment_id)
        return {
            "id": f"T_{comment_id}",
            "isResolved": bool(login),
            "resolvedBy": {"login": login} if login else None,
            "comments": {"nodes": [{"id": f"C_{comment_id}"}]},
        }

    def _attach_reactions(self, comment):
        return comment | {"reactions": {"-1": len(self.thumbs_down.get(comment["id"], ()))}}

    def _build_repository(self, name):
        return {"full_name": name, "clone_url": f"{self.url}/{name}.git", "default_branch": "main"}

    def _build_pull_request(self, number):
        pull = self.pulls[number]
        base, head = run_git(self.bare, "rev-parse", "main", f"refs/pull/{number}/head").split()
        return {
            "number": number,
            "state": pull.get("state", "open"),
            "title": pull["title"],
            "body": pull["body"],
            "html_url": f"{self.url}/{self.project}/pull/{number}",
            "head": {
                "ref": pull["head"],
                "sha": head,
                "repo": self._build_repository(pull["from"]),
            },
            "base": {
                "ref": pull.get("base", "main"),
                "sha": pull.get("base_sha", base),
                "repo": self._build_repository(self.project),
            },
        }

    def _create_pull_request(self, body):
        if any(pull["head"] == body["head"] for pull in self.pulls.values()):
            raise UnprocessableResponse({"message": "A pull request already exists"})
        branches = run_git(self.bare, "branch", "--format=%(refname:short)").split()
        for field in ("base", "head"):
            if body[field] not in branches:
                raise UnprocessableResponse({"field": field, "code": "invalid"})
        if len(body["title"]) > 256:
            raise UnprocessableResponse({"message": "title is too long"})
        number = max(self.pulls, default=0) + 1
        self.push_pull_request(
            self.bare, body["head"], number, title=body["title"], body=body.get("body")
        )
        self.pulls[number]["base"] = body["base"]
        return self._build_pull_request(number)

    def _compute_patches(self, head):
        """Return the patch of every file that `head` changes relative to `main`, by path."""
        diff = run_git(self.bare, "diff", "--no-color", "-M", f"main...{head}")
        files = re.findall(r"(?ms)^--- (.*?)\t?\n\+\+\+ (.*?)\t?\n(.*?)(?=\ndiff --git |\Z)", diff)
        return {(old if new == "/dev/null" else new)[2:]: patch for old, new, patch in files}

    def _create_review(self, number, body):
        assert body["event"] == "COMMENT" and body["body"]
        if self.has_pending_review:
            raise UnprocessableResponse("User can only have one pending review per pull request")
        commit = body["commit_id"]
        if commit not in run_git(self.bare, "rev-list", f"main..refs/pull/{number}/head"):
            raise UnprocessableResponse("The commitOID is not part of the pull request")
        patches = self._compute_patches(commit)
        for comment in body["comments"]:
            validate_anchor(comment, patches)
            if comment["line"] in self.rejected_lines:
                raise UnprocessableResponse("Line could not be resolved")
        shared_fields = {"commit_id": commit, "pull_request_url": str(number)}
        for comment in body["comments"]:
            self.add_comment(self.inline, self.login, **comment, **shared_fields)
        return self.add_comment(self.reviews, self.login, body=body["body"], **shared_fields)
