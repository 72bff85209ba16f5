"""The content of each kind of report, as format-independent blocks."""
