"""The run store, and the git repository that commands see in a worktree."""

import asyncio
import shutil
from contextlib import closing

import pytest

from reviewgraph.git import history
from reviewgraph.git.pool import WorktreePool
from reviewgraph.git.repository import Repository
from tests.repos import Repo, make_change

RUN_ID = "0000000a"


@pytest.fixture
def repo(tmp_path):
    return make_change(tmp_path / "repo", {"a": "1\n", "b": "1\n"}, {"a": "2\n"})


def run_in_worktree(repository, commit, action):
    async def lease_worktree():
        async with WorktreePool(repository).lease_worktree(commit) as worktree:
            return action(Repo(worktree.path))

    return asyncio.run(lease_worktree())


def prune_unreachable(repo):
    repo.run_git("reflog", "expire", "--expire=now", "--all")
    repo.run_git("gc", "-q", "--prune=now")


def list_objects(repo):
    return set(
        repo.run_git("cat-file", "--batch-all-objects", "--batch-check=%(objectname)").split()
    )


def test_run_adds_no_ref_or_object_to_user_repository(repo):
    repo.write_files({"a": "uncommitted\n"})
    expected = repo.run_git("for-each-ref"), list_objects(repo)
    repository = Repository.from_checkout(repo.path).bind_run(RUN_ID)
    commit = repository.commit_files(repository.create_snapshot(), {"c": b"new\n"})
    assert repository.read_bytes(commit, "a") == b"uncommitted\n"
    assert (repo.run_git("for-each-ref"), list_objects(repo)) == expected
    assert (repository.find_commit(commit), repository.has_commit(commit)) == (None, True)


@pytest.mark.parametrize("max_ancestors", [1, 1000])
def test_run_survives_rebase_and_garbage_collection(repo, monkeypatch, max_ancestors):
    monkeypatch.setattr(history, "MAX_ANCESTORS", max_ancestors)
    repo.write_files({"staged": "staged\n"})
    repo.run_git("add", "staged")
    repo.write_files({"unreachable": "unreachable\n"})
    repo.run_git("hash-object", "-w", "unreachable")
    repo.write_files({"unreachable": None})
    with closing(Repository.from_checkout(repo.path).bind_run(RUN_ID)) as repository:
        base, head = repository.resolve_commit("main"), repository.resolve_commit("HEAD")
        repository.pin_commits(base, head)
        # Git does not write a blob again if the user's repository has it.
        commit = repository.commit_files(repository.create_snapshot(), {"c": b"unreachable\n"})
    repo.run_git("reset", "-q", "--hard", "main")
    prune_unreachable(repo)
    assert head not in list_objects(repo)

    repository = Repository.from_checkout(repo.path).bind_run(RUN_ID)
    assert repository.store.collect_garbage()
    assert repository.read_messages(base, commit) == "Change"
    contents = [repository.read_text(commit, path) for path in ("a", "staged", "c")]
    assert contents == ["2\n", "staged\n", "unreachable\n"]
    assert (
        run_in_worktree(repository, commit, lambda worktree: worktree.run_git("status", "-s")) == ""
    )
    repository.create_branch("result", head, [(commit, "Result")])
    shutil.rmtree(repository.state_dir)
    repo.run_git("fsck", "--strict")
    assert repo.run_git("log", "--format=%s", "result") == "Result\nChange\nStart"


def test_garbage_collection_deletes_only_unpinned_commits(repo):
    with closing(Repository.from_checkout(repo.path)) as repository:
        head = repository.resolve_commit("HEAD")
        first, second = (
            repository.bind_run(run_id).commit_files(head, {"c": run_id.encode()})
            for run_id in (RUN_ID, "0000000b")
        )
        other = Repository.from_checkout(repo.path)
        other.store.unpin_run(RUN_ID)
        assert not other.store.collect_garbage()
    assert other.store.collect_garbage()
    assert (other.has_commit(first), other.has_commit(second)) == (False, True)
    other.store.unpin_run("0000000b")
    assert other.store.collect_garbage()
    assert other.store.isolated_git("cat-file", "--batch-all-objects", "--batch-check") == ""


