"""The analyzer that reports test gaps, by coverage and mutation testing."""
