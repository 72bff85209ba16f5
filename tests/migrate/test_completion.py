import asyncio
from types import SimpleNamespace

import pytest

from reviewgraph.git.renames import FileChange
from reviewgraph.migrate import completion
from reviewgraph.workspace.testing.results import Execution

PATH = "lib/job.py"
SOURCE = "first = old\nstop = 1\nlast = old\n"
TRUNCATED = "stopped before the end of a file"
UNRECOGNIZED = "changed nothing and printed an unrecognized message"


@pytest.fixture
def verify_transform(monkeypatch):
    """Return a function that verifies a text transformation as a codemod.

    The content of `PATH` serves as the commit id.
    """
    monkeypatch.setattr(
        completion,
        "read_changes",
        lambda _, before, after, paths: {PATH: FileChange(before.encode(), after.encode())},
    )
    repository = SimpleNamespace(
        commit_files=lambda _, files: files[PATH].decode(),
        read_bytes=lambda commit, _: commit.encode(),
    )

    def run_verification(transform, exit_code, output="", command="tool", has_done_check=False):
        async def run_codemod(text):
            result = transform(text)
            code = int(result != text) if exit_code is None else exit_code
            return Execution(code, output, False, 0, 0, result)

        execution = asyncio.run(run_codemod(SOURCE))
        arguments = (repository, command, [PATH], SOURCE, execution, run_codemod)
        return asyncio.run(completion.verify_codemod(*arguments, has_done_check=has_done_check))

    return run_verification


def rename_variables(text):
    return text.replace("old", "new")


def truncate_text(text):
    return rename_variables(text).partition("stop")[0]


@pytest.mark.parametrize("output", ["", f"Rewriting {PATH}", "Réécriture"])
@pytest.mark.parametrize(
    "transform",
    [rename_variables, lambda text: text.replace("last = old\n", "")],
    ids=["edit", "delete"],
)
def test_exit_code_one_succeeds_if_it_means_files_changed(verify_transform, transform, output):
    assert verify_transform(transform, None, output) is None


@pytest.mark.parametrize("output", ["", f"Rewriting {PATH}", "Found 1 error.", "no rule for stop"])
def test_truncation_fails_even_if_a_second_run_would_pass(verify_transform, output):
    assert verify_transform(truncate_text, None, output) == TRUNCATED


def test_truncation_with_exit_code_zero_fails_unless_deliberate(verify_transform):
    assert verify_transform(truncate_text, 0) == TRUNCATED
    assert (
        verify_transform(truncate_text, 0, command="sed -i 's/old/new/; /stop/,$d' {paths}") is None
    )
    assert verify_transform(truncate_text, 0, f"Rewrote {PATH}") is None
    assert verify_transform(lambda _: "generated()\n", 0) is None


@pytest.mark.parametrize("output", ["", "unknown construct in line 3", "stop must be converted"])
def test_exit_code_one_fails_if_it_repeats(verify_transform, output):
    assert verify_transform(rename_variables, 1, output) == "exited with 1"


@pytest.mark.parametrize(
    "output",
    [
        "",
        "All checks passed!",
        "All done! ✨ 🍰 ✨\n1 file left unchanged.",
        f"{PATH} 21ms (unchanged)",
        f"Skipping {PATH}: nothing to do",
        f"\n> app@1.0.0 codemod\n> node c.js\n\n{PATH}: 0 replacements",
        "Processing 1 files...\nAll done.\nResults:\n0 errors\n1 unmodified\n0 skipped\n0 ok",
    ],
)
def test_status_output_without_changes_succeeds(verify_transform, output):
    assert verify_transform(str, 0, output) is None


@pytest.mark.parametrize(
    "output",
    [f"Skipping {PATH}", f"Processing {PATH}: bad token", f"{PATH} was not converted", "Fehler"],
)
def test_unrecognized_output_without_changes_requires_a_done_check(verify_transform, output):
    assert verify_transform(str, 0, output) == UNRECOGNIZED
    assert verify_transform(str, 0, output, has_done_check=True) is None
