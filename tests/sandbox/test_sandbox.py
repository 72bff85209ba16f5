"""Sandbox isolation and resource limits. Each workload is bounded, in case its limit fails."""

import asyncio
import fcntl
import os
import select
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from reviewgraph.errors import ReviewgraphError
from reviewgraph.sandbox.base import (
    MB,
    CannotRunError,
    Mount,
    ResourceLimits,
    SandboxCommand,
    Unconfined,
)
from reviewgraph.sandbox.process import run_process
from reviewgraph.sandbox.seatbelt import Seatbelt
from reviewgraph.sandbox.selftest import run_self_test, select_sandbox
from reviewgraph.workspace.workspace import Workspace
from tests.repos import Repo
from tests.workspaces import run_command, run_in_workspace

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's namespaces")
with_and_without_sandbox = pytest.mark.parametrize(
    "confined", [True, False], ids=["sandbox", "no-sandbox"]
)


@pytest.fixture
def repo(tmp_path):
    repo = Repo(tmp_path / "a project")
    repo.create_commit("Start", {".gitignore": ".env\n", "file.txt": "committed\n"})
    return repo


def run_with_limits(tmp_path, command, confined=True, **limits):
    async def main():
        sandbox = await select_sandbox(tmp_path) if confined else Unconfined()
        directory = tmp_path / "work"
        directory.mkdir()
        sandbox_command = SandboxCommand(
            command,
            working_directory=directory,
            temporary_directory=tmp_path,
            mounts=(Mount(directory, directory, writable=True),),
            variables={"PATH": "/usr/bin:/bin"},
            limits=ResourceLimits(**limits),
        )
        return await run_process(sandbox, sandbox_command)

    return asyncio.run(main())


@with_and_without_sandbox
def test_host_variables_are_not_inherited(repo, monkeypatch, confined):
    monkeypatch.setenv("OPENAI_API_KEY", "canary-key")
    command = "env; cat /proc/$PPID/environ"
    if confined:
        command += " /proc/*/environ"
    execution = run_command(repo, command, {"sandbox": confined})
    assert "REVIEWGRAPH_OUT=" in execution.output
    assert "canary-key" not in execution.output


def test_only_required_paths_are_readable(repo, tmp_path, monkeypatch):
    home, tools = Path.home(), tmp_path / "tools"
    secrets = [
        *(repo.path / ".env", repo.path / ".git/reviewgraph/note", tmp_path / "outside"),
        *(home / ".npmrc", home / ".cargo/credentials.toml", home / ".local/share/token"),
        *(tools / ".npmrc", tools / "state/note", tmp_path / "sibling/.env"),
    ]
    required = [home / ".cargo/registry/crate", tools / "data", tmp_path / "sibling/pkg/a.py"]
    programs = [home / ".cargo/bin/cargo", home / ".local/bin/node"]
    for path in secrets + required + programs:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("canary\n" if path in secrets else "required\n")
        path.chmod(0o755)
    repo.run_git("config", "http.extraheader", "canary")
    monkeypatch.setenv("REVIEWGRAPH_STATE_DIR", str(tools / "state"))
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path / 'sibling'}:{home}")
    monkeypatch.setenv("PATH", ":".join(str(path.parent) for path in programs), prepend=":")
    monkeypatch.delenv("CARGO_HOME", raising=False)
    paths = [*secrets, repo.path / ".git/config", *required, *programs]
    execution = run_command(
        repo, "cat " + " ".join(f"'{path}'" for path in paths), {"readable": [str(tools)]}
    )
    assert "canary" not in execution.output
    assert execution.output.count("required\n") == 5


def test_user_stash_is_not_readable(repo):
    repo.write_files({"file.txt": "canary\n"})
    repo.run_git("stash")
    execution = run_command(
        repo, f"git ls-files; git show {repo.run_git('rev-parse', 'stash')}:file.txt"
    )
    assert ".gitignore" in execution.output
    assert "canary" not in execution.output


def test_only_worktree_is_writable(repo, tmp_path):
    (tmp_path / "mounted").mkdir()
    script = f"""
        echo changed >file.txt; echo new >new.txt
        touch {tmp_path}/escaped {tmp_path}/mounted/escaped
        touch "$REVIEWGRAPH_BYTECODE/forged"; touch "$HOME/private" "$TMPDIR/private"
    """
    head = repo.run_git("rev-parse", "HEAD")

    async def check_writes(workspace: Workspace):
        execution = await workspace.run_command(
            head, script, keep_changes=True, readable=[tmp_path / "mounted"]
        )
        assert execution.ok
        assert workspace.repository.list_changed_paths(head, execution.commit) == (
            "file.txt",
            "new.txt",
        )
        assert (await workspace.run_command(head, "cat *.txt; ls $HOME")).output == "committed\n"

    run_in_workspace(repo, check_writes)
    assert not [*tmp_path.rglob("escaped"), *tmp_path.rglob("forged")]
    assert repo.run_git("status", "--porcelain") == ""


