"""Flows: user-defined graphs of agents, commands, gates, approvals, reviews and migrations."""
