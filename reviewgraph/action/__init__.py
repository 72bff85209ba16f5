"""The GitHub Action: review the pull request of a workflow event."""
