"""Reports of a run: terminal text, Markdown and HTML, and machine-readable JSON and SARIF."""
