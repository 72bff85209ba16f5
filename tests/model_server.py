"""A scripted OpenAI server on loopback, as strict as the real ones, for both APIs.

    def script(request):                        # called on the connection's thread, so it may wait
        if request.role == "finder":
            return submit(findings=[])
        if request.turn == 1:
            return call("read", path="app.py")  # or a list of calls; a str is a prose reply
        return fault(500) if "boom" in request.last_result else submit(verdict="unsure")

    model.script = script
    cli(repo, "review", env=model.env)          # Chat Completions; or model.responses_env
    assert len(model.list_requests("finder")) == 4

tests/model_request.py defines the properties of `request`.
The fixture fails its test if the script raised or a request violated the API's rules.
Without pytest: `with ModelServer(script) as model`.
"""

import json
import sys
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.model_request import Request
from tests.model_rules import InvalidRequestError, check_request

KEY = "scripted-key-0123456789"


@dataclass
class Call:
    """A tool call that a script returns."""

    name: str
    arguments: dict | str
    """A str is sent as it is, so that it can be invalid JSON."""


@dataclass
class Reply:
    """A successful reply that a script returns, for either API."""

    calls: list[Call] = field(default_factory=list)
    text: str = ""
    refusal: str = ""
    truncation_reason: str = ""
    """`length` or `content_filter`."""
    usage: dict | None = field(default_factory=dict)
    """Overrides for `input`, `output`, `cached` and `written`. None sends no usage at all."""


@dataclass
class RawResponse:
    """An HTTP response that is sent unchanged."""

    body: str | dict | list
    status: int = 200
    headers: dict = field(default_factory=dict)
    """A Content-Length larger than the body simulates a truncated response."""


HANG_UP = RawResponse("", 0)


def make_tool_call(name, /, **arguments):
    return Call(name, arguments)


def make_submit_call(**arguments):
    return Call("submit", arguments)


def make_error_response(
    status, message="Scripted fault.", *, type="server_error", code=None, retry_after=None
):
    headers = {} if retry_after is None else {"Retry-After": str(retry_after)}
    return RawResponse({"error": {"message": message, "type": type, "code": code}}, status, headers)


def make_rate_limit_response(retry_after=0):
    return make_error_response(
        429, "Slow down.", type="tokens", code="rate_limit_exceeded", retry_after=retry_after
    )


def make_no_credit_response():
    return make_error_response(
        429, "No credit.", type="insufficient_quota", code="credit_balance_exhausted"
    )


def make_overflow_response():
    return make_error_response(
        400, "Too long.", type="invalid_request_error", code="context_length_exceeded"
    )


def _encode_function(tool_call):
    arguments = tool_call.arguments
    encoded = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return {"name": tool_call.name, "arguments": encoded}


