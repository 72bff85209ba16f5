from tests.hosting.conftest import pull_request

__all__ = ["pull_request"]
