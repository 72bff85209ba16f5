"""The agent loop, with its tools, limits and conversation history."""
