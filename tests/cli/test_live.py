"""The live view and the approval prompt, on a pseudo-terminal."""

import os
import threading

import pytest

from tests.cli.terminal import Terminal
from tests.migrate.scripts import (
    MIGRATE_ARGUMENTS,
    build_script,
    create_project,
    make_source,
    remove_legacy_comment,
)
from tests.model_server import make_submit_call
from tests.review.sample_project import make_candidate, make_model_script


@pytest.fixture
def release_event():
    event = threading.Event()
    yield event
    event.set()


def test_proved_finding_is_printed_while_other_steps_run(cli, change, model, traced, release_event):
    change.write_files({".reviewgraph/lenses/slow.md": "Take your time."})
    default_script = make_model_script(
        traced, make_candidate(title="[bold]Rounds[/x] \x1b]0;owned\x07 down")
    )

    def delay_slow_lens(request):
        if "Take your time." in request.text.rpartition("# Your lens: slow")[2][:40]:
            release_event.wait(120)
            return make_submit_call(findings=[])
        return default_script(request)

    model.script = delay_slow_lens
    args = ("review", "main...HEAD", "--lens", "correctness", "--lens", "slow")
    terminal = Terminal(cli, change.path, *args, env=model.env)
    terminal.wait_for_text("shop.py:3 [bold]Rounds[/x] \\x1b]0;owned\\x07 down")
    terminal.wait_for_text("1/2")
    release_event.set()
    assert terminal.wait_for_exit() == 0
    assert b"\x1b]0;" not in terminal.output
    assert b"[bold]Rounds[/x]" in terminal.output.rpartition(b"MEDIUM")[2]


def test_plan_is_approved_at_the_prompt(cli, model, tmp_path, release_event):
    repo = create_project(tmp_path, {"a.py": make_source()})
    model.script = build_script(
        lambda request: release_event.wait(120) and remove_legacy_comment(request)
    )
    args = (*MIGRATE_ARGUMENTS, "--paths", "*.py", "--test", "true", "--no-review")
    terminal = Terminal(cli, repo.path, *args, env=model.env)
    terminal.wait_for_text("Approve?")
    assert model.requests == []
    os.write(terminal.fd, b"y\n")
    terminal.wait_for_text("make, round 1")
    release_event.set()
    assert terminal.wait_for_exit() == 0
    assert b"1 migrated" in terminal.output
    page = cli(repo.path, "show", "--format", "html").out
    assert '<span class="bad">-    return 1  # legacy' in page
