"""Run the CLI on a pseudo-terminal."""

import contextlib
import os
import select
import termios

READ_TIMEOUT_SECONDS = 120


class Terminal:
    """A CLI process whose standard streams are a pseudo-terminal. Write input to `fd`."""

    def __init__(self, cli, path, *args, env):
        self.fd, child_fd = os.openpty()
        termios.tcsetwinsize(child_fd, (40, 120))
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), child_fd)
        self.process = cli.start_process(path, *args, env=env | {"TERM": "xterm"}, **streams)
        os.close(child_fd)
        self.output = b""

    def wait_for_text(self, text):
        """Read until the output contains `text`."""
        while text.encode() not in self.output:
            assert self._read_chunk(), f"The output ended without {text!r}:\n{self.output.decode()}"

    def wait_for_exit(self):
        """Read the remaining output, and return the exit code."""
        while self._read_chunk():
            pass
        os.close(self.fd)
        return self.process.wait()

    def _read_chunk(self):
        assert select.select([self.fd], [], [], READ_TIMEOUT_SECONDS)[0]
        with contextlib.suppress(OSError):  # Linux raises EIO after the child closes the terminal.
            self.output += (chunk := os.read(self.fd, 65536))
            return chunk
        return b""
