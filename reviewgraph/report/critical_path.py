"""Compute when a run's steps were active, and which of them determined its duration."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import takewhile

from reviewgraph.engine.records import Step


def get_step_seconds(step: Step) -> float:
    """Return the duration of `step` in seconds, or 0 if it is still running."""
    return max((step.ended or step.started) - step.started, 0)


def compute_active_intervals(steps: Sequence[Step]) -> dict[str, tuple[float, float]]:
    """Return every step's start and end time by key, on a clock that pauses while no step runs."""
    intervals, idle_seconds, latest_end = {}, 0.0, 0.0
    for step in sorted(steps, key=lambda step: step.started):
        idle_seconds += max(step.started - latest_end, 0)
        latest_end = max(latest_end, step.started + get_step_seconds(step))
        intervals[step.key] = (
            step.started - idle_seconds,
            step.started - idle_seconds + get_step_seconds(step),
        )
    return intervals


def find_critical_path(steps: Sequence[Step]) -> list[Step]:
    """Return the chain of steps that ends last, in execution order.

    The journal stores no dependencies, but a step starts as soon as its dependencies finish. Its
    predecessor is therefore inferred: the latest step with the same subject, unless a step without
    a subject has ended since then. Otherwise it is the step that ended most recently.
    """
    by_end_time = sorted(steps, key=_get_end_time)
    path: list[Step] = []
    last = len(by_end_time) - 1
    while last >= 0:
        path.append(step := by_end_time[last])
        last = bisect_right(by_end_time, step.started, hi=last, key=_get_end_time) - 1
        candidates = takewhile(lambda index: by_end_time[index].name.subject, range(last, -1, -1))
        last = next(
            (i for i in candidates if by_end_time[i].name.subject == step.name.subject), last
        )
    return path[::-1]


def _get_end_time(step: Step) -> float:
    return step.started + get_step_seconds(step)
