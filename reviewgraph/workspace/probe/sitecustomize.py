"""Install the probe. Python imports this module at startup, because it is on PYTHONPATH."""

__import__("reviewgraph_probe").install_hooks()
