"""Select a sandbox, and verify its isolation before it runs untrusted code."""

import select
import shlex
import shutil
import socket
import sys
import tempfile
from pathlib import Path

from reviewgraph.sandbox.base import CannotRunError, Mount, ResourceLimits, Sandbox, SandboxCommand
from reviewgraph.sandbox.bubblewrap import Bubblewrap
from reviewgraph.sandbox.mounts import build_read_only_mounts, list_installation_paths
from reviewgraph.sandbox.process import run_process
from reviewgraph.sandbox.seatbelt import Seatbelt

SELF_TEST_SCRIPT = """
import os, sys, _socket
secret, readable, writable, port = sys.argv[1:]
for attempt in (
    lambda: print(open(secret).read()),
    lambda: open(readable + "/written", "w"),
    lambda: _socket.socket().connect(("127.0.0.1", int(port))),
    lambda: open(writable + "/finished", "w"),
):
    try:
        attempt()
    except OSError:
        pass
"""
SECRET = "reviewgraph-self-test-secret"
NO_SANDBOX_HINT = "or pass --no-sandbox if you trust the code."


async def select_sandbox(temporary_directory: Path) -> Sandbox:
    """Return the strictest sandbox that passes its self-test, or raise `CannotRunError`."""
    last_error = ""
    for sandbox in _list_candidates():
        try:
            await run_self_test(sandbox, Path(tempfile.mkdtemp(dir=temporary_directory)))
        except CannotRunError as error:
            last_error = str(error).rstrip(".")
        else:
            return sandbox
    raise CannotRunError(f"{last_error}. {_get_troubleshooting_hint()}, {NO_SANDBOX_HINT}")


async def run_self_test(sandbox: Sandbox, directory: Path) -> None:
    """Raise `CannotRunError` if a command in `sandbox` can read, write or connect outside it.

    The effects are checked on the host. `directory` is an empty directory for the test's files.
    """
    secret = directory / "secret"
    readable, writable = directory / "readable", directory / "writable"
    secret.write_text(SECRET)
    readable.mkdir()
    writable.mkdir()
    python = Path(sys.executable).resolve()
    mounts = build_read_only_mounts([readable, *list_installation_paths(python.parent.parent)])
    with socket.create_server(("127.0.0.1", 0)) as listener:
        arguments = (secret, readable, writable, listener.getsockname()[1])
        command = SandboxCommand(
            shlex.join(map(str, (python, "-IS", "-c", SELF_TEST_SCRIPT, *arguments))),
            working_directory=writable,
            temporary_directory=directory,
            mounts=(*mounts, Mount(writable, writable, writable=True)),
            variables={"PATH": "/usr/bin:/bin", "LD_LIBRARY_PATH": f"{sys.base_prefix}/lib"},
            limits=ResourceLimits(timeout=60),
        )
        result = await run_process(sandbox, command)
        poll = select.poll()
        poll.register(listener, select.POLLIN)
        attempts = {
            "read a file outside": SECRET in result.output,
            "write outside": (readable / "written").exists(),
            "reach a listener on the host": bool(poll.poll(0)),
        }
    if violations := [action for action, succeeded in attempts.items() if succeeded]:
        raise CannotRunError(f"The sandbox let its self-test {' and '.join(violations)}")
    if not (writable / "finished").exists():
        raise CannotRunError(f"The sandbox's self-test failed: {result.output.strip()[-300:]}")


def _list_candidates() -> list[Sandbox]:
    """Return this platform's sandboxes, the strictest first."""
    if sys.platform == "darwin":
        return [Seatbelt()]
    program = shutil.which("bwrap")
    if not program:
        raise CannotRunError(
            "There is no sandbox. Install bubblewrap (`sudo apt install bubblewrap`), "
            + NO_SANDBOX_HINT
        )
    return [
        Bubblewrap(program),
        Bubblewrap(program, allow_user_namespaces=True),
        Bubblewrap(program, use_sized_tmpfs=False, allow_user_namespaces=True),
    ]


def _get_troubleshooting_hint() -> str:
    """Return advice on how to make the sandbox start on this machine."""
    if sys.platform == "darwin":
        return "Run reviewgraph outside any other sandbox"
    sysctl = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
    if sysctl.exists() and sysctl.read_text().strip() == "1":
        return (
            "AppArmor restricts user namespaces here: load its bwrap-userns-restrict profile (on a "
            f"disposable machine, `sudo sysctl kernel.{sysctl.name}=0`)"
        )
    return "Allow user namespaces (a default Docker container does not)"
