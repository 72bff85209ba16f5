"""A real Temporal server on loopback, a git remote, and workers that each have a separate clone."""

import base64
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import quote, urlencode
from urllib.request import ProxyHandler, build_opener

from tests.repos import Repo

TIMEOUT_SECONDS = 180
TOOLS_DIRECTORY = Path(__file__).parents[2] / ".tools" / "bin"
TEMPORAL_PATH = shutil.which("temporal", path=f"{os.environ['PATH']}{os.pathsep}{TOOLS_DIRECTORY}")
SKIP_REASON = "the `temporal` program is missing: run .ci/tools"


def wait_until(condition, description="the condition"):
    """Poll `condition` for up to TIMEOUT_SECONDS, and return its first truthy value."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Timed out waiting for {description}."
        time.sleep(0.1)
    return value


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def stop_process(process, signal_number=signal.SIGKILL):
    """Send `signal_number` to `process` if it is running, and return its exit code."""
    if process.poll() is None:
        process.send_signal(signal_number)
    return process.wait(TIMEOUT_SECONDS)


class TemporalServer:
    """A Temporal development server whose database and log are in `directory`."""

    def __init__(self, directory):
        self._database_path = Path(directory) / "temporal.db"
        self._log_path = Path(directory) / "temporal.log"
        self._grpc_port = find_free_port()
        self._http_port = find_free_port()
        self.address = f"127.0.0.1:{self._grpc_port}"

    def __enter__(self):
        self.start_process()
        return self

    def __exit__(self, *_):
        stop_process(self.process)

    def start_process(self):
        command = (
            *(TEMPORAL_PATH, "server", "start-dev", "--headless", "--ip", "127.0.0.1"),
            *("--port", str(self._grpc_port), "--http-port", str(self._http_port)),
            *("--db-filename", self._database_path),
            *("--sqlite-pragma", "journal_mode=wal", "--sqlite-pragma", "synchronous=off"),
        )
        with self._log_path.open("a") as log:
            self.process = subprocess.Popen(
                command,
                env=os.environ | {"TEMPORAL_VERSION_CHECK_DISABLED": "1"},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        wait_until(self._is_ready, "the Temporal server")

    def list_workflows(self, run_id):
        """Return the server's description of each workflow execution of `run_id`."""
        pages = self._fetch_pages(
            "workflows", query=f"WorkflowId STARTS_WITH 'reviewgraph-{run_id}'"
        )
        return [workflow for page in pages for workflow in page.get("executions", [])]

    def fetch_history(self, workflow):
        """Return the events of `workflow`, and the bytes of every payload in them."""
        execution = workflow["execution"]
        path = f"workflows/{quote(execution['workflowId'], safe='')}/history"
        parameters = {"execution.runId": execution["runId"], "noPayloadShorthand": ""}
        pages = self._fetch_pages(path, **parameters)
        events = [event for page in pages for event in page["history"]["events"]]
        return events, list(_extract_payloads(events))

    def _is_ready(self):
        assert self.process.poll() is None, self._log_path.read_text()
        try:
            return self.list_workflows("none") == []
        except OSError:
            return False

    def _fetch_pages(self, path, **parameters):
        url = f"http://127.0.0.1:{self._http_port}/api/v1/namespaces/default/{path}"
        opener = build_opener(ProxyHandler({}))
        while True:
            with opener.open(f"{url}?{urlencode(parameters)}") as response:
                page = json.load(response)
            yield page
            if not page.get("nextPageToken"):
                return
            parameters["nextPageToken"] = page["nextPageToken"]


def _extract_payloads(value):
    if isinstance(value, dict) and "metadata" in value and "data" in value:
        yield base64.b64decode(value["data"])
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _extract_payloads(item)


class WorkerProcess:
    """A `reviewgraph worker` process in `clone` that first executes the Python code `prelude`."""

    def __init__(self, clone, address, env, options=(), prelude=""):
        self.clone = clone
        self.initial_refs = clone.run_git("for-each-ref")
        self._log_path = clone.path.with_suffix(".log")
        code = f"{prelude}\nfrom reviewgraph.cli.main import main\nmain()"
        with self._log_path.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", code, "worker", "--temporal", address, *options],
                cwd=clone.path,
                env=os.environ | env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    @property
    def output(self):
        return self._log_path.read_text()

    def is_ready(self):
        assert self.process.poll() is None, self.output
        return "is waiting for runs" in self.output


class Deployment(ExitStack):
    """A bare remote that contains `files`, and its workers, which are killed on exit."""

    def __init__(self, directory, server, files):
        super().__init__()
        self.directory = Path(directory)
        self.server = server
        self.workers = []
        source_repo = Repo(self.directory / "source")
        source_repo.create_commit("Start", files)
        self.remote = self.directory / "remote.git"
        source_repo.run_git("clone", "-q", "--bare", source_repo.path, self.remote)
        self._git = source_repo.run_git

    def create_clone(self, path):
        self._git("clone", "-q", self.remote.as_uri(), path)
        return Repo(path)

    def start_workers(self, count, env, options=(), prelude=""):
        """Start `count` more workers, and return them when they are ready."""
        for _ in range(count):
            clone = self.create_clone(self.directory / f"worker-{len(self.workers)}")
            self.workers.append(WorkerProcess(clone, self.server.address, env, options, prelude))
            self.callback(stop_process, self.workers[-1].process)
        new_workers = self.workers[-count:]
        wait_until(lambda: all(worker.is_ready() for worker in new_workers), "the workers")
        return new_workers

    def list_remote_refs(self, run_id=""):
        """Return the refs of `run_id` on the remote, or those of all runs."""
        return self._git("ls-remote", self.remote, f"refs/reviewgraph/{run_id}*").split()[1::2]
