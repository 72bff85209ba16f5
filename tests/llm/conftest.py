from tests.agent.conftest import agent, api

__all__ = ["agent", "api"]
