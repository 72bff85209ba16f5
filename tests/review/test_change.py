import pytest

from reviewgraph.errors import UsageError
from reviewgraph.git.repository import Repository
from reviewgraph.review.change import resolve_local_change
from tests.repos import Repo, make_change


@pytest.fixture
def repo(tmp_path):
    """A repository in which branch `change` adds src/b, and `main` has one later commit."""
    repo = make_change(tmp_path / "repo", {"a": "1"}, {"src/b": "1"})
    repo.run_git("checkout", "-q", "main")
    repo.create_commit("Later", {"later": "1"})
    repo.run_git("checkout", "-q", "change")
    return repo


def get_changed_paths(path, revision_range=None):
    repository = Repository.from_checkout(path)
    change = resolve_local_change(repository, revision_range)
    return set(repository.list_changed_paths(change.base, change.head))


@pytest.mark.parametrize("trunk", ["main", "master", "develop", "trunk"])
def test_trunk_is_detected_without_remote(repo, trunk):
    repo.run_git("branch", "-M", "main", trunk)
    assert (
        resolve_local_change(Repository.from_checkout(repo.path), None).title == f"{trunk}...change"
    )
    assert get_changed_paths(repo.path / "src") == {"src/b"}


def test_uncommitted_changes_are_included_unless_head_is_specified(repo):
    repo.write_files({"new": "1"})
    for revision_range in (None, "main", "main..."):
        assert get_changed_paths(repo.path, revision_range) == {"src/b", "new"}
    for revision_range in ("main..change", "main...HEAD", "HEAD~1..HEAD"):
        assert get_changed_paths(repo.path, revision_range) == {"src/b"}
    assert get_changed_paths(repo.path, "HEAD") == {"new"}


def test_nearest_trunk_is_selected(repo):
    repo.run_git("branch", "develop")
    repo.create_commit("Mine", {"mine": "1"})
    assert get_changed_paths(repo.path) == {"mine"}


def test_change_on_trunk_is_unpushed_and_uncommitted_work(repo, tmp_path):
    repo.run_git("checkout", "-q", "main")
    clone = repo.create_clone(tmp_path / "clone")
    assert get_changed_paths(repo.path) == get_changed_paths(clone.path) == set()
    for checkout in (repo, clone):
        checkout.create_commit("Local", {"local": "1"})
        checkout.write_files({"new": "1"})
    assert (get_changed_paths(repo.path), get_changed_paths(clone.path)) == (
        {"new"},
        {"local", "new"},
    )


def test_remote_default_branch_is_trunk_with_any_name(repo, tmp_path):
    repo.run_git("checkout", "-q", "-b", "release/next", "main")
    repo.run_git("branch", "-D", "main")
    clone = repo.create_clone(tmp_path / "clone")
    clone.run_git("checkout", "-q", "--detach", "origin/change")
    clone.run_git("branch", "-D", "release/next")
    assert (
        get_changed_paths(clone.path) == get_changed_paths(clone.path, "release/next") == {"src/b"}
    )


def test_linked_worktree_includes_only_its_uncommitted_changes(repo, tmp_path):
    repo.run_git("worktree", "add", "-q", "--detach", tmp_path / "linked", "change")
    repo.write_files({"elsewhere": "1"})
    Repo(tmp_path / "linked").write_files({"new": "1"})
    assert get_changed_paths(tmp_path / "linked") == {"src/b", "new"}


def test_shallow_clone_is_deepened(repo, tmp_path):
    clone = repo.create_clone(tmp_path / "clone", "--depth=1", "--no-single-branch")
    clone.create_commit("Unpushed", {"local": "1"})
    assert get_changed_paths(clone.path, "main") == {"src/b", "local"}


def test_single_branch_clone_error_suggests_fetch_command(repo, tmp_path):
    clone = repo.create_clone(tmp_path / "clone", "--depth=1")
    with pytest.raises(UsageError, match="git fetch origin main:main"):
        get_changed_paths(clone.path, "main")
    clone.run_git("fetch", "-q", "origin", "main:main")
    assert get_changed_paths(clone.path, "main") == {"src/b"}


def test_invalid_revision_range_error_names_cause(repo, tmp_path):
    for revision_range in ("nope", "main...nope", "--output=x", "--all", "HEAD:a", "^main", "a\nb"):
        with pytest.raises(UsageError, match="no branch, tag or commit"):
            get_changed_paths(repo.path, revision_range)
    with pytest.raises(UsageError, match="no commit yet"):
        get_changed_paths(Repo(tmp_path / "unborn").path)
    repo.run_git("checkout", "-q", "--orphan", "alone")
    repo.create_commit("Alone")
    with pytest.raises(UsageError, match="no commit in common"):
        get_changed_paths(repo.path)
    repo.run_git("branch", "-m", "main", "other")
    with pytest.raises(UsageError, match="reviewgraph review BASE"):
        get_changed_paths(repo.path)


def test_unstaged_change_to_filtered_file_is_reported_as_omitted(cli, tmp_path):
    repo = make_change(tmp_path, {".gitattributes": "*.nb filter=strip\n", "a.nb": "old"}, {})
    repo.run_git("config", "filter.strip.clean", "cat")
    repo.write_files({"a.nb": "edited", "new.nb": "new"})
    assert "git filter is left out: a.nb, new.nb." in " ".join(cli(tmp_path, "review").out.split())


def test_base_behind_upstream_excludes_upstream_commits(repo, tmp_path):
    repo.run_git("checkout", "-q", "main")
    clone = repo.create_clone(tmp_path / "clone")
    repo.create_commit("Theirs", {"theirs": "1"})
    clone.run_git("fetch", "-q")
    clone.run_git("checkout", "-q", "-b", "work", "origin/main")
    clone.create_commit("Mine", {"mine": "1"})
    assert (
        get_changed_paths(clone.path, "main")
        == get_changed_paths(clone.path, "main...work")
        == {"mine"}
    )
    assert get_changed_paths(clone.path, "heads/main") == {"mine", "theirs"}
    assert get_changed_paths(clone.path, "main...origin/main") == {"theirs"}
    (note,) = resolve_local_change(Repository.from_checkout(clone.path), "main").notes
    assert "behind `origin/main`" in note
