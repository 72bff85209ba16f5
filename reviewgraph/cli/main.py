"""The `reviewgraph` command group and its error handler.

Command modules import everything except click and `options` lazily, so that `--help` is fast.
"""

import atexit
import gc
from collections.abc import Callable
from functools import partial
from typing import Any

import click

from reviewgraph.cli.commands import (
    approve,
    clean,
    diff,
    doctor,
    fix,
    init,
    lenses,
    migrate,
    pr,
    reject,
    resume,
    review,
    run,
    runs,
    show,
    worker,
)
lazy from reviewgraph.api.errors import describe_unexpected_error
lazy from reviewgraph.cli.output import print_message
lazy from reviewgraph.cli.signals import INTERRUPTED_EXIT_CODE, interrupt_on_sigterm
lazy from reviewgraph.errors import ReviewgraphError
lazy from reviewgraph.text.masking import open_masking_scope


class ErrorHandlingGroup(click.Group):
    """A command group that converts an exception to a one-line message and an exit code."""

    def add_command(self, cmd: click.Command, name: str | None = None) -> None:
        # Wrapping the callback, and not `invoke`, avoids the handler's imports on `--help`.
        assert cmd.callback
        cmd.callback = partial(_invoke_command, cmd.callback)
        super().add_command(cmd, name)


def _invoke_command(callback: Callable[..., None], /, **arguments: Any) -> None:
    """Configure the process, call `callback` in a masking scope, and handle its exceptions."""
    ctx = click.get_current_context()
    # With the defaults, a short run spends a tenth of its time scanning modules for garbage.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    try:
        # These resolve lazy imports. Outside `try`, click would exit with 1 on a Ctrl-C in them.
        interrupt_on_sigterm()
        ctx.with_resource(open_masking_scope())
        callback(**arguments)
    except click.ClickException, click.exceptions.Exit:
        raise
    except KeyboardInterrupt, click.Abort:
        print_message("Interrupted.")
        ctx.exit(INTERRUPTED_EXIT_CODE)
    except ReviewgraphError as error:
        print_message(f"Error: {error}")
        ctx.exit(error.exit_code)
    except Exception as error:
        print_message(f"Error: {describe_unexpected_error(error)}")
        ctx.exit(ReviewgraphError.exit_code)


@click.group(cls=ErrorHandlingGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="reviewgraph", prog_name="reviewgraph")
def main() -> None:
    """Review changes with executable evidence, and migrate code under the project's tests.

    Start with `reviewgraph review` in a git repository. `reviewgraph doctor` checks the setup.
    """


main.add_command(approve.approve_run)
main.add_command(clean.clean_state)
main.add_command(diff.print_diff)
main.add_command(doctor.print_diagnostics)
main.add_command(fix.fix_code)
main.add_command(init.initialize_repository)
main.add_command(lenses.print_lenses)
main.add_command(migrate.migrate_modules)
main.add_command(pr.review_pull_request)
main.add_command(reject.reject_run)
main.add_command(resume.resume_run)
main.add_command(review.review_change)
main.add_command(run.run_flow)
main.add_command(runs.print_runs)
main.add_command(show.show_run)
main.add_command(worker.run_worker)
