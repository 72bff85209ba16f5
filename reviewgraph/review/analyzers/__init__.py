"""Analyzers: finders that need no model. To add one, see `registry`."""
