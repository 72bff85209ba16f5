"""Review the event's pull request, and report the result to the runner."""

import os
import signal
import sys
import traceback
from collections.abc import Callable
from contextlib import closing, redirect_stderr

from reviewgraph.action.default_setup import write_default_setup
from reviewgraph.action.inputs import ActionInputs, read_inputs
from reviewgraph.action.outputs import (
    SanitizingLog,
    print_annotation,
    print_log,
    write_failure_outputs,
    write_review_outputs,
)
from reviewgraph.api.calls import Cancellation
from reviewgraph.api.errors import describe_unexpected_error
from reviewgraph.api.progress import ProgressEvent, RunEnded, RunStarted, format_event
from reviewgraph.api.results import EXIT_CODES, ReviewRun
from reviewgraph.api.reviews import review_pull_request
from reviewgraph.api.runs import list_runs
from reviewgraph.api.session import open_session
from reviewgraph.errors import ReviewgraphError
from reviewgraph.text.masking import open_masking_scope


def main() -> int:
    """Run the Action and return its exit code. Warnings and tracebacks are escaped too."""
    with open_masking_scope(), closing(SanitizingLog()) as log, redirect_stderr(log):
        try:
            return _run_action()
        except BaseException as error:
            message, exit_code = _get_message_and_exit_code(error)
            write_failure_outputs(message)
            return exit_code


def _run_action() -> int:
    for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL"):  # An omitted input is an empty string.
        if not os.environ.get(name):
            os.environ.pop(name, None)
    _set_signal_handler(signal.default_int_handler)
    inputs = read_inputs()
    with open_session() as session:
        # The cached journal has reusable replies, but its runs' commits are not in this checkout.
        for cached_run in session.journal.list_runs():
            session.journal.delete_run(cached_run.id)
        output_directory = session.repository.state_dir.parent
        os.environ.update(write_default_setup(session.repository.root, output_directory))
    try:
        run = _review_pull_request(inputs)
        exit_code = run.exit_code
    except BaseException as error:
        if not (runs := [run for run in list_runs() if isinstance(run, ReviewRun)]):
            raise
        message, exit_code = _get_message_and_exit_code(error)
        print_log(f"Error: {message}")
        run = runs[0]
    print_log(run.render_report() + run.status_message)
    has_comments = inputs.post and exit_code <= 1
    write_review_outputs(run, output_directory, inputs.notice, annotate_findings=not has_comments)
    if exit_code == 1:
        print_annotation("error", f"A finding is {run.settings.fail_on} or worse (fail-on).")
    elif exit_code:
        cause = next(iter(run.failures), "The review was interrupted.")
        print_annotation("error", f"{cause} Run the job again to continue.")
    return exit_code


def _review_pull_request(inputs: ActionInputs) -> ReviewRun:
    """Review the pull request in `inputs`. SIGINT or SIGTERM from the runner cancels the run."""
    cancellation = Cancellation()

    def handle_event(event: ProgressEvent) -> None:
        if isinstance(event, RunStarted):
            _set_signal_handler(cancel_run)
        elif isinstance(event, RunEnded):
            _set_signal_handler(signal.default_int_handler)
        if (text := format_event(event)) is not None:
            print_log(text)

    def cancel_run(*_: object) -> None:
        _set_signal_handler(signal.default_int_handler)  # A second signal stops a blocked loop.
        cancellation.cancel()

    return review_pull_request(
        inputs.number,
        post=inputs.post,
        head=inputs.head,
        merge_group=inputs.merge_group,
        on_progress=handle_event,
        **inputs.options | {"cancellation": cancellation},
    )


def _set_signal_handler(handler: Callable[..., object]) -> None:
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, handler)


def _get_message_and_exit_code(error: BaseException) -> tuple[str, int]:
    """Return the message and the exit code for `error`."""
    if isinstance(error, ReviewgraphError):
        return str(error), error.exit_code
    if not isinstance(error, Exception):
        return "Interrupted.", EXIT_CODES["interrupted"]
    try:
        return describe_unexpected_error(error), ReviewgraphError.exit_code
    except Exception:  # REVIEWGRAPH_DEBUG requests the traceback.
        traceback.print_exc()
        return repr(error), ReviewgraphError.exit_code


if __name__ == "__main__":
    sys.exit(main())
