"""The entry point of `python -m reviewgraph`."""

from reviewgraph.cli.main import main

main(prog_name="reviewgraph")
