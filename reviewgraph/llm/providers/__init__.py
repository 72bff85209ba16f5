"""One module for each model provider's API."""
