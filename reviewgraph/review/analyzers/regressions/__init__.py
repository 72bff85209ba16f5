"""The analyzer that reports tests which the change breaks."""
