import pytest

from tests.cli.conftest import change, traced

__all__ = ["change", "traced"]


@pytest.fixture(autouse=True)
def _model_environment(model, monkeypatch):
    """The API runs in the test process, so that process's environment must name the mock model."""
    for name, value in model.env.items():
        monkeypatch.setenv(name, value)
