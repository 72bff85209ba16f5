"""Check that a repro gives the same result in every run."""

from reviewgraph.engine.steps import gather_branches
from reviewgraph.records import Commit
from reviewgraph.review.evidence.execution import REPRO_TIMEOUT_SECONDS, is_passing_run, run_repro
from reviewgraph.review.records import Repro
from reviewgraph.workspace.workspace import Workspace

MAX_RERUNS = 4
"""With this many reruns, a repro that fails at random half the time is accepted 1 time in 800."""
RERUN_BUDGET_SECONDS = 120
NONDETERMINISM_REJECTION_REASON = (
    "The repro is not deterministic: a rerun on the same code gave another result. "
    "Remove its dependence on random values, time or scheduling."
)


async def is_deterministic(
    workspace: Workspace,
    repro: Repro,
    failing_commit: Commit,
    passing_commit: Commit,
    duration_seconds: float,
) -> bool:
    """Return whether `repro` fails on `failing_commit` and passes on `passing_commit` every time.

    `duration_seconds` is the total time of one run on each. A slow repro gets fewer reruns.
    """
    commits = failing_commit, passing_commit
    rerun_count = min(int(RERUN_BUDGET_SECONDS / max(duration_seconds, 1)), MAX_RERUNS)
    if rerun_count > 1:
        # Creating a worktree takes longer than a typical repro, so first rerun in a single one.
        script = f'(\n{repro.command}\n) >/dev/null 2>&1; printf "%s " $?\n' * rerun_count
        repeated_repro = repro.model_copy(update={"command": script})
        timeout = REPRO_TIMEOUT_SECONDS * rerun_count
        failing_run, passing_run = await gather_branches(
            run_repro(workspace, commit, repeated_repro, timeout=timeout) for commit in commits
        )
        exit_codes = failing_run.output.split()
        has_always_failed = len(exit_codes) == rerun_count and "0" not in exit_codes
        if has_always_failed and passing_run.output == "0 " * rerun_count:
            return True
    # The repro may create files that affect its next run, so use a clean worktree for each run.
    for _ in range(rerun_count + 1):
        failing_run, passing_run = await gather_branches(
            run_repro(workspace, commit, repro) for commit in commits
        )
        if failing_run.ok or not is_passing_run(passing_run):
            return False
    return True
