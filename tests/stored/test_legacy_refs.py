"""Release 0.1.0 pinned a run's commits with refs in the user's repository."""

from pathlib import Path

from tests.stored.restore import restore_run

FIXTURE = Path(__file__).parent / "format-1/migrate"


def test_refs_move_to_the_run_store_and_survive_garbage_collection(cli, tmp_path):
    repo = restore_run(FIXTURE, tmp_path)
    refs = repo.run_git("for-each-ref", "--format=%(refname)", "refs/reviewgraph").split()
    commits = [ref.rpartition("/")[2] for ref in refs]
    expected_patches = [repo.run_git("diff", "--name-only", "HEAD", commit) for commit in commits]
    assert any(expected_patches)
    (repo.path / ".git" / f"{refs[0]}.lock").touch()  # A stale lock from a killed git process.
    foreign_ref = "refs/reviewgraph/0123abcd/other-journal"
    repo.run_git("update-ref", foreign_ref, "HEAD")

    assert cli(repo.path, "runs").code == 0

    assert repo.run_git("for-each-ref", "--format=%(refname)", "refs/reviewgraph") == foreign_ref
    head = repo.run_git("rev-parse", "HEAD")
    repo.run_git("gc", "-q", "--prune=now")
    store = f"--git-dir={repo.state_dir}/runs-sha1.git"
    patches = [repo.run_git(store, "diff", "--name-only", head, commit) for commit in commits]
    assert patches == expected_patches
    assert cli(repo.path, "clean", "--all").code == 0
    assert repo.run_git("for-each-ref", "refs/reviewgraph") == ""
