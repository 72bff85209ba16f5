"""The cache of downloads and virtualenvs. Third-party code stays outside the checkout."""

import hashlib
import os
import shutil
import sys
import tarfile
import zipfile
from collections.abc import Callable, Iterable
from pathlib import Path

import click
from filelock import FileLock

from bench.process import run_command
from bench.repositories import FileTree


def get_cache_directory() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "reviewgraph-bench")


def ensure_directory(directory: Path, populate: Callable[[Path], object]) -> Path:
    """Call `populate(directory)` unless a previous call finished, and return `directory`.

    The partial output of an interrupted call is deleted first.
    """
    directory.parent.mkdir(parents=True, exist_ok=True)
    marker = directory.with_name(f"{directory.name}.done")
    with FileLock(directory.with_name(f"{directory.name}.lock")):
        if not (marker.exists() and directory.exists()):
            marker.unlink(missing_ok=True)
            shutil.rmtree(directory, ignore_errors=True)
            populate(directory)
            marker.touch()
    return directory


def ensure_virtualenv(requirements: Iterable[str] = ()) -> Path:
    """Return the path of a cached virtualenv with pip and `requirements`."""
    pins = sorted(requirements)

    def create_virtualenv(directory: Path) -> None:
        run_command(sys.executable, "-m", "venv", directory)
        if pins:
            run_command(directory / "bin/python", "-m", "pip", "install", *pins)

    name = "+".join([sys.implementation.cache_tag, *pins]).replace("==", "-")
    return ensure_directory(get_cache_directory() / "environments" / name, create_virtualenv)


def get_activation_env(virtualenv: Path) -> dict[str, str]:
    """Return the environment variables that activate `virtualenv`."""
    search_path = f"{virtualenv / 'bin'}{os.pathsep}{os.environ['PATH']}"
    return {"VIRTUAL_ENV": str(virtualenv), "PATH": search_path}


def fetch_release(package: str, version: str, sha256: str, sdist: bool = False) -> FileTree:
    """Return the files of a published wheel, or of the source distribution if `sdist` is set."""
    format_option = f"--no-binary={package}" if sdist else "--only-binary=:all:"

    def download_archive(directory: Path) -> None:
        command = ensure_virtualenv() / "bin/python", "-m", "pip", "download", "--no-deps"
        run_command(*command, format_option, f"{package}=={version}", "--dest", directory)

    name = f"{package}-{version}-{'source' if sdist else 'wheel'}"
    directory = ensure_directory(get_cache_directory() / "releases" / name, download_archive)
    (archive,) = directory.iterdir()
    if hashlib.sha256(archive.read_bytes()).hexdigest() != sha256:
        raise click.ClickException(f"The SHA-256 of {archive} is not {sha256}. Delete {directory}.")
    if sdist:
        with tarfile.open(archive) as tar:
            members = ((member.name.partition("/")[2], tar.extractfile(member)) for member in tar)
            return {path: file.read() for path, file in members if file}
    with zipfile.ZipFile(archive) as wheel:
        return {path: wheel.read(path) for path in wheel.namelist() if not path.endswith("/")}
