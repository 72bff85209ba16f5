"""The `Sandbox` protocol, the command that it runs, and the `--no-sandbox` implementation."""

import os
import signal
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol

lazy import psutil

from reviewgraph.errors import ReviewgraphError

MB = 1 << 20


class CannotRunError(ReviewgraphError):
    """No command can run, because the sandbox or the project's environment is unavailable."""


class Mount(NamedTuple):
    """A host path that a sandboxed command can access."""

    source: Path
    target: Path
    """The path inside the sandbox. It is ignored unless `Sandbox.supports_bind_mounts`."""
    writable: bool = False


@dataclass(frozen=True)
class ResourceLimits:
    """The limits on one command. `timeout` is in seconds."""

    timeout: float = 120
    memory_bytes: int = 4096 * MB
    process_count: int = 512
    file_size_bytes: int = 2048 * MB
    tmpfs_bytes: int = 1024 * MB
    output_bytes: int = 64 * MB
    min_free_disk_bytes: int = 256 * MB


@dataclass(frozen=True)
class SandboxCommand:
    """A shell script with its mounts, environment variables, network access and limits."""

    script: str
    working_directory: Path
    """The path inside the sandbox."""
    temporary_directory: Path
    """A host directory for this command only. Only its mounted subdirectories are accessible."""
    mounts: tuple[Mount, ...] = ()
    hidden_paths: tuple[Path, ...] = ()
    """Paths that must be unreadable even if a mounted directory contains them."""
    variables: Mapping[str, str] = frozendict()
    stdin_path: str = "/dev/null"
    network: bool = False
    limits: ResourceLimits = field(default_factory=ResourceLimits)


class ResourceUsage(NamedTuple):
    """The resources that a command's processes use at one moment."""

    process_count: int = 0
    memory_bytes: int = 0


class Sandbox(Protocol):
    """The interface for starting, monitoring and killing a command's processes."""

    name: str
    confines: bool
    supports_bind_mounts: bool
    """Whether a mount's target may differ from its source."""
    poll_interval: float
    """The seconds between calls of `measure_usage`."""

    def build_argv(self, command: SandboxCommand, info_fd: int) -> list[str]:
        """Return the arguments that start `command`.

        The sandbox may write process ids to `info_fd`, for `measure_usage` and `kill_processes`.
        """

    def measure_usage(
        self, command: SandboxCommand, leader_pid: int, info_fd: int
    ) -> ResourceUsage:
        """Return the current usage of the command that was started as process `leader_pid`."""

    def kill_processes(self, leader_pid: int, info_fd: int) -> None:
        """Kill the command that was started as process `leader_pid`, with its descendants."""


def build_launcher_argv(command: SandboxCommand, **default_variables: str) -> list[str]:
    """Return the arguments of a shell that sets rlimits and runs `command`.

    The shell kills the command when the parent closes its stdin. It limits the data size, because
    an address space limit prevents Node, Go and the JVM from starting.
    """
    script = f"""
        ulimit -c 0; ulimit -f {command.limits.file_size_bytes // 512}
        ulimit -d {command.limits.memory_bytes // 1024} 2>/dev/null
        exec 2>&1 3<&0
        (read -r _ <&3; kill -9 0) >/dev/null 2>&1 &
        input=$1; shift
        /usr/bin/env "$@" <"$input" 3<&-
        exit $?
    """
    variables = {**default_variables, **command.variables}
    assignments = [f"{name}={value}" for name, value in variables.items()]
    argv = ["nice", "-n", "5", "/bin/sh", "-c", command.script]
    return ["/bin/sh", "-c", script, "sh", command.stdin_path, *assignments, *argv]


class Unconfined:
    """Implements `--no-sandbox`: resource limits and a clean environment, but no isolation."""

    name = "none"
    confines = False
    supports_bind_mounts = False
    poll_interval = 0.5

    def build_argv(self, command: SandboxCommand, info_fd: int) -> list[str]:
        home, tmp = command.temporary_directory / "home", command.temporary_directory / "tmp"
        home.mkdir()
        tmp.mkdir()
        return build_launcher_argv(command, HOME=str(home), TMPDIR=str(tmp))

    def measure_usage(
        self, command: SandboxCommand, leader_pid: int, info_fd: int
    ) -> ResourceUsage:
        get_leader = os.getpgid if sys.platform == "darwin" else os.getsid
        resident_sizes = []
        with suppress(OSError):
            for pid in psutil.pids():
                with suppress(OSError, psutil.Error):
                    if get_leader(pid) == leader_pid:
                        resident_sizes.append(psutil.Process(pid).memory_info().rss)
        return ResourceUsage(len(resident_sizes), sum(resident_sizes))

    def kill_processes(self, leader_pid: int, info_fd: int) -> None:
        os.killpg(leader_pid, signal.SIGKILL)
