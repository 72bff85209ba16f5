"""The default `setup` command of the Action, whose fresh checkout has no test environment."""

import os
from pathlib import Path

import tomli_w

from reviewgraph.settings import get_user_config_path
from reviewgraph.workspace.environment.python import VENV_NAMES, find_interpreter

# pip only warns of an extra that the project lacks, but a missing group is an error.
PYTHON_SETUP = """\
python3 -m venv .venv
pip() { .venv/bin/python -m pip install --quiet --disable-pip-version-check "$@"; }
for file in requirements.txt requirements[-_/]dev.txt requirements[-_/]test*.txt \\
  dev-requirements.txt test-requirements.txt; do
  if [ -f "$file" ]; then pip -r "$file"; fi
done
if [ -f setup.py ] || grep -qsE '^\\[(project|build-system)\\]' pyproject.toml; then
  pip -e '.[test,tests,testing,dev]'
fi
if grep -qs '^\\[dependency-groups\\]' pyproject.toml; then
  pip 'pip>=25.1'
  pip --group test 2>/dev/null || pip --group tests 2>/dev/null || pip --group dev || true
fi
pip pytest
"""
PYTHON_GLOBS = ("pyproject.toml", "setup.py", "requirements*.txt", "test*/*.py", "test_*.py")


def write_default_setup(root: Path, output_directory: Path) -> dict[str, str]:
    """Write a user configuration file with a `setup` command for the project at `root`.

    Return the environment variables that select the file, or none if no setup is needed. As a user
    setting, the command has lower precedence than the repository's file and the Action's inputs.
    """
    commands = []
    is_python_project = any(next(root.glob(pattern), None) for pattern in PYTHON_GLOBS)
    if is_python_project and not _has_python_environment(root):
        commands.append(PYTHON_SETUP)
    if (root / "package-lock.json").exists() and not (root / "node_modules").exists():
        commands.append("npm ci --no-audit --no-fund\n")
    if not commands or get_user_config_path().exists():
        return {}
    config_home = output_directory / "config"
    config_file = config_home / "reviewgraph/config.toml"
    config_file.parent.mkdir(parents=True, exist_ok=True)
    config_file.write_text(tomli_w.dumps({"setup": "".join(["set -e\n", *commands])}))
    return {"XDG_CONFIG_HOME": str(config_home)}


def _has_python_environment(root: Path) -> bool:
    """Return whether a previous step of the job created a virtualenv or installed pytest."""
    if os.environ.get("VIRTUAL_ENV") or any((root / name).is_dir() for name in VENV_NAMES):
        return True
    python = find_interpreter(root, (), use_checkout_venv=False)
    return bool(python and python.has_package("pytest"))
