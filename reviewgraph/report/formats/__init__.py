"""Renderers for the report formats."""
