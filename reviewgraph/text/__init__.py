"""Secret detection, masking, formatting and prompt templates."""
