import asyncio
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from reviewgraph.errors import UsageError
from reviewgraph.git import snapshot as snapshot_module
from reviewgraph.git.diff import compute_diff
from reviewgraph.git.pool import WorktreePool
from reviewgraph.git.repository import Repository
from reviewgraph.git.search import MAX_MATCHES, SearchError
from tests.repos import Repo, make_change

LINES = b"".join(b"%d\n" % index for index in range(20))


def exercise_repository(path):
    """Snapshot, diff, search, merge, lease a worktree and create a branch at `path`."""
    repository = Repository.from_checkout(path).bind_run("run")
    base, head = repository.resolve_commit("main"), repository.create_snapshot()
    assert [
        file.added_lines for file in compute_diff(repository, base, head) if file.path == "f"
    ] == [{21}]
    assert repository.search_files(head, "^work$") == [("f", 21, "work")]
    other = repository.commit_files(base, {"f": b"top\n" + LINES})
    merged = repository.apply_change(other, base, head)
    assert "+top" in repository.format_patch(base, merged)

    async def edit_in_worktree():
        async with WorktreePool(repository, 1).lease_worktree(merged) as worktree:
            assert (worktree.path / "f").read_bytes() == b"top\n" + LINES + b"work\n"
            (worktree.path / "g").write_text("g")
            return worktree.create_snapshot()

    assert repository.list_changed_paths(merged, asyncio.run(edit_in_worktree())) == ("g",)
    repository.create_branch("result", base, [(merged, "Result")])
    repository.store.unpin_run("run")


def read_user_files(repo):
    """Return the content of every file in `repo` that reviewgraph must not modify, by path."""
    writable = (
        ".git/objects/",
        ".git/reviewgraph/",
        ".git/refs/heads/result",
        ".git/logs/refs/heads/r",
    )
    names = (str(path.relative_to(repo.path)) for path in repo.path.rglob("*") if path.is_file())
    return {
        name: (repo.path / name).read_bytes() for name in names if not name.startswith(writable)
    }


def test_operations_modify_no_user_file_and_run_no_hook_or_filter(tmp_path, monkeypatch):
    attributes = "f diff=x merge=x\n*.bin filter=x.y\n"
    repo = make_change(
        tmp_path / "repo", {"f": LINES, ".gitattributes": attributes, "a.bin": "pointer"}, {}
    )
    repo.write_files({"f": "stashed"})
    repo.run_git("stash")
    repo.write_files({"staged": "s"})
    repo.run_git("add", "staged")
    repo.run_git("update-index", "--split-index", "--index-version=4")
    marker_command = f"touch {tmp_path}/ran"
    for event in ("post-checkout", "post-index-change", "reference-transaction"):
        repo.write_files({f"hooks/{event}": f"#!/bin/sh\n{marker_command}\n"})
        (repo.path / "hooks" / event).chmod(0o755)
        repo.run_git("config", "--add", "hook.custom.event", event)
    for key in (
        *("filter.x.y.clean", "filter.x.y.smudge", "filter.x.y.process", "diff.x.textconv"),
        *("diff.external", "merge.x.driver", "core.fsmonitor", "hook.custom.command"),
    ):
        repo.run_git("config", key, marker_command)
    repo.run_git("config", "filter.x.y.required", "true")
    repo.run_git("config", "core.hooksPath", "hooks")
    repo.write_files({"f": LINES + b"work\n", "a.bin": "decrypted", "new.bin": "decrypted"})
    expected = read_user_files(repo)
    monkeypatch.setenv("GIT_DIR", str(Repo(tmp_path / "other").path / ".git"))
    monkeypatch.setenv("GIT_INDEX_FILE", str(tmp_path / "index"))
    monkeypatch.setenv("GIT_CONFIG_PARAMETERS", "'core.hooksPath=hooks'")
    exercise_repository(repo.path / "hooks")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["other", "repo"]
    assert read_user_files(repo) == expected
    assert repo.run_git("ls-tree", "--name-only", "result", "staged", "new.bin") == "staged"
    assert repo.run_git("cat-file", "blob", "result:a.bin") == "pointer"


