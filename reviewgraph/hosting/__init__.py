"""Load pull requests from a code host, post reviews on them, and track findings across pushes."""
