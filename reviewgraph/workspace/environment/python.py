"""Find the project's Python interpreter and its import paths, without running project code."""

import os
import re
import shutil
import subprocess
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from reviewgraph.sandbox.mounts import (
    list_importable_paths,
    list_installation_paths,
    list_program_paths,
)

VENV_NAMES = (".venv", "venv")
# It runs with -S, because a .pth file or a sitecustomize module could import the change.
INSPECTION_SCRIPT = """
import os, site, sys, sysconfig
print(sys.executable, sys.base_prefix, site.getusersitepackages(), sep="\\n")
print(os.pathsep.join(site.getsitepackages([sys.base_prefix])))
print(sysconfig.get_config_var("TZPATH") or "")
print("%d.%d.%d" % sys.version_info[:3])
"""


@dataclass(frozen=True)
class Interpreter:
    """A Python executable and the directories that it loads code from."""

    program: Path
    version: str
    origin: str
    """A description of where it was found, such as "the active environment"."""
    installation_paths: tuple[Path, ...]
    site_directories: tuple[Path, ...]
    user_site: Path | None = None

    def has_package(self, package: str) -> bool:
        """Return whether `package` is installed."""
        return any((site / package).is_dir() for site in self.site_directories)

    def list_required_paths(self, root: Path) -> list[Path]:
        """Return the paths that the interpreter needs, without editable installs inside `root`."""
        paths = [*self.installation_paths, *self.site_directories]
        for path in self._list_editable_paths():
            if not path.resolve().is_relative_to(root):
                paths += [path] if (path / "__init__.py").exists() else list_importable_paths(path)
        return paths

    def _list_editable_paths(self) -> list[Path]:
        """Return the targets of editable installs, from .pth files and setuptools' finders."""
        paths = []
        for site in self.site_directories:
            for file in site.glob("*.pth"):
                lines = (line.strip() for line in _read_text(file).splitlines())
                paths += [site / line for line in lines if line and not line.startswith("import ")]
            for file in site.glob("__editable__*finder.py"):
                paths += map(Path, re.findall(r": \[?'(/[^']+)'", _read_text(file)))
        return [Path(os.path.normpath(path)) for path in paths if os.access(path, os.R_OK)]


def find_interpreter(
    root: Path,
    tracked_names: Collection[str],
    use_checkout_venv: bool = True,
    nested_venvs: Collection[Path] = (),
) -> Interpreter | None:
    """Return the Python of the checkout at `root`, of the active environment, or on PATH.

    The checkout's virtual environments are tried only if `use_checkout_venv` is set. Those among
    `tracked_names`, the top-level names that git tracks, are skipped: a change can commit one.
    `nested_venvs` are virtual environments in subdirectories that are known to be untracked.
    """
    if use_checkout_venv:
        for venv in nested_venvs:
            program = root / venv / "bin/python"
            if interpreter := _inspect_interpreter(program, f"the checkout's {venv}", root):
                return interpreter
    for program, origin in _list_candidates(root, use_checkout_venv):
        is_tracked = (
            program.is_relative_to(root)
            and program.relative_to(root).parts[0].lower() in tracked_names
        )
        if not is_tracked and (interpreter := _inspect_interpreter(program, origin, root)):
            return interpreter
    return None


def _list_candidates(root: Path, use_checkout_venv: bool) -> Iterator[tuple[Path, str]]:
    """Yield each possible interpreter with its origin, in order of preference."""
    if use_checkout_venv:
        for name in VENV_NAMES:
            yield root / name / "bin/python", f"the checkout's {name}"
    for variable in ("VIRTUAL_ENV", "CONDA_PREFIX"):
        if prefix := os.environ.get(variable):
            yield Path(prefix, "bin/python").absolute(), "the active environment"
    for directory in filter(os.path.isabs, os.get_exec_path()):
        if program := shutil.which("python3", path=directory):
            yield Path(program), "PATH"


def _inspect_interpreter(program: Path, origin: str, root: Path) -> Interpreter | None:
    """Run `program` to get its version and paths. Return None if it fails."""
    # A version manager's shim would read files in the checkout, so pass only a validated version.
    pinned = re.match(r"\w[\w.-]*(?=\s|$)", _read_text(root / ".python-version").strip())
    variables = ({"PYENV_VERSION": pinned[0]} if pinned else {}) | dict(os.environ)
    try:
        output = subprocess.run(
            [program, "-IS", "-c", INSPECTION_SCRIPT],
            cwd="/", env=variables, capture_output=True, check=True, timeout=60,
        ).stdout  # fmt: skip
        lines = os.fsdecode(output).splitlines()
        executable, base_prefix, user_site, system_sites, time_zone_path, version = lines
    except OSError, ValueError, subprocess.SubprocessError:
        return None
    prefix = Path(executable).parent.parent
    venv_config = _read_text(prefix / "pyvenv.cfg")
    directories = sorted(prefix.glob("lib/*/site-packages")) if venv_config else []
    if not venv_config or re.search(r"(?i)system-site-packages\s*=\s*true", venv_config):
        directories += map(Path, [user_site, *system_sites.split(os.pathsep)])
    site_directories = tuple(dict.fromkeys(path for path in directories if path.is_dir()))
    return Interpreter(
        Path(executable),
        version,
        origin,
        installation_paths=(
            *list_program_paths(Path(executable)),
            *list_installation_paths(Path(base_prefix)),
            *(Path(name) for name in time_zone_path.split(os.pathsep) if name),
        ),
        site_directories=site_directories,
        user_site=Path(user_site) if Path(user_site) in site_directories else None,
    )


def _read_text(file: Path) -> str:
    return file.read_text(errors="replace") if file.is_file() else ""
