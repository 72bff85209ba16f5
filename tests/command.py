"""Run the `reviewgraph` command in tests.

cli(path, "review", "--format", "json", env={...})   -> CommandResult: .code, .out, .err, .json
cli.start_process(path, "review")                            -> a real Popen, to kill or to signal
cli.wait_for_process(process)                                    -> its CommandResult

A call runs in a fork of the test process, which has already imported every module. In `env`, None
unsets a variable.
"""

import contextlib
import functools
import gc
import importlib
import json
import os
import pkgutil
import signal
import subprocess
import sys
import tempfile
import traceback
import warnings
from dataclasses import dataclass

import reviewgraph
from reviewgraph.cli.main import main
from reviewgraph.records import Record
from reviewgraph.text.templates import get_template_environment

TIMEOUT_SECONDS = 300
# Libraries import these on first use, so no import statement in reviewgraph names them.
DEFERRED_LIBRARY_MODULES = (
    "anyio._backends._asyncio",
    "genai_prices.data",
    "httpcore2._async.connection_pool",
    "httpcore2._backends.anyio",
    "openai.resources.chat.chat",
    "openai.resources.responses.responses",
)


@dataclass(frozen=True)
class CommandResult:
    code: int
    out: str
    err: str

    @classmethod
    def from_bytes(cls, exit_code, stdout, stderr):
        return cls(exit_code, stdout.decode(errors="replace"), stderr.decode(errors="replace"))

    @property
    def json(self):
        assert self.out, f"exit {self.code} with nothing on stdout:\n{self.err}"
        return json.loads(self.out)


class Command:
    """Runs the CLI, and kills the subprocesses that are still running when it is closed."""

    def __init__(self):
        self._processes = []

    def __call__(self, path, *args, env=None):
        if sys.platform != "linux":  # macOS system libraries are not fork-safe
            return self.wait_for_process(self.start_process(path, *args, env=env))
        preload_modules()
        with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                child_pid = os.fork()
            if not child_pid:
                _run_in_child(path, args, _build_environment(env), stdout, stderr)
            exit_code = os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1])
            stdout.seek(0)
            stderr.seek(0)
            return CommandResult.from_bytes(exit_code, stdout.read(), stderr.read())

    def start_process(self, path, *args, env=None, **popen_options):
        """Start the CLI as a subprocess in a new session. `popen_options` override its pipes."""
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "reviewgraph", *map(str, args)],
            cwd=path,
            env=_build_environment(env),
            start_new_session=True,
            **pipes | popen_options,
        )
        self._processes.append(process)
        return process

    def wait_for_process(self, process):
        stdout, stderr = process.communicate(timeout=TIMEOUT_SECONDS)
        return CommandResult.from_bytes(process.returncode, stdout or b"", stderr or b"")

    def close(self):
        for process in self._processes:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()


def _build_environment(overrides):
    merged = {**os.environ, **(overrides or {})}
    return {name: str(value) for name, value in merged.items() if value is not None}


@functools.cache
def preload_modules():
    """Import all modules, resolve their lazy imports, and build the validators and templates.

    Forks inherit the result. An import that names a missing module raises ImportError here.
    """
    for name in DEFERRED_LIBRARY_MODULES:
        importlib.import_module(name)
    for module_info in pkgutil.walk_packages(reviewgraph.__path__, "reviewgraph."):
        if module_info.name != "reviewgraph.__main__":
            module = importlib.import_module(module_info.name)
            for name in list(vars(module)):
                getattr(module, name)
    record_classes = Record.__subclasses__()
    for record_class in record_classes:
        record_class.model_rebuild(raise_errors=False)
        record_classes += record_class.__subclasses__()
    templates = get_template_environment()
    for name in templates.list_templates(filter_func=lambda name: "/prompts/" in name):
        templates.get_template(name)
    gc.freeze()  # Otherwise each fork's garbage collector would copy every page.


def _run_in_child(path, args, environment, stdout, stderr):
    """Run the CLI in this forked process, then exit with its exit code."""
    exit_code = os.EX_SOFTWARE
    try:
        for descriptor, file in enumerate([open(os.devnull), stdout, stderr]):  # noqa: PTH123, SIM115
            os.dup2(file.fileno(), descriptor)
        sys.stdin, sys.stdout, sys.stderr = (
            os.fdopen(descriptor, mode, buffering=1, encoding="utf-8", closefd=False)
            for descriptor, mode in enumerate("rww")
        )
        os.environ.clear()
        os.environ.update(environment)
        os.chdir(path)
        tempfile.tempdir = None
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.alarm(TIMEOUT_SECONDS)
        sys.argv = ["reviewgraph", *map(str, args)]
        main(prog_name="reviewgraph")
    except SystemExit as system_exit:
        exit_code = system_exit.code or 0
    except BaseException:
        traceback.print_exc()
    finally:
        with contextlib.suppress(Exception):
            sys.stdout.flush()
            sys.stderr.flush()
        os._exit(exit_code)
