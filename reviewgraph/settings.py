"""Load settings. In order of precedence: flags, REVIEWGRAPH_*, repository file, user file."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt

from reviewgraph.errors import UsageError
from reviewgraph.records import Severity
from reviewgraph.user_files import UserRecord, decode_user_text, parse_toml, validate_record

DEFAULT_MODEL = "gpt-6.2-sol"
NO_MODEL = "none"
REPOSITORY_FILE = ".reviewgraph/config.toml"

# Write access to a repository must not grant control of the user's key, budget or machine.
USER_ONLY = ("base_url", "api", "sandbox", "prices", "readable", "setup_commit", "run_tests")
REPOSITORY_LOWER_ONLY = ("max_cost", "max_tokens", "jobs", "test_jobs", "memory_mb")


def _split_commas(value: object) -> object:
    if not isinstance(value, str):
        return value
    return [part.strip() for part in value.split(",") if part.strip()]


CommaSeparatedList = Annotated[tuple[str, ...], BeforeValidator(_split_commas)]
LOWERCASE_VALIDATOR = BeforeValidator(
    lambda value: value.lower() if isinstance(value, str) else value
)


class Price(UserRecord):
    """A model's prices in US dollars per million tokens."""

    input: float = Field(ge=0)
    output: float = Field(ge=0)
    cached: float | None = Field(default=None, ge=0)


class Settings(UserRecord):
    """The settings, which are stored with a run when it starts. They never include the API key."""

    model: str = DEFAULT_MODEL
    """The model for finders and editors, or `none` to run without a model."""
    verifier_model: str | None = None
    """The model for verifiers, gates and deduplication. By default, `model`."""
    base_url: str | None = Field(default=None, exclude=True)
    """The default for OPENAI_BASE_URL. It may contain credentials, so it is never stored."""
    api: Literal["auto", "responses", "chat"] = "auto"
    reasoning_effort: str | None = None
    prices: dict[str, Price] = Field(default_factory=dict)
    request_timeout: PositiveFloat = 600
    max_cost: float = Field(default=10, ge=0, allow_inf_nan=False)
    max_tokens: NonNegativeInt = 5_000_000
    jobs: PositiveInt = 32
    """The maximum number of concurrent model calls, and of worktrees."""
    test_jobs: PositiveInt | None = None
    """The maximum number of concurrent sandboxed commands. By default, the number of cores."""
    sandbox: bool = True
    readable: CommaSeparatedList = ()
    """Additional directories that sandboxed commands may read."""
    memory_mb: PositiveInt = 4096
    test: str | None = None
    run_tests: bool = True
    setup: str | None = None
    setup_commit: str | None = None
    """The trusted commit whose files `setup` runs on; by default, the working tree."""
    test_timeout: PositiveFloat = 600
    exclude: CommaSeparatedList = ()
    lenses: CommaSeparatedList = ()
    fail_on: Annotated[Severity | None, LOWERCASE_VALIDATOR] = None
    max_inline: NonNegativeInt = 6
    fresh: bool = False

    @property
    def has_model(self) -> bool:
        return self.model != NO_MODEL

    @property
    def effective_verifier_model(self) -> str:
        """`verifier_model`, or `model` if that is not set."""
        return self.verifier_model or self.model


def get_user_config_path() -> Path:
    """Return the path of the user's configuration file."""
    config_home = os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config"
    return Path(config_home, "reviewgraph", "config.toml")


def load_user_settings() -> Settings:
    """Return the settings from the user's file and the environment only."""
    return load_settings({}, None)


def load_settings(flags: Mapping[str, object], repository_file: bytes | None) -> Settings:
    """Merge the four sources of settings. A flag that is None or an empty sequence is ignored."""
    path = get_user_config_path()
    user_values = _parse_config_file(path.read_bytes() if path.is_file() else None, str(path))
    repository_values = _parse_config_file(repository_file, REPOSITORY_FILE)
    for name in USER_ONLY:
        if name in repository_values:
            raise UsageError(f"{REPOSITORY_FILE} cannot set `{name}`. Move it to {path}.")
    limits = Settings.model_validate(user_values)
    for name in REPOSITORY_LOWER_ONLY:
        if repository_values.get(name) is not None and getattr(limits, name) is not None:
            repository_values[name] = min(repository_values[name], getattr(limits, name))
    variables = {
        name: os.environ.get(f"REVIEWGRAPH_{name.upper()}") for name in Settings.model_fields
    }
    nonempty_variables = {name: value for name, value in variables.items() if value}
    provided_flags = {name: value for name, value in flags.items() if value not in (None, (), [])}
    merged = (
        user_values
        | repository_values
        | _validate_values(nonempty_variables, "REVIEWGRAPH_* in the environment")
        | _validate_values(provided_flags, "the options")
    )
    return Settings.model_validate(merged)


def _parse_config_file(content: bytes | None, source: str) -> dict[str, Any]:
    values = parse_toml(decode_user_text(content or b"", source), source)
    return _validate_values(
        {key.lower().replace("-", "_"): value for key, value in values.items()}, source
    )


def _validate_values(values: dict[str, Any], source: str) -> dict[str, Any]:
    """Return `values` converted to their fields' types. Errors name `source`."""
    settings = validate_record(Settings, values, lambda _: source)
    return {name: getattr(settings, name) for name in values}
