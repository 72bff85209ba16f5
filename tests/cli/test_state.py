"""Which stored run a command selects, a corrupt journal, and reports left in the checkout."""

import pytest

from reviewgraph.api.cleanup import repair_state
from reviewgraph.cluster.git_log.store import choose_remote
from reviewgraph.engine.local import create_run
from reviewgraph.errors import UsageError
from reviewgraph.git.repository import Repository
from reviewgraph.git.run_ownership import belongs_to_repository, read_checkout_state
from reviewgraph.git.store import RunStore
from reviewgraph.records import Record
from reviewgraph.settings import Settings
from tests.review.sample_project import make_model_script

JSON = ("--format", "json")


def test_fix_and_resume_select_the_run_of_the_current_checkout(
    cli, change, model, traced, tmp_path
):
    model.script = make_model_script(traced)
    linked = tmp_path / "linked"
    change.run_git("worktree", "add", "-q", "-b", "docs", linked, "main")
    run_id = cli(change.path, "review", "--max-tokens", "0", *JSON, env=model.env).json["run_id"]
    for command in ("fix", "resume"):
        refused = cli(linked, command, env=model.env)
        assert (refused.code, f"reviewgraph {command} {run_id}" in refused.err) == (2, True)
    assert cli(linked, "review", env=model.env).code == 0

    incomplete = cli(change.path, "fix", env=model.env)
    assert (incomplete.code, f"{run_id} is incomplete" in incomplete.err) == (3, True)
    change.run_git("branch", "-m", "renamed")
    resumed = cli(change.path, "resume", "--max-tokens", "900000", *JSON, env=model.env).json
    assert (resumed["run_id"], len(resumed["findings"])) == (run_id, 1)

    assert cli(change.path, "review", "main...docs", env=model.env).code == 0
    assert f"findings of review {run_id}" in cli(change.path, "fix", "--dry-run", env=model.env).err


def test_run_in_a_shared_journal_is_recognized_after_unshallowing(change, tmp_path, monkeypatch):
    monkeypatch.setenv("REVIEWGRAPH_STATE_DIR", str(tmp_path / "state"))
    clone = change.create_clone(tmp_path / "clone", "--depth=1")
    shallow = Repository.from_checkout(clone.path)
    run = create_run("flow", "title", shallow.identity, Settings(), Record())
    run = run.model_copy(update={"checkout": read_checkout_state(shallow)})
    clone.run_git("fetch", "-q", "--unshallow")
    complete = Repository.from_checkout(clone.path)
    assert complete.identity != run.repository
    assert belongs_to_repository(run, complete)


def test_clean_archives_a_corrupt_journal_and_removes_its_refs(cli, change):
    cli(change.path, "review")
    state_dir = change.path / ".git/reviewgraph"
    (state_dir / "journal.sqlite").write_bytes(b"not a database" * 100)

    failed = cli(change.path, "review")
    assert (failed.code, "corrupt" in failed.err, "clean --all" in failed.err) == (3, True, True)
    assert change.list_pins()

    cleaned = cli(change.path, "clean", "--all")
    (archive,) = state_dir.glob("journal-corrupt-*.sqlite")
    assert (cleaned.code, archive.name in cleaned.out) == (0, True)
    assert archive.read_bytes().startswith(b"not a database")
    assert change.list_pins() == []


def test_run_that_starts_during_orphan_removal_retains_its_pins(cli, change, monkeypatch):
    list_pinned_runs = RunStore.list_pinned_runs

    def list_pins_after_new_run(store):
        monkeypatch.setattr(RunStore, "list_pinned_runs", list_pinned_runs)
        cli(change.path, "review")
        return list_pinned_runs(store)

    monkeypatch.setattr(RunStore, "list_pinned_runs", list_pins_after_new_run)
    assert repair_state(repository=change.path) == []
    assert change.list_pins()


def test_review_skips_previous_reports(cli, change):
    cli(change.path, "review", "--output", "committed.md")
    change.create_commit("Add everything")
    change.write_files({"redirected.txt": cli(change.path, "show").out, "notes.md": "Mine\n"})

    report = cli(change.path, "review", "--dry-run", *JSON).json

    reasons = {file["path"]: file["reason"] for file in report["files"]}
    assert reasons["committed.md"] == "reviewgraph report"
    assert ("notes.md" in reasons, "redirected.txt" in reasons) == (True, False)
    assert "reports are left out: redirected.txt." in " ".join(report["notes"])


def test_uncommitted_work_is_not_pushed_to_a_hosted_remote_by_default(change):
    change.run_git("remote", "add", "origin", "git@host.invalid:shop.git")
    change.run_git("config", f"url.{change.path}.insteadOf", "git@host.invalid:shop.git")
    change.write_files({"new.py": ""})
    repository = Repository.from_checkout(change.path)
    with pytest.raises(UsageError, match="--remote origin"):
        choose_remote(repository, "", [repository.create_snapshot()])
    assert choose_remote(repository, "origin", [repository.create_snapshot()]) == "origin"
    assert choose_remote(repository, "", [repository.resolve_commit("HEAD")]) == "origin"
