import base64
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from reviewgraph.git.remote import RemoteError, fetch_refs, find_merge_base, push_refs
from reviewgraph.git.repository import Repository
from tests.repos import make_change


def test_pull_request_is_fetched_into_a_shallow_clone(tmp_path):
    origin = make_change(tmp_path / "origin", {"a": "1"}, {"a": "2"})
    fork_point = origin.run_git("rev-parse", "main")
    origin.run_git("update-ref", "refs/pull/1/head", "change")
    origin.run_git("checkout", "-q", "main")
    origin.run_git("branch", "-D", "change")
    tip = [origin.create_commit(f"Later {index}") for index in range(3)][-1]
    repo = origin.create_clone(tmp_path / "clone", "--depth=2")
    repository = Repository.from_checkout(repo.path)
    refspecs = ["refs/pull/1/head:refs/reviewgraph/head", "main:refs/reviewgraph/base"]
    fetch_refs(repository, "origin", refspecs, depth=1)
    assert repo.run_git("rev-list", "--count", "main") == "2"
    assert (
        find_merge_base(repository, tip, repository.resolve_commit("refs/reviewgraph/head"))
        == fork_point
    )


def test_fetch_moves_no_branch_and_push_runs_no_hook(tmp_path):
    origin = make_change(tmp_path / "origin", {}, {})
    repo = origin.create_clone(tmp_path / "clone")
    repo.write_files({".git/hooks/pre-push": "#!/bin/sh\nexit 1\n"})
    (repo.path / ".git/hooks/pre-push").chmod(0o755)
    expected_refs, new_commit = repo.run_git("for-each-ref"), origin.create_commit("Later")
    repository = Repository.from_checkout(repo.path)
    fetch_refs(repository, "origin", ["change"], depth=1)
    assert (repo.run_git("for-each-ref"), repository.is_shallow) == (expected_refs, False)
    push_refs(repository, "origin", [f"{new_commit}:refs/heads/result"])
    assert origin.run_git("rev-parse", "result") == new_commit


def test_token_overrides_configured_header_and_is_not_persisted(tmp_path):
    authorization_headers = []

    class ForbiddenHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            authorization_headers.append(self.headers.get_all("Authorization"))
            self.send_error(403)

    repo = make_change(tmp_path, {}, {})
    with HTTPServer(("127.0.0.1", 0), ForbiddenHandler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/"
        repo.run_git("remote", "add", "origin", f"{url}a/b")
        repo.run_git("config", "http.proxy", "")
        repo.run_git("config", f"http.{url}.extraheader", "AUTHORIZATION: basic old")
        expected_config = repo.run_git("config", "--list")
        with pytest.raises(RemoteError, match="403"):
            fetch_refs(Repository.from_checkout(repo.path), "origin", ["main"], "new-token")
    assert authorization_headers == [
        [f"Basic {base64.b64encode(b'x-access-token:new-token').decode()}"]
    ]
    assert repo.run_git("config", "--list") == expected_config
