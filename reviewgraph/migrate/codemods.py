"""The step that runs the user's codemods on a module."""

import asyncio
from functools import partial

from reviewgraph.engine.node import Node
from reviewgraph.git.repository import Repository
from reviewgraph.migrate.completion import verify_codemod
from reviewgraph.migrate.drafts import MAX_SUMMARY_CHARACTERS, check_ignored_files, validate_draft
from reviewgraph.migrate.records import DraftPatch, ModuleTask
from reviewgraph.migrate.scope import confine_changes
from reviewgraph.patches.command_output import format_output
from reviewgraph.patches.records import CheckFailure
from reviewgraph.patches.user_commands import run_user_command
from reviewgraph.records import Commit
from reviewgraph.sandbox.user_tools import PATHS_PLACEHOLDER, expand_paths
from reviewgraph.text.masking import truncate_middle
from reviewgraph.workspace.workspace import IGNORED_FILES, open_workspace


async def run_codemods(node: Node, task: ModuleTask) -> DraftPatch:
    """Run the codemods in order. If one fails, the changes of all are discarded."""
    workspace = await node.context.get_resource(open_workspace)
    repository, commit, diagnostics = workspace.repository, task.start, []
    for codemod in task.rules.codemods:
        paths = await asyncio.to_thread(_list_current_paths, repository, task, commit)
        if not paths and PATHS_PLACEHOLDER in codemod:
            continue
        run_codemod = partial(
            run_user_command,
            workspace,
            command=codemod,
            paths=paths,
            keep_changes=True,
            artifact_names=(IGNORED_FILES,),
        )
        execution = await run_codemod(commit)
        output = format_output(execution)
        if reason := await verify_codemod(
            repository,
            codemod,
            paths,
            commit,
            execution,
            run_codemod,
            has_done_check=bool(task.rules.done),
        ):
            node.set_note(reason)
            command = expand_paths(codemod, paths)
            failure = CheckFailure(cause=f"a codemod {reason}", detail=output, command=command)
            return DraftPatch(commit=task.start, failure=failure, by_codemod=True)
        if ignored_failure := check_ignored_files(task, execution):
            return DraftPatch(commit=task.start, failure=ignored_failure, by_codemod=True)
        if execution.commit == commit and not execution.ok:
            last_line = output.rpartition("\n")[2]
            diagnostics.append(f"`{codemod}` exited with {execution.exit_code}: {last_line}")
        commit = execution.commit
    summary = truncate_middle(" ".join(diagnostics), MAX_SUMMARY_CHARACTERS)
    draft = DraftPatch(commit=commit, summary=summary, by_codemod=True)
    script = "\n".join(task.rules.codemods)
    draft = await asyncio.to_thread(validate_draft, repository, task, task.start, draft, script)
    node.set_note("changed nothing" if draft.commit == task.start else "changed the files")
    return draft


def _list_current_paths(repository: Repository, task: ModuleTask, commit: Commit) -> list[str]:
    """Return the module's files in `commit`, under their new names if they were renamed."""
    paths = [path for path in task.module.paths if repository.find_entry(commit, path)]
    if len(paths) < len(task.module.paths):
        changes = confine_changes(repository, task.module, task.start, commit)
        paths += [path for path in changes.allowed_paths if path not in task.module.paths]
    return paths
