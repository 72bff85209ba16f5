"""One module for each CLI command."""
