import asyncio
import subprocess
import sys
from functools import partial

import pytest

from reviewgraph.git.pool import WorktreePool
from reviewgraph.git.repository import Repository
from tests.repos import Repo, make_change

FILES = {"src/a.py": "a\n", "src/deep/b.py": "b\n", ".gitignore": "*.log\n"}
LEASE_SCRIPT = """
import asyncio, pathlib, sys
from reviewgraph.git.pool import WorktreePool
from reviewgraph.git.repository import Repository
async def lease_until_eof(repository):
    head = repository.resolve_commit("HEAD")
    async with WorktreePool(repository).lease_worktree(head) as worktree:
        (worktree.path / "leftover").touch()
        print(worktree.path, flush=True)
        sys.stdin.read()
asyncio.run(lease_until_eof(Repository.from_checkout(pathlib.Path(sys.argv[1]))))
"""


@pytest.fixture
def repository(tmp_path):
    return Repository.from_checkout(make_change(tmp_path / "repo", FILES, {"c": "c\n"}).path)


def run_in_worktree(repository, ref, action):
    """Lease a worktree of `ref`, and return `action(worktree)`."""

    async def run_action():
        async with WorktreePool(repository, 1).lease_worktree(
            repository.find_commit(ref) or ref
        ) as worktree:
            return action(worktree)

    return asyncio.run(run_action())


def read_files(worktree):
    """Return the mode and the content of every entry outside `.git/`, by path."""
    paths = {str(path.relative_to(worktree.path)): path for path in worktree.path.rglob("*")}
    return {
        name: (path.lstat().st_mode, path.is_file() and path.read_text())
        for name, path in paths.items()
        if not name.startswith(".git/")
    }


def run_shell(worktree, script):
    subprocess.run(["sh", "-ec", script], cwd=worktree.path, check=True)


@pytest.mark.parametrize(
    "script",
    [
        "echo z > src/a.py; rm c; touch x.log; mkdir empty",
        "rm -rf .git; echo 'gitdir: {outside}' > .git",
        "rm -rf .git src c; ln -s {outside} .git; ln -s {outside} src; ln -s {outside}/keep c",
        "git init -q src; git init -q nested",
        "mkdir locked; touch locked/x; chmod 0 locked src/deep c .git .",
        "chmod 444 c; chmod +x src/a.py; chmod 777 src/deep",
        "mkfifo src/.gitignore",
        "mkdir -p $(printf 'd/%.0s' $(seq 1500))",
    ],
)
def test_worktree_is_reset_between_leases(repository, tmp_path, script):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "keep").write_text("keep")
    expected = run_in_worktree(repository, "HEAD", read_files)
    run_in_worktree(repository, "HEAD", partial(run_shell, script=script.format(outside=outside)))
    assert run_in_worktree(repository, "HEAD", read_files) == expected
    assert [(path.name, path.read_text()) for path in outside.iterdir()] == [("keep", "keep")]


def test_worktree_snapshot_excludes_ignored_files(repository):
    def edit_and_snapshot(worktree):
        assert worktree.create_snapshot() == worktree.commit
        run_shell(
            worktree, "echo z > src/a.py; rm c; mkdir __pycache__; touch x.log new __pycache__/a"
        )
        run_shell(worktree, "git config core.fsmonitor 'touch ran'")
        return worktree.create_snapshot()

    first, second = (run_in_worktree(repository, "HEAD", edit_and_snapshot) for _ in range(2))
    assert first == second
    assert repository.list_changed_paths(repository.resolve_commit("HEAD"), first) == (
        "c",
        "new",
        "src/a.py",
    )


def test_git_in_worktree_cannot_access_user_branches(repository):
    def run_git_commands(worktree):
        worktree_repo = Repo(worktree.path)
        assert worktree_repo.run_git("status", "-s") == ""
        assert worktree_repo.run_git("log", "--format=%s") == "Start"
        worktree_repo.run_git("branch", "new-branch")
        with pytest.raises(AssertionError):
            worktree_repo.run_git("cat-file", "-e", repository.resolve_commit("change"))

    run_in_worktree(repository, "main", run_git_commands)
    assert repository.find_commit("new-branch") is None


def test_initialized_submodules_are_checked_out(tmp_path):
    library = Repo(tmp_path / "library")
    library.create_commit("One", {"lib.py": "1"})
    repo = make_change(tmp_path / "repo", FILES, {})
    repo.run_git(
        "-c", "protocol.file.allow=always", "submodule", "add", "-q", library.path, "ext/lib"
    )
    repo.create_commit("Add")
    Repo(repo.path / "ext/lib").create_commit("Two", {"lib.py": "2"})
    repo.create_commit("Update submodule")
    repository = Repository.from_checkout(repo.path)

    def read_and_modify_submodule(worktree):
        contents = {path.name: path.read_text() for path in worktree.path.glob("ext/lib/*")}
        run_shell(worktree, "mkdir -p ext/lib; touch ext/lib/leftover")
        return contents

    actual = [
        run_in_worktree(repository, ref, read_and_modify_submodule)
        for ref in ("HEAD", "HEAD", "HEAD~", "main", "HEAD")
    ]
    assert actual == [{"lib.py": "2"}, {"lib.py": "2"}, {"lib.py": "1"}, {}, {"lib.py": "2"}]
    assert run_in_worktree(
        repository, "HEAD", lambda worktree: worktree.create_snapshot() == worktree.commit
    )


def test_concurrent_leases_get_their_commits_and_worktrees_are_reused(repository):
    head = repository.resolve_commit("HEAD")
    commits = [repository.commit_files(head, {"c": b"%d" % index}) for index in range(32)]

    async def lease_all_commits():
        pool, barrier = WorktreePool(repository, 32), asyncio.Barrier(32)

        async def read_in_worktree(commit):
            async with pool.lease_worktree(commit) as worktree:
                await barrier.wait()
                return worktree.path, (worktree.path / "c").read_text()

        return await asyncio.gather(*map(read_in_worktree, commits))

    paths, texts = zip(*asyncio.run(lease_all_commits()), strict=True)
    assert texts == tuple(map(str, range(32)))
    assert run_in_worktree(repository, commits[20], lambda worktree: worktree.path) == paths[20]
    assert WorktreePool(repository).remove_idle_worktrees() == 32
    assert not any(path.exists() for path in paths)


def test_worktree_leased_by_another_process_is_reused_only_after_it_dies(repository):
    command = [sys.executable, "-c", LEASE_SCRIPT, repository.root]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        leased_path = process.stdout.readline().decode().strip()
        assert (
            run_in_worktree(repository, "HEAD", lambda worktree: str(worktree.path)) != leased_path
        )
        assert WorktreePool(repository).remove_idle_worktrees() == 1
        process.kill()
    assert run_in_worktree(
        repository,
        "HEAD",
        lambda worktree: (str(worktree.path), "leftover" in read_files(worktree)),
    ) == (
        leased_path,
        False,
    )
    assert len(repository.git("worktree", "list").splitlines()) == 1
