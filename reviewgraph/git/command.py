"""Run git commands. Every git process that reviewgraph starts goes through `Git`."""

import os
import re
import signal
import subprocess
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

lazy import git as gitpython

from reviewgraph.errors import ReviewgraphError, UsageError

MIN_VERSION = (2, 38)
INSTALL_HINT = f"Install git {MIN_VERSION[0]}.{MIN_VERSION[1]} or newer."

# Git sets most of these for a hook. They would redirect a command or change its output format.
UNINHERITED_VARIABLES = frozenset(
    f"GIT_{name}"
    for name in (
        *("DIR", "COMMON_DIR", "WORK_TREE", "IMPLICIT_WORK_TREE", "PREFIX", "INDEX_FILE"),
        *("OBJECT_DIRECTORY", "ALTERNATE_OBJECT_DIRECTORIES", "QUARANTINE_PATH", "NAMESPACE"),
        *("SHALLOW_FILE", "GRAFT_FILE", "CONFIG", "ATTR_SOURCE", "DIFF_OPTS", "EXTERNAL_DIFF"),
        *("LITERAL_PATHSPECS", "GLOB_PATHSPECS", "NOGLOB_PATHSPECS", "ICASE_PATHSPECS"),
        *("AUTHOR_DATE", "COMMITTER_DATE", "REFLOG_ACTION"),
    )
)


class GitError(ReviewgraphError):
    """A git command exited with a non-zero `status`. `cause` is the error text from stderr."""

    def __init__(self, command: str, status: int, stderr: bytes) -> None:
        lines = stderr.decode(errors="replace").strip().splitlines()
        causes = [line for line in lines if line.startswith(("fatal:", "error:"))] or lines
        self.status = status
        self.cause = " ".join(causes[:2])[:600] or f"exit code {status}"
        super().__init__(f"git {command} failed: {self.cause}")


def encode_lossless(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def decode_lossless(content: bytes) -> str:
    """Decode `content` losslessly: bytes that are invalid UTF-8 become surrogates."""
    return content.decode(errors="surrogateescape")


def encode_paths(paths: Iterable[str]) -> bytes:
    """Return `paths` as the input of a command that has the options `-z --stdin`."""
    return encode_lossless("".join(f"{path}\0" for path in paths))


def encode_lines(lines: Iterable[str]) -> bytes:
    return encode_lossless("".join(f"{line}\n" for line in lines))


def quote_path(path: str) -> bytes:
    """Return `path` in git's C-style quoting."""
    return b'"%s"' % re.sub(
        rb'["\\\n]', lambda match: b"\\%03o" % match[0][0], encode_lossless(path)
    )


@dataclass(frozen=True)
class Git:
    """Runs git with a fixed directory, options and environment. Immutable, so thread-safe."""

    cwd: Path
    options: tuple[str, ...] = ()
    variables: Mapping[str, str] = field(default=frozendict(), repr=False)
    config: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    """Passed in the environment, because other users can read a command line."""
    is_isolated: bool = False
    """Whether to drop every inherited GIT_* variable."""

    def with_settings(self, *config: tuple[str, str], **variables: str) -> Self:
        """Return a copy with additional `config` entries and environment `variables`."""
        return replace(self, config=self.config + config, variables={**self.variables, **variables})

    def __call__(self, *args: str, stdin: bytes = b"") -> str:
        """Run `git` with `args` and return its stdout without the final newline.

        Raise GitError on a non-zero exit code.
        """
        return decode_lossless(self.read_output(*args, stdin=stdin)).removesuffix("\n")

    def try_command(self, *args: str) -> str | None:
        """Run `git` with `args` and return its stdout, or None on a non-zero exit code."""
        try:
            return self(*args)
        except GitError:
            return None

    def read_fields(self, *args: str, stdin: bytes = b"") -> list[str]:
        """Run a command that has the option `-z`, and return its NUL-terminated fields."""
        return decode_lossless(self.read_output(*args, stdin=stdin)).split("\0")[:-1]

    def read_output(self, *args: str, stdin: bytes = b"") -> bytes:
        """Run `git` with `args` and return its stdout. Raise GitError on a non-zero exit code."""
        with self.start_process(*args) as process:
            stdout, stderr = process.communicate(stdin)
        if process.returncode:
            raise GitError(args[0], process.returncode, stderr)
        return stdout

    def check_version(self) -> str:
        """Return git's version, or raise UsageError if it is below MIN_VERSION.

        Callers check only after a command has failed, which saves a process in every run.
        """
        version = replace(self, options=())("version")
        if tuple(map(int, re.findall(r"\d+", version)[:2])) < MIN_VERSION:
            raise UsageError(f"This is {version}. {INSTALL_HINT}")
        return version

    def read_bounded_output(self, *args: str, max_bytes: int, timeout: float) -> bytes:
        """Return at most `max_bytes` of stdout. Raise TimeoutError after `timeout` seconds."""
        with self.start_process(*args) as process:
            assert process.stdout
            timer = threading.Timer(timeout, process.kill)
            timer.daemon = True
            timer.start()
            try:
                stdout = process.stdout.read(max_bytes)
                if len(stdout) == max_bytes:
                    return stdout
                _, stderr = process.communicate()
            finally:
                timer.cancel()
        if process.returncode == -signal.SIGKILL:
            raise TimeoutError
        if process.returncode:
            raise GitError(args[0], process.returncode, stderr)
        return stdout

    @contextmanager
    def start_process(self, *args: str) -> Iterator[subprocess.Popen[bytes]]:
        """Start `git` with `args` and piped standard streams. Terminate it when the block exits."""
        variables = self._build_environment()
        command = ["git", *self.options, *args]
        # GitPython can add a variable but not remove one.
        if dropped := [name for name in os.environ.keys() - variables if self._is_dropped(name)]:
            command = ["env", *(f"-u{name}" for name in dropped), *command]
        try:
            executor = gitpython.Git(self.cwd)
        except ImportError:  # GitPython looks for the executable when it is imported.
            raise UsageError(f"git was not found. {INSTALL_HINT}") from None
        handle = executor.execute(command, istream=subprocess.PIPE, as_process=True, env=variables)
        assert handle.proc
        with handle.proc as process:
            try:
                yield process
            finally:
                process.terminate()

    def _is_dropped(self, name: str) -> bool:
        if self.is_isolated:
            return name.startswith("GIT_") and name != "GIT_EXEC_PATH"
        return name in UNINHERITED_VARIABLES

    def _build_environment(self) -> dict[str, str]:
        inherited_count = "" if self.is_isolated else os.environ.get("GIT_CONFIG_COUNT", "")
        first_index = int(inherited_count) if inherited_count.isdecimal() else 0
        variables = {"GIT_CONFIG_COUNT": str(first_index + len(self.config)), **self.variables}
        for index, (key, value) in enumerate(self.config, first_index):
            variables[f"GIT_CONFIG_KEY_{index}"] = key
            variables[f"GIT_CONFIG_VALUE_{index}"] = value
        return variables
