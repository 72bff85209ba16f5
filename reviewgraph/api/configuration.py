"""Resolve the settings and the lenses that a run uses."""

from contextlib import ExitStack
from pathlib import Path

from reviewgraph.api.calls import isolate_call
from reviewgraph.api.options import ResumeOptions, RunOptions, get_setting_overrides
from reviewgraph.api.session import open_session
from reviewgraph.api.temporal import apply_worker_endpoint
from reviewgraph.engine.records import Run
from reviewgraph.errors import UsageError
from reviewgraph.git.repository import Repository
from reviewgraph.llm.client import preload_libraries
from reviewgraph.llm.endpoint import is_endpoint_configured, resolve_model
from reviewgraph.settings import REPOSITORY_FILE, Settings, load_settings, load_user_settings
from reviewgraph.user_files import read_bytes
lazy from reviewgraph.review.lens import Lens, load_lenses
lazy from reviewgraph.review.request import read_custom_lenses


def read_checkout_config(repository: Repository) -> bytes | None:
    """Return the content of the checkout's configuration file, or None if it has none."""
    path = repository.root / REPOSITORY_FILE
    return read_bytes(path) if path.is_file() else None


def resolve_settings(
    repository: Repository, options: RunOptions, config: bytes | None, *, will_post: bool = False
) -> Settings:
    """Return the settings for a new run, given the content `config` of the repository's file.

    Raise UsageError if a missing model key would let a `fail_on` gate pass or post an empty review.
    """
    address, is_dry_run = options.get("temporal"), options.get("dry_run")
    if options.get("remote") and not address:
        raise UsageError("--remote is for runs on a cluster. Add --temporal ADDRESS.")
    requested = load_settings(get_setting_overrides(options), config)
    if address:
        settings = apply_worker_endpoint(requested, address, repository)
    else:
        settings = resolve_model(requested)
    is_model_missing = requested.has_model and not settings.has_model
    if is_model_missing and (will_post or settings.fail_on) and not is_dry_run:
        option = "--post" if will_post else "--fail-on"
        raise UsageError(
            f"{option} needs a model, and neither OPENAI_API_KEY nor OPENAI_BASE_URL is set. "
            "Set one, or pass `--model none` to run only the analyzers."
        )
    if not (is_dry_run or address):
        preload_libraries(settings)
    return settings


def restore_settings(run: Run, options: ResumeOptions) -> Settings:
    """Return the settings of `run`, overridden by `options` and the user's current `base_url`."""
    overrides = get_setting_overrides(options)
    validated = load_settings(overrides, None)
    changes = {name: getattr(validated, name) for name in overrides}
    settings = run.settings.model_copy(update=changes | {"base_url": load_user_settings().base_url})
    if settings.has_model and not run.temporal and not is_endpoint_configured(settings):
        raise UsageError(
            f"Run {run.id} uses {settings.model}. "
            "Set OPENAI_API_KEY or OPENAI_BASE_URL to resume it."
        )
    return settings


def load_checkout_lenses(repository: Repository) -> tuple[Lens, ...]:
    """Return the built-in and custom lenses that the checkout's settings select."""
    selected_names = load_settings({}, read_checkout_config(repository)).lenses
    return load_lenses(read_custom_lenses(repository, None), selected_names)


@isolate_call
def list_lenses(*, repository: str | Path = ".") -> tuple[Lens, ...]:
    """Return the lenses that a review would use, or the built-in ones outside a repository."""
    with ExitStack() as stack:
        try:
            session = stack.enter_context(open_session(repository))
        except UsageError:
            return load_lenses({})
        return load_checkout_lenses(session.repository)
