"""Run a sandboxed command: capture its output, enforce its limits and kill leftover processes."""

import asyncio
import os
import selectors
import shutil
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from reviewgraph.errors import ReviewgraphError
from reviewgraph.sandbox.base import MB, CannotRunError, Sandbox, SandboxCommand

RETAINED_OUTPUT_BYTES = 4 * MB
"""Longer output is truncated to this many bytes from its start and from its end."""
MIN_FREE_BYTES = MB
READ_TIMEOUT = 0.05
DRAIN_TIMEOUT = 2
"""Seconds to wait for the pipe to close after a kill. An unconfined daemon may keep it open."""
KILLED_EXIT_CODE = 137


class ProcessResult(NamedTuple):
    """The exit status, output and duration of a sandboxed command."""

    exit_code: int
    output: str
    timed_out: bool
    stop_reason: str
    """A description of the limit that the command exceeded, or ""."""
    seconds: float
    cpu_seconds: float


async def run_process(sandbox: Sandbox, command: SandboxCommand) -> ProcessResult:
    """Run `command` in `sandbox`. Cancellation kills the command and waits until it has exited."""
    cancelled = threading.Event()
    # A dedicated thread enforces the limits while the event loop is busy. It must also outlive the
    # command, because bubblewrap exits with the thread that started it.
    executor = ThreadPoolExecutor(1)
    future = executor.submit(_run_process_blocking, sandbox, command, cancelled)
    try:
        return await asyncio.wrap_future(future)
    finally:
        cancelled.set()
        executor.shutdown(wait=not future.done())


def _run_process_blocking(
    sandbox: Sandbox, command: SandboxCommand, cancelled: threading.Event
) -> ProcessResult:
    start_time = time.monotonic()
    with (
        (command.temporary_directory / "info").open("w+b") as info,
        (command.temporary_directory / "stderr").open("w+b") as stderr,
        _start_process(sandbox, command, info.fileno(), stderr.fileno()) as process,
    ):
        monitor = _ProcessMonitor(sandbox, command, process, info.fileno())
        try:
            monitor.wait_for_exit(cancelled)
        finally:
            monitor.close()
        # The launcher redirects stderr to stdout, so this output comes from the sandbox's setup.
        setup_error = os.pread(stderr.fileno(), 1000, 0).decode(errors="replace").strip()
    if monitor.full_directory:
        # The command's result does not reflect the code, so it must not be stored.
        raise ReviewgraphError(
            f"The disk that holds {monitor.full_directory} is full. Free some space."
        )
    if setup_error and process.returncode and not monitor.output_size:
        raise CannotRunError(f"The sandbox did not start: {setup_error}")
    exit_code, output = process.returncode, monitor.get_output()
    if monitor.stop_reason:
        exit_code = KILLED_EXIT_CODE
        output += f"\n[stopped: {monitor.stop_reason}]\n"
    seconds = time.monotonic() - start_time
    return ProcessResult(
        exit_code, output, monitor.timed_out, monitor.stop_reason, seconds, monitor.cpu_seconds
    )


def _start_process(
    sandbox: Sandbox, command: SandboxCommand, info_fd: int, stderr_fd: int
) -> subprocess.Popen[bytes]:
    try:
        return subprocess.Popen(
            sandbox.build_argv(command, info_fd),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=stderr_fd,
            cwd="/" if sandbox.supports_bind_mounts else command.working_directory,
            env={},  # The command could read the sandbox program's environment through /proc.
            pass_fds=[info_fd] if sandbox.supports_bind_mounts else [],
            start_new_session=True,
        )
    except (OSError, ValueError) as error:
        raise CannotRunError(f"The command could not be started: {error}.") from error


