"""The HTTP layer of `LocalGitHub`: git's smart protocol, pagination and error injection."""

import json
import os
import subprocess
import traceback
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from tests.hosting.api_validation import (
    ErrorResponse,
    fill_required_fields,
    find_operation,
    validate_request,
    validate_value,
)


@dataclass
class InjectedError:
    """An error response that replaces the next `count` responses of one operation."""

    status: int
    """The HTTP status, or 0 to close the connection without a response."""
    message: str = "Injected error"
    headers: dict = field(default_factory=dict)
    takes_effect: bool = False
    """The server processes the request before it returns the error."""
    count: int = 1


@dataclass
class RecordedRequest:
    """A request that the local GitHub received."""

    operation: str
    """GitHub's operationId, `graphql` or `git`."""
    method: str
    authorization: str | None
    body: dict | None = None
    query: dict = field(default_factory=dict)


class GitHubRequestHandler(BaseHTTPRequestHandler):
    """Validates a request, and passes it to `git http-backend` or to the server's `LocalGitHub`."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def serve_request(self):
        github, url = self.server.github, urlsplit(self.path)
        data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        try:
            if ".git/" in url.path:
                return self.write_response(*self.serve_git(github, url, data))
            with github.lock:
                body = json.loads(data) if data else None
                status, headers, payload = self.serve_api(github, url, body)
        except ErrorResponse as error:
            status, headers, payload = error.status, error.headers, error.body
        except Exception:
            github.violations.append(traceback.format_exc())
            status, headers, payload = 400, {}, {"message": "The request failed validation."}
        content = b"" if status == 204 else json.dumps(payload).encode()
        return self.write_response(status, {"Content-Type": "application/json", **headers}, content)

    do_GET = do_POST = do_PATCH = do_PUT = do_DELETE = serve_request

    def write_response(self, status, headers, content):
        if not status:
            self.close_connection = True
            return
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(content)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def serve_api(self, github, url, body):
        """Record an API request, and return its response or raise an injected error."""
        assert self.headers["X-GitHub-Api-Version"] == "2022-11-28"
        assert self.headers["User-Agent"]
        if url.path == urlsplit(github.graphql_url).path:
            operation, parameters = {"id": "graphql"}, {}
        else:
            assert url.path.startswith(github.api_prefix), url.path
            path = url.path.removeprefix(github.api_prefix)
            operation, parameters = find_operation(self.command, path)
        authorization, query = self.headers["Authorization"], dict(parse_qsl(url.query))
        request = RecordedRequest(operation["id"], self.command, authorization, body, query)
        github.requests.append(request)
        error = github.injected_errors.get(request.operation)
        if not error or not error.count:
            return self.execute_operation(github, operation, parameters, request)
        error.count -= 1
        if error.takes_effect:
            self.execute_operation(github, operation, parameters, request)
        raise ErrorResponse(error.status, error.message, headers=error.headers)

    def execute_operation(self, github, operation, parameters, request):
        """Execute `request`, and return the status, the headers and one page of the payload."""
        github.authorize_request(request)
        if request.operation == "graphql":
            return 200, {}, github.execute_graphql(request.body)
        validate_request(operation, request.query, request.body)
        parameters = {name: unquote(value) for name, value in parameters.items()}
        payload = github.execute_rest_request(request, parameters)
        headers = {}
        if isinstance(payload, list):
            page_size = min(int(request.query.get("per_page", 30)), github.page_size)
            page = int(request.query.get("page", 1))
            if len(payload) > page * page_size:
                next_query = urlencode(request.query | {"page": page + 1})
                next_url = f"{github.url}{urlsplit(self.path).path}?{next_query}"
                headers["Link"] = f'<{next_url}>; rel="next"'
            payload = payload[(page - 1) * page_size : page * page_size]
        if operation["reply"] and not github.omit_placeholder_fields:
            payload = fill_required_fields(operation["reply"], payload)
            validate_value(operation["reply"], payload)
        return operation["status"], headers, payload

    def serve_git(self, github, url, data):
        """Run `git http-backend` as a CGI program, and return its status, headers and content."""
        request = RecordedRequest("git", self.command, self.headers["Authorization"])
        github.requests.append(request)
        if not github.is_git_authorized(request, is_push="receive-pack" in self.path):
            return 401, {"WWW-Authenticate": 'Basic realm="GitHub"'}, b""
        env = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(github.directory),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "PATH_INFO": url.path,
            "QUERY_STRING": url.query,
            "REQUEST_METHOD": self.command,
            "REMOTE_USER": "user",
        }
        process = subprocess.run(["git", "http-backend"], input=data, env=env, capture_output=True)
        header_block, _, content = process.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in header_block.decode().splitlines())
        return int(headers.pop("Status", "200")[:3]), headers, content
