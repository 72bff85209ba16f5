"""Run commands and tests on any commit, in a sandboxed worktree with the project's environment.

`workspace.Workspace` is the entry point. `testing` supports the test runners, `environment` finds
interpreters and dependencies, and `probe` runs inside the sandbox to record results and coverage.
"""
