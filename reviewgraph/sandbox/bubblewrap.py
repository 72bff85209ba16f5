"""The Linux sandbox: new namespaces, and a root file system that contains only the mounts."""

import os
import re
import signal
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from reviewgraph.sandbox.base import Mount, ResourceUsage, SandboxCommand, build_launcher_argv

HOME = "/run/reviewgraph/home"
SYSTEM_DIRECTORIES = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64")
# An allowlist, because a command that runs as root could read the secrets in /etc.
ETC_ENTRIES = (
    "alternatives", "ld.so.cache", "passwd", "group", "hosts", "nsswitch.conf", "services",
    "protocols", "localtime", "timezone", "mime.types", "os-release", "fonts", "ssl/certs",
    "ssl/cert.pem", "ssl/openssl.cnf", "pki/tls/certs", "pki/ca-trust", "ca-certificates",
)  # fmt: skip


@dataclass
class Bubblewrap:
    """A `Sandbox` that uses the `bwrap` executable at `program`."""

    program: str
    use_sized_tmpfs: bool = True
    """Requires bubblewrap 0.7. If false, the temporary directories are on disk."""
    allow_user_namespaces: bool = False
    """Forbidding nested user namespaces requires bubblewrap 0.8 and a writable /proc/sys."""
    name: str = "bubblewrap"
    confines: bool = True
    supports_bind_mounts: bool = True
    poll_interval: float = 0.05

    def build_argv(self, command: SandboxCommand, info_fd: int) -> list[str]:
        # The launcher is process 1, so its exit kills all other processes before bwrap returns.
        argv = [self.program, "--unshare-all", "--as-pid-1", "--die-with-parent"]
        argv += ["--cap-drop", "ALL", "--hostname", "localhost", "--info-fd", str(info_fd)]
        if not self.allow_user_namespaces:
            argv += ["--unshare-user", "--disable-userns"]
        if command.network:
            argv += ["--share-net", "--ro-bind-try", "/etc/resolv.conf", "/etc/resolv.conf"]
        for path in map(Path, SYSTEM_DIRECTORIES):
            if path.is_symlink():
                argv += ["--symlink", str(path.readlink()), str(path)]
            elif path.is_dir():
                argv += ["--ro-bind", str(path), str(path)]
        for name in ETC_ENTRIES:
            argv += ["--ro-bind-try", f"/etc/{name}", f"/etc/{name}"]
        # Root needs no capability to write kernel parameters, so /proc is read-only.
        argv += ["--proc", "/proc", "--remount-ro", "/proc", "--dev", "/dev"]
        for directory in ("/tmp", "/dev/shm", HOME):
            argv += self._build_tmpfs_arguments(command, directory)
        argv += _build_mount_arguments(command)
        argv += ["--remount-ro", "/dev", "--remount-ro", "/"]
        argv += ["--chdir", str(command.working_directory)]
        return [*argv, "--", *build_launcher_argv(command, HOME=HOME, TMPDIR="/tmp")]

    def measure_usage(
        self, command: SandboxCommand, leader_pid: int, info_fd: int
    ) -> ResourceUsage:
        proc = Path(f"/proc/{_read_init_pid(info_fd)}/root/proc")
        try:
            if proc.stat().st_dev == Path("/proc").stat().st_dev:
                return ResourceUsage()  # The sandbox has not mounted its /proc yet.
            processes = [path for path in proc.iterdir() if path.name.isdigit()]
        except OSError:
            return ResourceUsage()
        if len(processes) > command.limits.process_count:
            return ResourceUsage(len(processes))
        memory_bytes = _sum_memory_bytes(processes, "status", b"VmRSS")
        if memory_bytes > command.limits.memory_bytes:
            # PSS is slower to read, but counts shared pages only once.
            memory_bytes = _sum_memory_bytes(processes, "smaps_rollup", b"Pss") or memory_bytes
        return ResourceUsage(len(processes), memory_bytes)

    def kill_processes(self, leader_pid: int, info_fd: int) -> None:
        os.kill(_read_init_pid(info_fd) or -leader_pid, signal.SIGKILL)

    def _build_tmpfs_arguments(self, command: SandboxCommand, directory: str) -> list[str]:
        if self.use_sized_tmpfs:
            return ["--size", str(command.limits.tmpfs_bytes), "--tmpfs", directory]
        source = command.temporary_directory / Path(directory).name
        source.mkdir()
        return ["--bind", str(source), directory]


def _build_mount_arguments(command: SandboxCommand) -> list[str]:
    """Return the arguments for the mounts and hidden paths, with parents before their children."""
    binds = {
        mount.target: ["--bind" if mount.writable else "--ro-bind", str(mount.source)]
        for mount in command.mounts
    }
    masks = _build_masks(command)
    argv = []
    for path, option in sorted((masks | binds).items()):
        argv += [*option, str(path)]
    for path, option in masks.items():
        if option == ["--tmpfs"] and path not in binds:
            argv += ["--remount-ro", str(path)]
    return argv


def _build_masks(command: SandboxCommand) -> dict[Path, list[str]]:
    """Return the option that masks each hidden path in a read-only mount, by its sandbox path."""
    system_mounts = [Mount(Path(path), Path(path)) for path in SYSTEM_DIRECTORIES]
    masks: dict[Path, list[str]] = {}
    ancestors = {path: set(path.parents) for path in command.hidden_paths}
    for mount in (*system_mounts, *command.mounts):
        for path in command.hidden_paths:
            if not mount.writable and mount.source in ancestors[path]:
                option = ["--tmpfs"] if path.is_dir() else ["--dev-bind", "/dev/null"]
                masks[mount.target / path.relative_to(mount.source)] = option
    # A writable mount, such as the worktree, already hides the paths beneath it.
    for mount in command.mounts:
        if mount.writable:
            nested_targets = [
                other.target for other in command.mounts if mount.target in other.target.parents
            ]
            masks = {
                path: option
                for path, option in masks.items()
                if mount.target not in path.parents or any(map(path.is_relative_to, nested_targets))
            }
    return masks


def _read_init_pid(info_fd: int) -> int | None:
    """Return the host pid of the sandbox's process 1, or None if bwrap has not written it yet."""
    match = re.search(rb'"child-pid": (\d+)\D', os.pread(info_fd, 4096, 0))
    return int(match[1]) if match else None


def _sum_memory_bytes(processes: list[Path], file_name: str, field: bytes) -> int:
    """Return the sum of `field` in `file_name` over the /proc directories in `processes`."""
    kilobytes = 0
    for process in processes:
        with suppress(OSError):
            if match := re.search(rb"\n%b:\s+(\d+)" % field, (process / file_name).read_bytes()):
                kilobytes += int(match[1])
    return kilobytes * 1024
