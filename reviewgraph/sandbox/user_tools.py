"""Prepare a user's command for the sandbox: expand `{paths}` and mount the tools that it names."""

import os
import re
import shlex
import shutil
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from reviewgraph.errors import UsageError
from reviewgraph.paths import SCRIPT_SUFFIXES
from reviewgraph.sandbox.mounts import list_program_paths

PATHS_PLACEHOLDER = "{paths}"
SYSTEM_DIRECTORIES = ("/usr", "/bin", "/sbin", "/lib", "/etc", "/dev", "/proc")
SHELL_WORD = re.compile(r"""[^\s;|&()<>'"`=]+""")
HOME_REFERENCE = re.compile(r"""(?<![^\s=;|&(])(?:~|\$HOME|\$\{HOME\})(?=/)""")


class MountedCommand(NamedTuple):
    """A command, and the mounts that it needs in the sandbox."""

    command: str
    """The command, with the directories of the mounted programs appended to `PATH`."""
    readable: tuple[Path, ...] = ()
    """The paths to mount read-only."""
    unmounted_files: tuple[Path, ...] = ()
    """The data files outside the repository that the command names.

    They are not mounted, so that a migration file cannot read arbitrary files.
    """
    programs: tuple[Path, ...] = ()
    """The programs and scripts outside the repository that the command names."""


def expand_paths(command: str, paths: Sequence[str]) -> str:
    """Replace `{paths}` in `command` with one shell word for each of `paths`.

    Raise `UsageError` if a path needs quoting and the placeholder is inside a quoted string.
    """
    words = [_quote_path(path, option_prefixes=("-",)) for path in paths]
    command = re.sub(r"""(?<!\S)(["'])\{paths\}\1(?![^\s;|&)])""", PATHS_PLACEHOLDER, command)
    segments = command.split(PATHS_PLACEHOLDER)
    prefixes = ("".join(segments[:end]) for end in range(1, len(segments)))
    quoted_word = next((word for word in words if word.startswith("'")), None)
    if quoted_word and any(map(_has_open_quote, prefixes)):
        raise UsageError(
            f"{PATHS_PLACEHOLDER} is inside quotes in `{command}`, where the file name "
            f"{quoted_word} cannot be escaped. Move it outside the quotes."
        )
    return " ".join(words).join(segments)


def expand_paths_in_batches(command: str, paths: Sequence[str], batch_size: int) -> Iterator[str]:
    """Yield `command` with `{paths}` expanded, once per `batch_size` characters of `paths`.

    A command without the placeholder is yielded once.
    """
    if PATHS_PLACEHOLDER not in command:
        yield command
        return
    arguments = ""
    for index, path in enumerate(paths, 1):
        # Many linters read `@name` as a file of arguments.
        arguments += " " + _quote_path(path, option_prefixes=("-", "@"))
        if len(arguments) > batch_size or index == len(paths):
            yield command.replace(PATHS_PLACEHOLDER, arguments[1:])
            arguments = ""


@lru_cache(maxsize=64)
def mount_user_tools(command: str, root: Path) -> MountedCommand:
    """Return `command` with mounts for its programs and scripts outside `root`.

    The interpreter of each script is mounted too.
    """
    command = HOME_REFERENCE.sub(lambda _: shlex.quote(str(Path.home())), command)
    programs: list[Path] = []
    data_files: list[Path] = []
    for word in dict.fromkeys(split_words(command)):
        name = os.path.normpath(root / word) if "/" in word else shutil.which(word)
        if not name or not os.path.isfile(name):  # noqa: PTH113 - false for an overlong name
            continue
        path = Path(name).absolute()
        if any(path.is_relative_to(directory) for directory in (root, *SYSTEM_DIRECTORIES)):
            continue
        if path.suffix in SCRIPT_SUFFIXES or os.access(path, os.X_OK):
            programs.append(path)
        else:
            data_files.append(path)
    interpreters = filter(None, map(_find_interpreter, programs))
    mounted = _mount_programs(command, [*programs, *interpreters])
    return mounted._replace(unmounted_files=tuple(data_files), programs=tuple(programs))


def mount_first_program(command: str, root: Path) -> MountedCommand:
    """Return `command` with mounts for its first program, if it is on `PATH` outside `root`."""
    name = next(iter(command.split()), "")
    program = None if "/" in name else shutil.which(name)
    if not program or Path(program).absolute().is_relative_to(root):
        return MountedCommand(command)
    return _mount_programs(command, [Path(program)])


def split_words(command: str) -> Iterator[str]:
    """Yield the shell words of `command`, then the content of each quoted string."""
    yield from SHELL_WORD.findall(command)
    for quoted in re.findall(r"""'([^']*)'|"([^"]*)\"""", command):
        yield "".join(quoted)


def _mount_programs(command: str, programs: Sequence[Path]) -> MountedCommand:
    # The project's environment stays first on PATH, so that `python` is still the project's.
    if directories := os.pathsep.join(dict.fromkeys(str(program.parent) for program in programs)):
        command = f'PATH="$PATH":{shlex.quote(directories)}\n{command}'
    readable = tuple(path for program in programs for path in list_program_paths(program))
    return MountedCommand(command, readable, programs=tuple(programs))


def _find_interpreter(program: Path) -> Path | None:
    """Return the interpreter that the shebang line of `program` names, if it is installed."""
    with program.open("rb") as file:
        header = os.fsdecode(file.read(512))
    # Installers write a second line, '''exec' PYTHON, when the first would be too long.
    match = re.match(r"#!\s*(?:\S*/env\s+(?:-S\s+)?)?(\S+)(?:\n'''exec' ['\"]?([^'\"]+))?", header)
    interpreter = match and shutil.which((match[2] or match[1]).strip())
    return Path(interpreter) if interpreter else None


def _quote_path(path: str, option_prefixes: tuple[str, ...]) -> str:
    """Return `path` as one shell word that a program does not parse as an option."""
    return shlex.quote(f"./{path}" if path.startswith(option_prefixes) else path)


def _has_open_quote(text: str) -> bool:
    return bool(re.search("['\"]", re.sub(r"""(?s)\\.|'[^']*'|"(?:\\.|[^"\\])*\"""", "", text)))
