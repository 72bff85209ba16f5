"""Prompt for the decision on a run's question at the terminal."""

import asyncio
import os
import sys
import termios

from reviewgraph.cli.output import print_message, write_text
from reviewgraph.engine.records import ApprovalRequest, Decision


async def prompt_for_decision(question: ApprovalRequest) -> Decision | None:
    """Return the user's decision, or None to leave `question` for `approve` or `reject`."""
    termios.tcflush(sys.stdin, termios.TCIFLUSH)  # Discard input from before the question.
    print_message(f"\n{question.text}\n")
    while True:
        answer = (await _read_line("Approve? [y]es, [n]o, or Enter to decide later: ")).lower()
        if answer in ("y", "yes"):
            return Decision(approved=True)
        if answer in ("n", "no"):
            return Decision(approved=False, reason=await _read_line("Reason: "))
        if not answer:
            return None


async def _read_line(prompt: str) -> str:
    """Read a line from stdin. Unlike `input`, this is cancellable and blocks no other step."""
    write_text(sys.stderr, prompt)
    loop, is_readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(sys.stdin, is_readable.set)
    try:
        await is_readable.wait()
    finally:
        loop.remove_reader(sys.stdin)
    return os.read(sys.stdin.fileno(), 4096).decode(sys.stdin.encoding, "replace").strip()