@pytest.mark.parametrize("option", ["--object-format=sha256", "--ref-format=reftable"])
def test_sha256_and_reftable_repositories_are_supported(tmp_path, option):
    usage = subprocess.run(["git", "init", "-h"], capture_output=True, text=True, check=False)
    if option.partition("=")[0].removeprefix("--") not in usage.stdout + usage.stderr:
        pytest.skip(f"`git init` has no option {option}")
    repo = Repo(tmp_path / "odd: 'name\n", option)
    repo.create_commit("Start", {"f": LINES})
    repo.write_files({"f": LINES + b"work\n"})
    exercise_repository(repo.path)
    repo.run_git("fsck", "--strict")


@pytest.mark.parametrize("object_filter", ["blob:none", "tree:0"])
def test_partial_clone_fetches_missing_objects(tmp_path, object_filter):
    origin = make_change(tmp_path / "origin", {"f": LINES, "d/e": "1"}, {"f": "x", "d/e": "2"})
    origin.run_git("config", "uploadpack.allowFilter", "true")
    repo = origin.create_clone(tmp_path / "clone", f"--filter={object_filter}")
    repo.run_git("branch", "main", "origin/main")
    repo.write_files({"f": LINES + b"work\n"})
    exercise_repository(repo.path)


def test_snapshot_of_clean_checkout_equals_head_regardless_of_line_endings(tmp_path, monkeypatch):
    origin = make_change(tmp_path / "origin", {"a": "1\n2\n", "far/b": "b\n"}, {"c": "c\n"})
    repo = origin.create_clone(tmp_path / "clone", "-c", "core.autocrlf=true", "--sparse")
    assert (repo.path / "a").read_bytes() == b"1\r\n2\r\n"
    os.utime(repo.path / "a", (1, 1))
    monkeypatch.setenv("REVIEWGRAPH_STATE_DIR", str(repo.path / "state"))
    repo.write_files({"state/journal": "x"})
    Repo(repo.path / "nested")
    repository = Repository.from_checkout(repo.path)
    assert repository.create_snapshot() == repository.resolve_commit("HEAD")
    repo.write_files({"a": "1\r\n3\r\n"})
    assert repository.read_bytes(repository.create_snapshot(), "a") == b"1\n3\n"
    assert repository.list_files(repository.create_snapshot()) == ("a", "c", "far/b")
    monkeypatch.setenv("REVIEWGRAPH_STATE_DIR", str(repo.path))
    with pytest.raises(UsageError, match="a separate directory"):
        Repository.from_checkout(repo.path)


def test_snapshot_tree_equals_tree_of_git_commit(tmp_path):
    files = {"gone": "1", "file": "2", "dir/a": "3", "both": "4", ".gitignore": "*.log\n"}
    repo = make_change(tmp_path, files, {"both": "5"})
    repo.run_git("checkout", "-q", "main")
    repo.create_commit("Other", {"both": "6"})
    with pytest.raises(AssertionError):
        repo.run_git("merge", "change")
    repo.write_files({"gone": None, "file": None, "file/in": "7", "x.log": "8", "intended": "9"})
    repo.run_git("add", "-N", "intended")
    (repo.path / "dir").rename(repo.path / "moved")
    (repo.path / "dir").symlink_to("moved")
    repository = Repository.from_checkout(repo.path)
    assert repository.get_tree_id(repository.create_snapshot()) == repository.get_tree_id(
        repo.create_commit("All")
    )


