"""The options that several commands share. Their names are the API's keyword arguments."""

from collections.abc import Callable, Iterable
from functools import wraps
from pathlib import Path
from typing import Any, NamedTuple

import click

FORMATS_BY_SUFFIX = frozendict(
    {".md": "markdown", ".json": "json", ".sarif": "sarif", ".html": "html"}
)

type CommandFunction = Callable[..., None]
type Decorator = Callable[[CommandFunction], CommandFunction]


class Destination(NamedTuple):
    """The values of --format and --output."""

    format: str
    path: Path | None
    """None for stdout."""


def _define_option(flag: str, name: str, metavar: str, help: str, **attributes: Any) -> Decorator:
    return click.option(flag, name, metavar=metavar, help=help, **attributes)


def _define_flag(flag: str, name: str, help: str, value: bool = True) -> Decorator:
    """Define a flag that is None when absent, so that it does not override a setting."""
    return click.option(flag, name, flag_value=value, default=None, help=help)


def _join_lenses(_context: click.Context, _option: click.Option, values: Iterable[str]) -> str:
    """Join the values with commas, so that `--lens a,b` equals `--lens a --lens b`."""
    return ",".join(values)


def _merge_hints(
    _context: click.Context, _option: click.Option, pairs: Iterable[tuple[str, str]]
) -> dict[str, str]:
    """Map each glob to the concatenation of its hints."""
    hints: dict[str, str] = {}
    for pattern, text in pairs:
        hints[pattern] = f"{hints.get(pattern, '')}\n{text}"
    return hints


_OUTPUT_OPTIONS = (
    _define_option(
        "--format",
        "format",
        "FORMAT",
        "terminal (the default), markdown, json, sarif or html.",
        type=click.Choice(["terminal", *FORMATS_BY_SUFFIX.values()], case_sensitive=False),
    ),
    _define_option(
        "--output", "output", "FILE", "Write the report here. Its suffix sets the default format."
    ),
)
_RUN_OPTIONS = frozendict(
    model=_define_option("--model", "model", "NAME", "The model to use, or `none`."),
    verifier_model=_define_option(
        "--verifier-model", "verifier_model", "NAME", "A separate model for verifiers and gates."
    ),
    lenses=_define_option(
        "--lens",
        "lenses",
        "NAME",
        "Use only this lens. Repeatable.",
        multiple=True,
        callback=_join_lenses,
    ),
    exclude=_define_option(
        "--exclude", "exclude", "GLOB", "Skip these files. Repeatable.", multiple=True
    ),
    test=_define_option("--test", "test", "CMD", "The test command, if it is not detected."),
    setup=_define_option(
        "--setup", "setup", "CMD", "A command that installs the test dependencies."
    ),
    jobs=_define_option(
        "--jobs", "jobs", "N", "Maximum concurrent model calls.", type=click.IntRange(1)
    ),
    test_jobs=_define_option(
        "--test-jobs",
        "test_jobs",
        "N",
        "Maximum concurrent sandboxed commands.",
        type=click.IntRange(1),
    ),
    max_cost=_define_option(
        "--max-cost", "max_cost", "USD", "The run's budget in dollars.", type=click.FloatRange(0)
    ),
    max_tokens=_define_option(
        "--max-tokens", "max_tokens", "N", "The run's budget in tokens.", type=click.IntRange(0)
    ),
    fail_on=_define_option(
        "--fail-on",
        "fail_on",
        "SEVERITY",
        "Exit 1 on a finding of at least this severity: critical, high, medium or low.",
        type=click.Choice(["critical", "high", "medium", "low"], case_sensitive=False),
    ),
    sandbox=_define_flag(
        "--no-sandbox", "sandbox", "Run the change's and the model's code without a sandbox.", False
    ),
    run_tests=_define_flag(
        "--no-tests", "run_tests", "Do not run the project's tests, or require them to run.", False
    ),
    fresh=_define_flag("--fresh", "fresh", "Do not reuse model replies from previous runs."),
    dry_run=_define_flag(
        "--dry-run", "dry_run", "Show the plan, skipped files and estimated cost, and stop."
    ),
    yes=_define_flag("--yes", "yes", "Approve every question of the run."),
    temporal=_define_option("--temporal", "temporal", "ADDRESS", "Run on this Temporal cluster."),
    remote=_define_option(
        "--remote", "remote", "NAME|URL", "With --temporal: the git remote that transfers commits."
    ),
)
_EDIT_OPTIONS = (
    click.option("--instructions", metavar="TEXT", help="Detailed instructions for the task."),
    click.option("--notes", metavar="TEXT", help="What to avoid."),
    click.option(
        "--hint",
        "hints",
        nargs=2,
        multiple=True,
        metavar="GLOB TEXT",
        callback=_merge_hints,
        help="Extra instructions for the modules with these files.",
    ),
    click.option(
        "--check", "checks", multiple=True, metavar="CMD", help="Must pass for each module."
    ),
    click.option("--final-check", metavar="CMD", help="Must pass on the integrated result."),
    click.option("--may-remove", multiple=True, metavar="TEST", help="Allow this test's removal."),
    click.option("--rounds", type=int, metavar="N", help="Maximum edit attempts for a module."),
    click.option("--reviewers", type=int, metavar="N", help="Reviewers at the gate: 1 or 2."),
    click.option("--agent", metavar="CMD", help="An external coding agent that makes the edits."),
    click.option("--agent-network", is_flag=True, help="Let the agent use the network."),
    click.option(
        "--agent-env",
        multiple=True,
        metavar="NAME",
        help="Pass this environment variable to the agent.",
    ),
    click.option("--branch", metavar="NAME", help="The new branch for the result."),
    click.option("--review/--no-review", default=None, help="Review the result (the default)."),
)

