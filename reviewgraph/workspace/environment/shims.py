"""Wrapper scripts at the front of a command's PATH, which load the probe into Python and Node."""

import shlex
from pathlib import Path

from reviewgraph.workspace.environment.discovery import ProjectEnvironment

PYTHON_ARGUMENTS = frozendict(
    {"python": "", "python3": "", "pytest": "-m pytest", "py.test": "-m pytest"}
)


def build_shims(environment: ProjectEnvironment, probe: Path) -> dict[str, str]:
    """Return each script's text by program name. `probe` is the probe's sandbox directory."""
    shims = {}
    if python := environment.python:
        for name, arguments in PYTHON_ARGUMENTS.items():
            shims[name] = _build_python_shim(python.program, arguments, probe)
    if node := environment.toolchains.get("node"):
        shims["node"] = _build_node_shim(node.program, probe)
    return shims


def _build_python_shim(python: Path, arguments: str, probe: Path) -> str:
    """Return a script that keeps `probe` on PYTHONPATH even if a command sets that variable."""
    return f"""#!/bin/sh
probe={shlex.quote(str(probe))}
case "$PYTHONPATH" in
"$probe"*) ;;
*) export PYTHONPATH="$probe${{PYTHONPATH:+:$PYTHONPATH}}" ;;
esac
exec {shlex.quote(str(python))} {arguments} "$@"
"""


def _build_node_shim(node: Path, probe: Path) -> str:
    """Return a script that adds the probe's reporter to `node --test`, unless a test started it.

    Node pairs reporters with destinations in order, so the pairs of NODE_OPTIONS and of the
    command must stay complete.
    """
    program = shlex.quote(str(node))
    reporter = shlex.quote(f"--test-reporter={probe / 'node_reporter.mjs'}")
    return f"""#!/bin/sh
case " $* " in *" --test "*) ;; *) exec {program} "$@" ;; esac
[ -z "$NODE_TEST_CONTEXT$REVIEWGRAPH_RUNNING" ] || exec {program} "$@"
case "$NODE_OPTIONS $*" in
*--test-reporter-destination*) console= ;;
*--test-reporter*) console=--test-reporter-destination=stdout ;;
*) console="--test-reporter=spec --test-reporter-destination=stdout" ;;
esac
exec {program} {reporter} --test-reporter-destination=stdout $console "$@"
"""
