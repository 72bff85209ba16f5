"""Static analysis of source files."""
