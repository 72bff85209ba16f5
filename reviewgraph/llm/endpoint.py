"""Resolve the model endpoint from this machine's configuration, never from a stored run."""

from dataclasses import dataclass, field
from urllib.parse import urlsplit

from reviewgraph.errors import UsageError
from reviewgraph.llm.providers import openai_credentials
from reviewgraph.settings import DEFAULT_MODEL, NO_MODEL, Settings, load_user_settings

ENDPOINT_SETUP_HINT = openai_credentials.SETUP_HINT
"""The instruction for configuring an endpoint, without final punctuation."""


@dataclass(frozen=True)
class Endpoint:
    """A model server's base URL, its API key, and the name of the API to use."""

    url: str = field(repr=False)
    key: str = field(repr=False)
    api: str

    @property
    def address(self) -> str:
        """The URL without credentials, which is safe to show and to store."""
        parts = urlsplit(self.url)
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"


def is_endpoint_configured(settings: Settings) -> bool:
    """Return whether this machine has an API key or a base URL."""
    return openai_credentials.has_credentials(settings)


def resolve_model(
    settings: Settings, workers_have_endpoint: bool | None = None, hint: str = ENDPOINT_SETUP_HINT
) -> Settings:
    """Return `settings`, with `model` set to `none` if there is no endpoint.

    Raise UsageError instead if the user chose a model explicitly. `workers_have_endpoint` is None
    if this machine makes the model calls.
    """
    if settings.model.lower() == NO_MODEL:
        return settings.model_copy(update={"model": NO_MODEL})
    if workers_have_endpoint:
        return settings
    if workers_have_endpoint is None and is_endpoint_configured(settings):
        find_endpoint(settings)  # Validates the key and the URL.
        return settings
    if settings.model != DEFAULT_MODEL or "model" in settings.model_fields_set:
        raise UsageError(
            f"The model {settings.model} has no endpoint. {hint}, or pass --model none."
        )
    return settings.model_copy(update={"model": NO_MODEL})


def find_endpoint(settings: Settings) -> Endpoint:
    """Return this machine's endpoint. Raise UsageError if it is missing or invalid."""
    machine_settings = load_user_settings()
    if not is_endpoint_configured(machine_settings):
        raise UsageError(
            f"This run needs a model, and there is no endpoint. {ENDPOINT_SETUP_HINT}."
        )
    key = openai_credentials.read_api_key()
    url = openai_credentials.read_base_url(machine_settings)
    choices = (machine_settings.api, settings.api, openai_credentials.get_default_api(url))
    return Endpoint(url, key, next(api for api in choices if api != "auto"))
