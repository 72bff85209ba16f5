"""The keyword arguments that API functions share. Each corresponds to a CLI option.

An argument that is omitted or None takes its value from the environment or the configuration files.
"""

from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from typing import Any, Literal, TypedDict

from reviewgraph.api.calls import Cancellation
from reviewgraph.records import Severity
from reviewgraph.settings import Settings


class ResumeOptions(TypedDict, total=False):
    """The options that can change when a run resumes."""

    jobs: int | None
    test_jobs: int | None
    max_cost: float | None
    max_tokens: int | None
    yes: bool
    """Approve every question of the run, also after it resumes."""
    cancellation: Cancellation | None


class DiagnosticOptions(TypedDict, total=False):
    """The settings that `run_diagnostics` checks."""

    model: str | None
    verifier_model: str | None
    test: str | None
    setup: str | None
    sandbox: bool | None


class RunOptions(ResumeOptions, DiagnosticOptions, total=False):
    """The options of every new run."""

    lenses: Sequence[str] | None
    exclude: Sequence[str] | None
    fail_on: Severity | None
    fresh: bool | None
    dry_run: bool
    """Return the plan, with the status `planned`, and store no run."""
    temporal: str | None
    """The address of the Temporal cluster that executes the run."""
    remote: str | None
    """With `temporal`, the git remote through which the workers exchange commits."""


class ReviewOptions(RunOptions, total=False):
    """The options of a review."""

    run_tests: bool | None


class EditOptions(RunOptions, total=False):
    """The options of the edit-check-gate loop, which migrations and fixes share."""

    instructions: str | None
    notes: str | None
    hints: Mapping[str, str] | None
    """Extra instructions for the modules whose files match each glob."""
    checks: Sequence[str] | None
    final_check: str | None
    may_remove: Sequence[str] | None
    rounds: int | None
    reviewers: Literal[1, 2] | None
    agent: str | None
    agent_network: bool
    agent_env: Sequence[str]
    branch: str | None
    review: bool | None


class MigrationOptions(EditOptions, total=False):
    """The options of a migration. They override the values in a migration file."""

    paths: Sequence[str] | None
    contains: str | None
    by: Literal["file", "directory"] | None
    shared: Sequence[str] | None
    pilot: int | None
    codemods: Sequence[str] | None
    done: str | None


class WorkerOptions(TypedDict, total=False):
    """The limits of a worker, which no run can override."""

    jobs: int | None
    test_jobs: int | None
    sandbox: bool | None


def check_options(options: Mapping[str, object], schema: Any) -> None:
    """Raise TypeError if `options` has a key that the TypedDict `schema` does not declare.

    Also raise it for a flag that is not a bool, since the string "false" would enable the flag.
    """
    for name in sorted(options.keys() - schema.__optional_keys__):
        matches = get_close_matches(name, schema.__optional_keys__, n=1)
        suggestion = f" Did you mean {matches[0]!r}?" if matches else ""
        raise TypeError(f"Unexpected keyword argument {name!r}.{suggestion}")
    for name, value in options.items():
        if schema.__annotations__[name] in (bool, bool | None) and not isinstance(
            value, bool | None
        ):
            raise TypeError(f"`{name}` must be True or False, not {value!r}.")


def get_setting_overrides(options: Mapping[str, object]) -> dict[str, object]:
    """Return the non-empty items of `options` that are fields of `Settings`."""
    return {
        name: value
        for name, value in options.items()
        if name in Settings.model_fields and value not in (None, (), [], "")
    }


def to_tuple(values: Sequence[str]) -> tuple[str, ...]:
    """Convert `values` to a tuple, in which a single string is one item."""
    return (values,) if isinstance(values, str) else tuple(values)
