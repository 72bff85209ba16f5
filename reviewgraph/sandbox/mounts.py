"""Choose the host paths that a sandbox may read."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from reviewgraph.sandbox.base import Mount

INSTALLATION_ENTRIES = ("bin", "lib", "lib64", "libexec", "include")
ENVIRONMENT_ENTRIES = ("pyvenv.cfg", "share", "ssl")
CREDENTIAL_NAMES = (
    ".git", ".env", ".envrc", ".env.local", ".npmrc", ".netrc", ".pypirc", ".condarc", ".ssh",
    "pip.conf", "credentials", "credentials.toml", "etc/npmrc", "local/etc/npmrc",
    ".env.production", ".env.development", ".pgpass", ".git-credentials", ".aws",
)  # fmt: skip
SYSTEM_PREFIX = Path("/usr")
MAX_SYMLINK_DEPTH = 16


def list_installation_paths(prefix: Path) -> list[Path]:
    """Return the program and library directories of the installation at `prefix`.

    `prefix` itself is not included, because it may be ~/.local.
    """
    paths = [prefix / name for name in INSTALLATION_ENTRIES]
    if (prefix / "pyvenv.cfg").is_file() or (prefix / "conda-meta").is_dir():
        paths += [prefix / name for name in ENVIRONMENT_ENTRIES]
        paths += prefix.glob("*-conda-linux-gnu")
    if "Cellar" in prefix.parts:  # Homebrew's packages link to each other.
        homebrew = Path(*prefix.parts[: prefix.parts.index("Cellar")])
        paths += [homebrew / name for name in ("Cellar", "opt", "lib", "bin")]
    if prefix.is_relative_to("/nix/store"):
        paths.append(Path("/nix/store"))
    if prefix.parent.name == "Versions":  # A macOS framework has its library in the prefix.
        paths.append(prefix)
    return [path for path in paths if os.path.exists(path)]  # noqa: PTH110 - false on EACCES


def list_program_paths(program: Path) -> list[Path]:
    """Return the paths needed to start `program`: the installation at each of its symlinks."""
    paths: list[Path] = []
    for _ in range(MAX_SYMLINK_DEPTH):
        if program.parent.name == "bin":
            paths += list_installation_paths(program.parent.parent)
        if not program.is_symlink():
            break
        program = Path(os.path.normpath(program.parent / program.readlink()))
    resolved = program.resolve()
    if interpreter := _read_shebang_python(resolved):
        paths += list_program_paths(interpreter)
    if "node_modules" in resolved.parts:
        paths.append(Path(*resolved.parts[: resolved.parts.index("node_modules") + 1]))
    paths.append(program)
    if resolved != program:
        paths += list_installation_paths(resolved.parent.parent)
    return paths


def list_importable_paths(directory: Path) -> list[Path]:
    """Return the modules and packages in `directory`, an entry of Python's import path.

    Other files are excluded, because `directory` may be another project's checkout.
    """
    if not directory.is_dir():
        return [directory]
    if contains_home(directory):
        return []
    children = [child for child in directory.iterdir() if not child.name.startswith(".")]
    if any(child.suffix == ".dist-info" for child in children):
        return [directory]
    return [
        child
        for child in children
        if not child.is_symlink()
        and (child.suffix in (".py", ".so", ".egg-info") or _is_package(child))
    ]


def build_read_only_mounts(paths: Iterable[Path]) -> list[Mount]:
    """Return a mount for each outermost readable path in `paths`.

    System directories, which every sandbox mounts, and the home directory are skipped.
    """
    mounts: list[Mount] = []
    for path in sorted({Path(os.path.normpath(path)) for path in paths}):
        is_nested = mounts and path.is_relative_to(mounts[-1].target)
        is_system = path.is_relative_to(SYSTEM_PREFIX) or (
            len(path.parts) > 1 and path.parts[1] in INSTALLATION_ENTRIES
        )
        if not (is_nested or is_system or contains_home(path)) and os.access(path, os.R_OK):
            mounts.append(Mount(path.resolve(), path))
    return mounts


def find_credential_paths(mounts: Iterable[Mount]) -> list[Path]:
    """Return the well-known credential files in /usr and in the read-only `mounts`."""
    directories = [SYSTEM_PREFIX, *(mount.source for mount in mounts if not mount.writable)]
    paths = (directory / name for directory in directories for name in CREDENTIAL_NAMES)
    return [path for path in paths if os.access(path, os.R_OK) and not path.is_symlink()]


def contains_home(path: Path) -> bool:
    """Return whether `path` is the user's home directory or one of its ancestors."""
    return Path.home().resolve().is_relative_to(path.resolve())


def _read_shebang_python(script: Path) -> Path | None:
    """Return the Python in the shebang of `script`, as pipx and `uv tool` write it."""
    with suppress(OSError), script.open("rb") as file:
        match = re.match(rb"#!(/\S+/python[\d.]*)\s", file.readline(1000))
        if match and not script.name.startswith("python"):
            return Path(os.fsdecode(match[1]))
    return None


def _is_package(directory: Path) -> bool:
    patterns = ("*.py", "*/__init__.py", "*/*/__init__.py")
    is_importable = directory.name.isidentifier() and os.access(directory, os.R_OK)
    return is_importable and any(any(directory.glob(pattern)) for pattern in patterns)
