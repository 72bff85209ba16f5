"""Run reviewgraph, and print the number of tests that every sandboxed command ran to stderr."""

import sys
from unittest.mock import patch

from reviewgraph.cli.main import main
from reviewgraph.workspace import artifacts
from reviewgraph.workspace.artifacts import build_execution


def build_and_log_execution(*args, **kwargs):
    execution = build_execution(*args, **kwargs)
    sys.stderr.write(f"\ntests run: {len(execution.tests)}\n")
    return execution


if __name__ == "__main__":
    with patch.object(artifacts, build_execution.__name__, build_and_log_execution):
        main()
