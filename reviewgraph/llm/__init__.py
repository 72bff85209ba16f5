"""The model client: requests, retries, concurrency and prices."""
