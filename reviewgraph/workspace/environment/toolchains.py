"""Locate the user's Node, Go and Rust installations, excluding the credentials next to them."""

import os
import re
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from reviewgraph.sandbox.mounts import list_program_paths

STANDARD_PROGRAM = re.compile(r"python3?|pip3?|py\.?test|node|npm|npx|go|cargo")
PROGRAM_IN_COMMAND = re.compile(r"(?m)(?:^|[;&|])\s*(?:\w+=\S*\s+)*([\w.+-]+)(?=\s|$)")


class Toolchain(NamedTuple):
    """A program, with the paths and environment variables that it needs in the sandbox."""

    program: Path
    readable_paths: list[Path]
    variables: Mapping[str, str] = frozendict()


def find_toolchains(root: Path, commands: str) -> dict[str, Toolchain]:
    """Return the installed toolchains by program name, ignoring PATH entries inside `root`.

    These are the programs in `TOOLCHAIN_BUILDERS`, and any other program that the shell text
    `commands` starts, such as uv, pnpm or tox.
    """
    search_path = os.pathsep.join(
        directory
        for directory in os.get_exec_path()
        if Path(directory).is_absolute() and not Path(directory).resolve().is_relative_to(root)
    )
    toolchains = {}
    for name, build_toolchain in TOOLCHAIN_BUILDERS.items():
        if program := shutil.which(name, path=search_path):
            toolchains[name] = build_toolchain(Path(program))
    for name in PROGRAM_IN_COMMAND.findall(commands):
        if STANDARD_PROGRAM.fullmatch(name) or name in toolchains:
            continue
        if program := shutil.which(name, path=search_path):
            toolchains[name] = Toolchain(Path(program), list_program_paths(Path(program)))
    return toolchains


def _build_node_toolchain(program: Path) -> Toolchain:
    program = _resolve_shim(program, "-p", "process.execPath") or program.resolve()
    return Toolchain(program, list_program_paths(program))


def _build_go_toolchain(program: Path) -> Toolchain:
    goroot = _resolve_shim(program, "env", "GOROOT") or program.resolve().parent.parent
    gopath = os.environ.get("GOPATH", "").split(os.pathsep)[0] or Path.home() / "go"
    module_cache = Path(os.environ.get("GOMODCACHE") or Path(gopath, "pkg/mod"))
    names = ("bin", "pkg", "src", "lib", "go.env", "VERSION")
    readable_paths = [*(goroot / name for name in names), module_cache]
    variables = {"GOMODCACHE": str(module_cache)} if module_cache.is_dir() else {}
    return Toolchain(goroot / "bin/go", readable_paths, variables)


def _build_cargo_toolchain(program: Path) -> Toolchain:
    cargo_home = Path(os.environ.get("CARGO_HOME") or Path.home() / ".cargo")
    # If HOME was changed, rustup's proxies are still next to their toolchains.
    candidates = (
        os.environ.get("RUSTUP_HOME"),
        Path.home() / ".rustup",
        program.parent / "../../.rustup",
    )
    rustup_home = next(
        (Path(path).resolve() for path in candidates if path and Path(path).is_dir()), None
    )
    readable_paths = [*list_program_paths(program), cargo_home / "registry", cargo_home / "git"]
    variables = {"CARGO_HOME": str(cargo_home)} if (cargo_home / "registry").is_dir() else {}
    if rustup_home:
        readable_paths += [rustup_home / "toolchains", rustup_home / "settings.toml"]
        variables |= {"RUSTUP_HOME": str(rustup_home), "RUSTUP_AUTO_INSTALL": "0"}
    return Toolchain(program, readable_paths, variables)


def _resolve_shim(program: Path, *arguments: str) -> Path | None:
    """Return the path that `program` prints for `arguments`, if it is a version manager's shim.

    A shim needs the user's home directory to find the real program, so it cannot run in a sandbox.
    """
    if program.parent.name != "shims" and program.resolve().name == program.name:
        return None
    try:
        result = subprocess.run(
            [program, *arguments], cwd="/", capture_output=True, check=True, timeout=60
        )
    except OSError, subprocess.SubprocessError:
        return None
    return Path(os.fsdecode(result.stdout).strip())


TOOLCHAIN_BUILDERS = frozendict(
    node=_build_node_toolchain, go=_build_go_toolchain, cargo=_build_cargo_toolchain
)
"""The programs that are mounted for every project, if they are on PATH."""