def _build_body(request, reply, serial):
    calls = [
        (f"call_{serial}_{index}", _encode_function(tool_call))
        for index, tool_call in enumerate(reply.calls)
    ]
    output = 1 + (len(reply.text) + sum(len(function["arguments"]) for _, function in calls)) // 4
    counts = {"input": request.size // 4, "output": output, "cached": 0, "written": 0}
    counts |= reply.usage or {}
    details = {"cached_tokens": counts["cached"], "cache_write_tokens": counts["written"]}
    if request.api == "chat":
        body, names = _build_chat_body(reply, calls, serial), ("prompt_tokens", "completion_tokens")
    else:
        body, names = _build_responses_body(reply, calls, serial), ("input_tokens", "output_tokens")
    usage = {names[0]: counts["input"], names[1]: counts["output"], f"{names[0]}_details": details}
    usage["total_tokens"] = counts["input"] + counts["output"]
    return body | {"model": request.model, "usage": None if reply.usage is None else usage}


def _build_chat_body(reply, calls, serial):
    message = {"role": "assistant", "content": reply.text or None, "refusal": reply.refusal or None}
    if calls:
        extra = {"google": {"thought_signature": f"signed-{serial}"}}
        message["tool_calls"] = [
            {"id": call_id, "type": "function", "function": function, "extra_content": extra}
            for call_id, function in calls
        ]
    finish_reason = reply.truncation_reason or ("tool_calls" if calls else "stop")
    choice = {"index": 0, "message": message, "finish_reason": finish_reason}
    return {
        "id": f"chatcmpl-{serial}",
        "object": "chat.completion",
        "created": 0,
        "choices": [choice],
    }


def _build_responses_body(reply, calls, serial):
    output = [{"type": "reasoning", "id": f"rs_{serial}", "summary": [], "encrypted_content": "x"}]
    parts = [{"type": "output_text", "text": reply.text, "annotations": []}] if reply.text else []
    parts += [{"type": "refusal", "refusal": reply.refusal}] if reply.refusal else []
    if parts:
        message = {"type": "message", "id": f"msg_{serial}", "role": "assistant", "content": parts}
        output.append(message | {"status": "completed", "phase": "commentary"})
    output += [
        {"type": "function_call", "id": f"fc_{call_id}", "call_id": call_id} | function
        for call_id, function in calls
    ]
    reason = reply.truncation_reason.replace("length", "max_output_tokens")
    return {
        "id": f"resp_{serial}",
        "object": "response",
        "status": "incomplete" if reason else "completed",
        "incomplete_details": {"reason": reason} if reason else None,
        "output": output,
    }


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        content = self.rfile.read(length := int(self.headers["Content-Length"]))
        api = {"/v1/responses": "responses", "/v1/chat/completions": "chat"}.get(self.path)
        if len(content) < length:  # the client was killed
            raw = HANG_UP
        elif api is None:
            raw = RawResponse("404 page not found", 404)
        else:
            headers = {name.lower(): value for name, value in self.headers.items()}
            raw = self.server.build_response(Request(api, json.loads(content), headers, length))
        self.close_connection = raw is HANG_UP or "Content-Length" in raw.headers
        if raw is not HANG_UP:
            is_text = isinstance(raw.body, str)
            body = (raw.body if is_text else json.dumps(raw.body)).encode()
            content_type = "text/html" if is_text else "application/json"
            self.send_response(raw.status)
            default_headers = {"Content-Type": content_type, "Content-Length": len(body)}
            for header in (default_headers | raw.headers).items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_):
        pass


class ModelServer(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, script=lambda request: make_submit_call(findings=[])):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script = script
        self.key = KEY
        """The required API key. None disables authentication."""
        self.requests = []
        self.errors = []
        self.active = self.peak = 0
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.env = {"OPENAI_BASE_URL": self.url, "OPENAI_API_KEY": KEY}
        self.responses_env = self.env | {"REVIEWGRAPH_API": "responses"}
        self._lock = threading.Lock()
        self._serial = 0

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def list_requests(self, role):
        """Return the received requests that have `role`."""
        return [request for request in self.requests if request.role == role]

    def build_response(self, request):
        """Record and validate `request`, and return the script's reply as an HTTP response."""
        if self.key and request.headers.get("authorization") != f"Bearer {self.key}":
            return make_error_response(401, "Incorrect API key provided.", code="invalid_api_key")
        with self._lock:
            self.requests.append(request)
            self._serial = serial = self._serial + 1
            self.active += 1
            self.peak = max(self.peak, self.active)
        try:
            check_request(request)
            reply = self.script(request)
            if isinstance(reply, str):
                reply = Reply(text=reply)
            elif isinstance(reply, Call | list):
                reply = Reply([reply] if isinstance(reply, Call) else reply)
            return (
                reply
                if isinstance(reply, RawResponse)
                else RawResponse(_build_body(request, reply, serial))
            )
        except Exception as error:
            self.errors.append(error)
            cause = (
                "Invalid request" if isinstance(error, InvalidRequestError) else "The script raised"
            )
            return make_error_response(400, f"{cause}: {error!r}", type="invalid_request_error")
        finally:
            request.ended = time.monotonic()
            with self._lock:
                self.active -= 1

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):
            self.errors.append(sys.exception())


@pytest.fixture
def model():
    with ModelServer() as server:
        yield server
    if server.errors:
        raise server.errors[0]