def test_host_listener_is_unreachable_unless_network_is_enabled(repo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(socket.AF_UNIX) as unix:
        unix.bind("s")
        unix.listen()
        script = f"""if 1:
            import socket
            print(socket.socket().connect_ex({tcp.getsockname()}) == 0)
            print(socket.socket(socket.AF_UNIX).connect_ex({str(tmp_path / "s")!r}) == 0)
        """
        assert run_command(repo, "python -", stdin=script).output == "False\nFalse\n"
        assert not select.select([tcp, unix], [], [], 0)[0]
        assert run_command(repo, "python -", stdin=script, network=True).output == "True\nFalse\n"


@linux_only
def test_command_has_loopback_and_time_zones_but_no_privileges(repo):
    script = """if 1:
        import os, socket, zoneinfo
        server = socket.create_server(("localhost", 0))
        socket.create_connection(server.getsockname())
        zoneinfo.ZoneInfo("Europe/Paris")
        assert "CapEff:\\t0000000000000000" in open("/proc/self/status").read()
        assert os.statvfs("/proc/sys").f_flag & os.ST_RDONLY
        assert not os.path.exists("/etc/shadow")
    """
    assert run_command(repo, "python -", stdin=script).output == ""


def test_self_test_rejects_unconfined_sandbox(tmp_path):
    with pytest.raises(CannotRunError, match=r"read a file.*write outside.*reach a listener"):
        asyncio.run(run_self_test(Unconfined(), tmp_path))


@linux_only
@pytest.mark.parametrize("bwrap", [None, "#!/bin/sh\necho 'bwrap: no namespaces' >&2; exit 1"])
def test_command_is_refused_without_working_sandbox(repo, tmp_path, monkeypatch, bwrap):
    (tmp_path / "bin").mkdir()
    for name in ("git", "env"):
        (tmp_path / "bin" / name).symlink_to(shutil.which(name))
    if bwrap:
        (tmp_path / "bin/bwrap").write_text(bwrap)
        (tmp_path / "bin/bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    reason = run_in_workspace(repo, Workspace.get_unavailable_reason)
    assert ("no namespaces" if bwrap else "Install bubblewrap") in reason
    assert "--no-sandbox" in reason
    with pytest.raises(CannotRunError):
        run_command(repo, "true")


@with_and_without_sandbox
@pytest.mark.parametrize(
    ("command", "limits", "reason"),
    [
        ("sleep 30", {"timeout": 0.1}, "took over 0.1 seconds"),
        ("yes | head -c 50000000; sleep 30", {"output_bytes": 10 * MB}, "printed over 10 MB"),
        (
            "for i in $(seq 40); do sleep 30 & done; wait",
            {"process_count": 20},
            "over 20 processes",
        ),
        (
            "for i in 1 2 3 4 5 6; do dd if=/dev/zero bs=20M count=1 | sleep 30 & done; wait",
            {"memory_bytes": 64 * MB},
            "over 64 MB of memory",
        ),
    ],
    ids=["time", "output", "processes", "memory"],
)
def test_command_is_killed_at_resource_limit(tmp_path, confined, command, limits, reason):
    result = run_with_limits(tmp_path, command, confined, **limits)
    assert reason in result.stop_reason
    assert result.exit_code == 137
    assert result.timed_out == ("timeout" in limits)
    assert len(result.output) < 9 * MB


def test_full_disk_raises_error_instead_of_returning_result(tmp_path, monkeypatch):
    disk_usage = shutil.disk_usage

    def get_fake_usage(directory):
        usage = disk_usage(directory)
        return usage._replace(free=0) if (tmp_path / "work/full").exists() else usage

    monkeypatch.setattr(shutil, "disk_usage", get_fake_usage)
    with pytest.raises(ReviewgraphError, match="is full"):
        run_with_limits(tmp_path, "touch full; exit 1", confined=False)


@linux_only
@pytest.mark.parametrize(
    ("command", "limits"),
    [
        ("dd if=/dev/zero of=/dev/null bs=100M count=1", {"memory_bytes": 64 * MB}),
        ("head -c 5000000 /dev/zero >big", {"file_size_bytes": MB}),
        ("head -c 5000000 /dev/zero >/tmp/big", {"tmpfs_bytes": MB}),
        ("head -c 5000000 /dev/zero >/dev/shm/big", {"tmpfs_bytes": MB}),
    ],
)
def test_kernel_enforces_memory_and_file_size_limits(tmp_path, command, limits):
    result = run_with_limits(tmp_path, f"echo started; {command}", **limits)
    assert result.output.startswith("started")
    assert result.exit_code != 0


LOCKING_SCRIPT = (
    "import fcntl, time; f = open('lock', 'w'); fcntl.flock(f, 2); open('up', 'w'); time.sleep(60)"
)
HOST_SCRIPT = """
import sys
from reviewgraph.workspace.workspace import Workspace
from tests.repos import Repo
from tests.workspaces import run_command
run_command(Repo(sys.argv[1]), sys.argv[2], {"sandbox": sys.argv[3] == "True"})
"""


@with_and_without_sandbox
@pytest.mark.parametrize("termination", ["exit", "cancel", "kill"])
def test_background_process_is_killed_when_command_ends(repo, tmp_path, confined, termination):
    detach = "setsid " if confined and sys.platform == "linux" else ""
    foreground = "until [ -e up ]; do sleep 0.02; done" if termination == "exit" else "sleep 60"
    command = f'{detach}python -c "{LOCKING_SCRIPT}" >/dev/null 2>&1 & {foreground}'

    async def wait_until_started():
        while not list(repo.path.glob(".git/reviewgraph/worktrees/*/*/tree/up")):
            await asyncio.sleep(0.02)

    async def cancel_command(workspace: Workspace):
        task = asyncio.create_task(
            workspace.run_command(repo.run_git("rev-parse", "HEAD"), command)
        )
        await asyncio.wait_for(wait_until_started(), 50)
        task.cancel()
        await asyncio.wait([task])

    if termination == "exit":
        assert run_command(repo, command, {"sandbox": confined}).ok
    elif termination == "cancel":
        run_in_workspace(repo, cancel_command, sandbox=confined)
    else:
        argv = [sys.executable, "-c", HOST_SCRIPT, repo.path, command, str(confined)]
        variables = os.environ | {"TMPDIR": str(tmp_path)}
        with subprocess.Popen(argv, cwd=Path(__file__).parents[2], env=variables) as host:
            asyncio.run(asyncio.wait_for(wait_until_started(), 50))
            host.kill()

    async def wait_for_lock(file):
        await asyncio.wait_for(asyncio.to_thread(fcntl.flock, file, fcntl.LOCK_EX), 30)

    with next(repo.path.glob(".git/reviewgraph/worktrees/*/*/tree/lock")).open() as file:
        asyncio.run(wait_for_lock(file))


def test_only_regular_files_are_read_as_artifacts(repo, tmp_path):
    (tmp_path / "secret").write_text("canary")
    script = f"""
        cd "$REVIEWGRAPH_OUT"; echo fine >plain; mkfifo pipe .events junit.xml; mkdir directory
        ln -s {tmp_path}/secret link; ln -s {tmp_path} through; ln -s loop loop
        dd if=/dev/null of=huge bs=1M seek=1000; chmod 0 directory
    """
    names = ["plain", "pipe", "directory", "link", "through/secret", "loop", "huge", "absent"]

    async def collect_artifacts(workspace: Workspace):
        return (
            await workspace.run_command(
                repo.run_git("rev-parse", "HEAD"), script, artifact_names=names
            )
        ).artifacts

    assert run_in_workspace(repo, collect_artifacts) == {"plain": b"fine\n"}


def test_long_command_reports_exit_code_invalid_utf8_and_cpu_time(repo):
    execution = run_command(
        repo, f": {'x' * 200_000}; python -c 'sum(range(10**7))'; printf 'a\\377'; exit 7"
    )
    assert (execution.exit_code, execution.output) == (7, "a\ufffd")
    assert execution.cpu_seconds > 0.03


def test_seatbelt_profile_passes_paths_as_parameters(tmp_path):
    quoted_path = tmp_path / 'x") (allow default'
    mounts = (Mount(quoted_path, quoted_path, writable=True),)
    command = SandboxCommand("true", quoted_path, tmp_path, mounts, hidden_paths=(tmp_path,))
    argv = Seatbelt().build_argv(command, 0)
    assert "(deny default)" in argv[2]
    assert "allow default" not in argv[2]
    assert "network" not in argv[2]
    assert argv[4] == f"P0={tmp_path}"
    assert f"P3={quoted_path}" in argv