RESUME_OPTIONS = ("jobs", "test_jobs", "max_cost", "max_tokens", "yes")
REVIEW_OPTIONS = tuple(_RUN_OPTIONS)
RUN_OPTIONS = tuple(name for name in REVIEW_OPTIONS if name != "run_tests")


def add_run_options(*names: str) -> Decorator:
    """Return a decorator that adds the options `names` to a command."""
    return lambda function: _apply_decorators([_RUN_OPTIONS[name] for name in names], function)


def add_edit_options(function: CommandFunction) -> CommandFunction:
    """Add the options that `migrate` and `fix` share."""
    return _apply_decorators(_EDIT_OPTIONS, function)


def add_output_options(function: CommandFunction) -> CommandFunction:
    """Add --format and --output, which `function` receives as its `destination` argument."""

    @wraps(function)
    def call_with_destination(format: str | None, output: str | None, **arguments: Any) -> None:
        destination = _resolve_destination(format, output)
        if arguments.get("dry_run") and destination.format == "sarif":
            raise click.UsageError("A plan has no SARIF form. Use --dry-run with another --format.")
        function(destination=destination, **arguments)

    return _apply_decorators(_OUTPUT_OPTIONS, call_with_destination)


def _apply_decorators(
    decorators: Iterable[Decorator], function: CommandFunction
) -> CommandFunction:
    for decorator in reversed(list(decorators)):
        function = decorator(function)
    return function


def _resolve_destination(format: str | None, output: str | None) -> Destination:
    if not output or output == "-":
        return Destination(format or "terminal", None)
    path = Path(output).expanduser()
    _check_writable(path)
    return Destination(format or FORMATS_BY_SUFFIX.get(path.suffix.lower(), "terminal"), path)


def _check_writable(path: Path) -> None:
    """Raise UsageError if `path` is not writable, before the run incurs any cost."""
    try:
        if not path.exists():
            target = path.resolve()
            target.touch(exist_ok=False)
            target.unlink()
        elif not path.is_fifo():  # Opening and closing a pipe would send EOF to its reader.
            path.open("a").close()
    except OSError as error:
        raise click.UsageError(f"Cannot write --output {str(path)!r}: {error.strerror}.") from None
