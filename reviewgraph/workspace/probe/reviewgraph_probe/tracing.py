"""Record which of the project's files were executed, and which lines each test executed."""

import atexit
import os
import sys
import threading

from .events import CURRENT_TEST_VARIABLE, VARIABLES, get_project_path, record_event

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType, FrameType
    from typing import Any

MONITORING: "Any" = getattr(sys, "monitoring", None)
TOOL_ID = 4


class TracedPaths(dict):  # type: ignore[type-arg]
    """Maps a code object's file name to its repository path, or to "" if it is not traced."""

    def __init__(self, requested_paths: "list[str]") -> None:
        self.requested_paths = frozenset(filter(None, requested_paths))

    def __missing__(self, filename: str) -> str:
        path = get_project_path(filename)
        if self.requested_paths and path not in self.requested_paths:
            path = ""
        self[filename] = path
        return path


class LineTracer:
    """Records per-test line coverage, with `sys.monitoring` if available, else `sys.settrace`."""

    def __init__(self) -> None:
        self.paths = TracedPaths(VARIABLES.get("REVIEWGRAPH_COVER", "").split("\n"))
        self.test_id = VARIABLES.get(CURRENT_TEST_VARIABLE, "")
        self.executed_lines: set[tuple[str, int]] = set()
        self.is_forked = False

    def install_hooks(self) -> None:
        """Start tracing, and record the last test's lines when the process exits."""
        atexit.register(self.flush_lines)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=lambda: setattr(self, "is_forked", True))
        if MONITORING:
            MONITORING.use_tool_id(TOOL_ID, "reviewgraph")
            MONITORING.register_callback(TOOL_ID, MONITORING.events.LINE, self.handle_line)
            MONITORING.set_events(TOOL_ID, MONITORING.events.LINE)
        self.switch_test(self.test_id)

    def switch_test(self, test_id: str) -> None:
        """Record the previous test's lines, and attribute subsequent lines to `test_id`."""
        self.flush_lines()
        self.test_id, self.executed_lines = test_id, set()
        if MONITORING:
            MONITORING.restart_events()
            return
        paths, add_line = self.paths, self.add_line

        def trace_call(frame: "FrameType", event: str, argument: object) -> "Any":
            return trace_line if paths[frame.f_code.co_filename] else None

        def trace_line(frame: "FrameType", event: str, argument: object) -> "Any":
            if event == "line":
                add_line(frame.f_code.co_filename, frame.f_lineno)
            return trace_line

        # The tracer is set for each test, because a RecursionError or a debugger removes it.
        threading.settrace(trace_call)
        sys.settrace(trace_call)

    def handle_line(self, code: "CodeType", line: int) -> object:
        """Handle a `sys.monitoring` line event, and disable it until the next test."""
        if self.paths[code.co_filename]:
            self.add_line(code.co_filename, line)
        return MONITORING.DISABLE

    def add_line(self, filename: str, line: int) -> None:
        if (filename, line) not in self.executed_lines:
            self.executed_lines.add((filename, line))
            if self.is_forked:  # A forked process exits without running exit handlers.
                record_event("lines", self.test_id, self.paths[filename], str(line))

    def flush_lines(self) -> None:
        """Write one event per file with the lines that the current test executed."""
        lines_by_file: dict[str, list[str]] = {}
        for filename, line in self.executed_lines.copy():
            lines_by_file.setdefault(filename, []).append(str(line))
        for filename, lines in lines_by_file.items():
            record_event("lines", self.test_id, self.paths[filename], " ".join(lines))


LINE_TRACER = LineTracer()


def start_tracing() -> None:
    """Trace lines if REVIEWGRAPH_COVER is set, and files if REVIEWGRAPH_TRACE is set."""
    record_event("python")
    if "REVIEWGRAPH_COVER" in VARIABLES:
        LINE_TRACER.install_hooks()
    if VARIABLES.get("REVIEWGRAPH_TRACE"):
        _trace_files()


def _trace_files() -> None:
    recorded_files = set()

    def record_file(filename: str) -> None:
        if filename not in recorded_files:
            recorded_files.add(filename)
            if get_project_path(filename):
                record_event("executed", get_project_path(filename))

    def handle_audit_event(event: str, arguments: "tuple[Any, ...]") -> None:
        if event == "exec":
            record_file(getattr(arguments[0], "co_filename", "<unknown>"))

    if hasattr(sys, "addaudithook"):
        sys.addaudithook(handle_audit_event)
    else:
        sys.setprofile(lambda frame, event, argument: record_file(frame.f_code.co_filename))