@pytest.mark.parametrize("limit", ["MAX_NEW_FILES", "MAX_NEW_BYTES"])
def test_snapshot_rejects_untracked_files_over_limit(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(snapshot_module, limit, 1)
    repo = make_change(tmp_path, {}, {})
    repo.write_files({"data/a": "aa", "data/b": "b"})
    with pytest.raises(UsageError, match=r"data/.*\.gitignore"):
        Repository.from_checkout(repo.path).create_snapshot()


def test_concurrent_threads_create_identical_commits(tmp_path):
    repo = make_change(tmp_path, {}, {str(index): str(index) * 5000 for index in range(50)})
    repository = Repository.from_checkout(repo.path).bind_run("run")
    head = repository.resolve_commit("HEAD")

    def read_and_commit(_):
        assert all(
            repository.read_text(head, str(index)) == str(index) * 5000 for index in range(50)
        )
        return repository.commit_files(head, {"0": None, "0/new": b"n"})

    with ThreadPoolExecutor(8) as executor:
        (commit,) = set(executor.map(read_and_commit, range(8)))
    assert repository.store.git("log", "-1", "--format=%at %ct", commit) == "946684800 946684800"
    repo.run_git("gc", "-q", "--prune=now")
    assert repository.read_bytes(commit, "0/new") == b"n"
    repository.store.unpin_run("run")
    assert repository.store.git("for-each-ref") == ""


def test_conflicting_merge_returns_none_and_create_branch_never_overwrites(tmp_path):
    repo = make_change(tmp_path, {"f": "1\n"}, {"f": "2\n"})
    repo.run_git("config", "user.name", "Owner")
    repo.run_git("config", "user.email", "owner@example.com")
    repository = Repository.from_checkout(repo.path)
    base, head = repository.resolve_commit("main"), repository.resolve_commit("change")
    other = repository.commit_files(base, {"f": b"3\n"})
    assert repository.apply_change(other, base, head) is None
    repository.create_branch("a/b", base, [(head, "One"), (other, "Two")])
    assert repo.run_git("log", "--format=%s", "main..a/b") == "Two\nOne"
    author = os.environ.get("GIT_AUTHOR_NAME", "Owner")
    assert repo.run_git("log", "-1", "--format=%an", "a/b") == author
    for name in ("a/b", "a", "main/x", "-x", "a b", "@{-1}", "HEAD", ""):
        with pytest.raises(UsageError):
            repository.create_branch(name, base, [])


def test_search_limits_matches_and_reports_invalid_pattern(tmp_path):
    repo = make_change(tmp_path, {}, {"src/a.py": "x = 1\r\n", "many": "y\n" * 9000})
    repository = Repository.from_checkout(repo.path)
    head = repository.resolve_commit("HEAD")
    for glob in (None, "*.py", "src", "./src/", "src/**/*.py"):
        assert repository.search_files(head, r"= \d$", glob) == [("src/a.py", 1, "x = 1")]
    assert repository.search_files(head, "--x") == []
    assert len(repository.search_files(head, "y")) == MAX_MATCHES
    with pytest.raises(SearchError, match="parenthesis"):
        repository.search_files(head, "f(")


def test_commit_messages_exclude_snapshots_and_commit_ids(tmp_path):
    repo = make_change(tmp_path, {}, {"a": "1"})
    repo.create_commit(f"Second\n\nReverts {repo.run_git('rev-parse', 'HEAD')}.", {"b": "1"})
    repo.write_files({"a": "2"})
    repository = Repository.from_checkout(repo.path)
    base, head = repository.resolve_commit("main"), repository.create_snapshot()
    assert repository.read_messages(base, head) == "Change\n\nSecond\n\nReverts (a commit)."
    assert repository.read_messages(base, head, "a") == "Change"


def test_clone_shares_identity_and_from_checkout_fails_outside_work_tree(tmp_path):
    repo = make_change(tmp_path / "a", {"a": "1"}, {})
    repos = (repo, repo.create_clone(tmp_path / "b"), make_change(tmp_path / "c", {"c": "1"}, {}))
    first, clone, other = (Repository.from_checkout(source.path).identity for source in repos)
    assert first == clone != other
    for path in (tmp_path, repo.path / ".git"):
        with pytest.raises(UsageError, match="not in a git repository"):
            Repository.from_checkout(path)