class _ProcessMonitor:
    """Reads a running process's output and checks its resource limits."""

    def __init__(
        self,
        sandbox: Sandbox,
        command: SandboxCommand,
        process: subprocess.Popen[bytes],
        info_fd: int,
    ) -> None:
        assert process.stdout
        self._sandbox, self._command = sandbox, command
        self._process, self._info_fd = process, info_fd
        self._stdout_fd = process.stdout.fileno()
        self._selector = selectors.PollSelector()
        self._selector.register(self._stdout_fd, selectors.EVENT_READ)
        self._head, self._tail = bytearray(), bytearray()
        writable = [mount.source for mount in command.mounts if mount.writable]
        limit = command.limits.min_free_disk_bytes
        self._min_free_bytes = {
            directory: max(min(limit, _get_free_bytes(directory) // 2), MIN_FREE_BYTES)
            for directory in (command.temporary_directory, *writable)
        }
        self.output_size = 0
        self.stop_reason = ""
        self.timed_out = False
        self.cpu_seconds = 0.0
        self.full_directory: Path | None = None

    def wait_for_exit(self, cancelled: threading.Event) -> None:
        """Read output until the process exits, exceeds a limit, or `cancelled` is set."""
        limits, now = self._command.limits, time.monotonic()
        deadline, next_poll = now + limits.timeout, now + self._sandbox.poll_interval
        while not (self._reap_process(os.WNOHANG) or self.stop_reason or cancelled.is_set()):
            if not self._read_chunk():
                time.sleep(0.001)
            now = time.monotonic()
            if now > deadline:
                self.stop_reason, self.timed_out = f"it took over {limits.timeout:g} seconds", True
            elif self.output_size > limits.output_bytes:
                self.stop_reason = f"it printed over {limits.output_bytes // MB} MB"
            elif now > next_poll:
                self.stop_reason = self._describe_exceeded_limit()
                next_poll = time.monotonic() + self._sandbox.poll_interval

    def close(self) -> None:
        """Kill the remaining processes and read the remaining output."""
        if self._process.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                self._sandbox.kill_processes(self._process.pid, self._info_fd)
            self._reap_process(0)
        assert self._process.stdin
        self._process.stdin.close()  # This makes the launcher kill its process group.
        deadline = time.monotonic() + DRAIN_TIMEOUT
        while self._read_chunk() and time.monotonic() < deadline:
            pass
        self._check_free_space()

    def get_output(self) -> str:
        """Return the output, with a marker in place of any truncated middle part."""
        tail = self._tail[-RETAINED_OUTPUT_BYTES:]
        omitted_bytes = self.output_size - len(self._head) - len(tail)
        marker = f"\n[… {omitted_bytes} bytes left out …]\n".encode() if omitted_bytes else b""
        return (self._head + marker + tail).decode(errors="replace")

    def _read_chunk(self) -> bool:
        """Read any available output, and return whether the pipe is still open."""
        if not self._selector.select(READ_TIMEOUT):
            return True
        chunk = os.read(self._stdout_fd, 1 << 16)
        self.output_size += len(chunk)
        buffer = self._head if len(self._head) < RETAINED_OUTPUT_BYTES else self._tail
        buffer.extend(chunk)
        if len(self._tail) > 2 * RETAINED_OUTPUT_BYTES:
            del self._tail[:-RETAINED_OUTPUT_BYTES]
        return bool(chunk)

    def _reap_process(self, wait_options: int) -> bool:
        """Return whether the process has exited; if so, record its exit code and CPU time."""
        pid, status, usage = os.wait4(self._process.pid, wait_options)
        if pid:
            exit_code = os.waitstatus_to_exitcode(status)
            self._process.returncode = exit_code if exit_code >= 0 else 128 - exit_code
            self.cpu_seconds = usage.ru_utime + usage.ru_stime
        return bool(pid)

    def _describe_exceeded_limit(self) -> str:
        """Return a description of the exceeded process, memory or disk limit, or ""."""
        limits = self._command.limits
        usage = self._sandbox.measure_usage(self._command, self._process.pid, self._info_fd)
        if usage.process_count > limits.process_count:
            return f"it ran over {limits.process_count} processes at once"
        if usage.memory_bytes > limits.memory_bytes:
            return f"it used over {limits.memory_bytes // MB} MB of memory"
        self._check_free_space()
        return "the disk was nearly full" if self.full_directory else ""

    def _check_free_space(self) -> None:
        for directory, min_bytes in self._min_free_bytes.items():
            if not self.full_directory and _get_free_bytes(directory) < min_bytes:
                self.full_directory = directory


def _get_free_bytes(directory: Path) -> int:
    """Return the free bytes on the file system of `directory`, or 2**62 if they are unknown."""
    with suppress(OSError):
        usage = shutil.disk_usage(directory)
        if usage.total:  # Some network and FUSE file systems report a size of zero.
            return usage.free
    return 1 << 62
