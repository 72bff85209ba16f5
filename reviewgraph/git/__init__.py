"""Git access: repositories, objects, diffs, commits and worktrees."""
