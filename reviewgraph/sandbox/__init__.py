"""Run commands in a sandbox: bubblewrap on Linux, Seatbelt on macOS."""