def test_diff_log_and_describe_work_in_a_worktree(repo):
    repo.run_git("tag", "-a", "v1.0", "-m", "Release", "main")
    repository = Repository.from_checkout(repo.path)
    commit = repository.commit_files(repository.resolve_commit("HEAD"), {"b": b"2\n"}, "Fix")

    def check_commands(worktree):
        assert worktree.run_git("log", "--format=%s") == "Fix\nChange\nStart"
        assert worktree.run_git("describe") == f"v1.0-2-g{commit[:7]}"
        assert worktree.run_git("diff", "--name-only", "v1.0") == "a\nb"
        worktree.write_files({"a": "3\n"})
        assert "-2\n+3" in worktree.run_git("diff")
        worktree.run_git("commit", "-qam", "Commands can commit")
        assert str(worktree.path) in repository.store.git("worktree", "list")

    run_in_worktree(repository, commit, check_commands)
    run_in_worktree(repository, commit, check_commands)


def test_worktree_exposes_no_config_stash_other_branch_or_other_run(repo):
    repo.run_git("config", "remote.origin.url", "https://user:password@host.invalid/")
    expected_objects = list_objects(repo)
    repo.run_git("checkout", "-q", "-b", "private")
    private_commit = repo.create_commit("Private", {"private": "private\n"})
    repo.run_git("tag", "-a", "private-tag", "-m", "Private")
    repo.run_git("checkout", "-q", "change")
    repo.write_files({"a": "stashed\n"})
    repo.run_git("stash")
    repository = Repository.from_checkout(repo.path)
    repository.bind_run(RUN_ID).commit_files(private_commit, {"c": b"other run\n"})

    def check_isolation(worktree):
        assert list_objects(worktree) == expected_objects
        assert worktree.run_git("for-each-ref") == ""
        assert "host.invalid" not in worktree.run_git("config", "--list")

    run_in_worktree(repository, repository.resolve_commit("HEAD"), check_isolation)


def test_history_beyond_the_limit_is_shallow_and_valid(repo, monkeypatch):
    monkeypatch.setattr(history, "MAX_ANCESTORS", 2)
    repo.run_git("checkout", "-q", "-b", "side", "main")
    repo.create_commit("Side", {"side": "1"})
    repo.run_git("checkout", "-q", "change")
    old_commit = [repo.create_commit(f"Later {index}", {"a": str(index)}) for index in range(4)][1]
    repo.run_git("merge", "-q", "-m", "Merge", "side")
    repository = Repository.from_checkout(repo.path).bind_run(RUN_ID)

    def read_subjects(worktree):
        worktree.run_git("fsck", "--strict")
        return set(worktree.run_git("log", "-p", "--format=%s", "--no-patch").split("\n"))

    subjects = run_in_worktree(repository, repository.resolve_commit("HEAD"), read_subjects)
    assert (subjects >= {"Merge", "Side", "Later 3"}, "Change" in subjects) == (True, False)
    assert run_in_worktree(repository, old_commit, read_subjects) == {
        "Later 1",
        "Later 0",
        "Change",
    }
    repository.store.isolated_git("fsck", "--strict")


def test_branch_is_created_after_a_shallow_clone_prunes_its_base(repo, tmp_path):
    clone = repo.create_clone(tmp_path / "clone", "--depth=1")
    with closing(Repository.from_checkout(clone.path).bind_run(RUN_ID)) as repository:
        base = repository.resolve_commit("HEAD")
        commit = repository.commit_files(base, {"c": b"new\n"})
    repo.create_commit("Later")
    clone.run_git("fetch", "-q", "--depth=1")
    clone.run_git("reset", "-q", "--hard", "origin/change")
    prune_unreachable(clone)
    assert base not in list_objects(clone)

    repository = Repository.from_checkout(clone.path)
    assert repository.read_messages(clone.run_git("rev-parse", "HEAD"), commit) == "Change"
    repository.create_branch("result", base, [(commit, "Result")])

    clone.run_git("fsck", "--strict")
    assert clone.run_git("log", "--format=%s", "result") == "Result\nChange"


@pytest.mark.parametrize("object_filter", ["blob:none", "tree:0"])
def test_log_and_describe_work_in_a_worktree_of_a_partial_clone(repo, tmp_path, object_filter):
    repo.run_git("tag", "-a", "v1.0", "-m", "Release", "main")
    repo.run_git("config", "uploadpack.allowFilter", "true")
    clone = repo.create_clone(tmp_path / "clone", f"--filter={object_filter}")
    repository = Repository.from_checkout(clone.path)

    def read_history(worktree):
        return worktree.run_git("log", "--format=%s"), worktree.run_git("describe", "--dirty")

    output = run_in_worktree(repository, repository.resolve_commit("HEAD"), read_history)
    assert output == ("Change\nStart", repo.run_git("describe"))
