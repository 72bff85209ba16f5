import pytest

from reviewgraph.errors import UsageError
from reviewgraph.hosting.github.address import find_token, parse_address

PUBLIC_API, ENTERPRISE_API = "https://api.github.com", "https://git.example.com/api/v3"


@pytest.mark.parametrize(
    ("target", "remote", "expected_api", "expected_reference"),
    [
        ("12", "git@github.com:acme/shop.git", PUBLIC_API, "acme/shop#12"),
        (" #12", "https://me:pw@github.com/acme/shop.js/", PUBLIC_API, "acme/shop.js#12"),
        ("12", "ssh://git@ssh.github.com:443/acme/shop.git", PUBLIC_API, "acme/shop#12"),
        ("12", "github.com-work:acme/shop", PUBLIC_API, "acme/shop#12"),
        ("other/.github#3", "/srv/shop.git", PUBLIC_API, "other/.github#3"),
        ("12", "git@git.example.com:acme/shop.git", ENTERPRISE_API, "acme/shop#12"),
        ("https://GitHub.com/a/b/pull/7/files#diff-1", "", PUBLIC_API, "a/b#7"),
        ("https://git.example.com/a/b/pull/7", "", ENTERPRISE_API, "a/b#7"),
        ("https://acme.ghe.com/a/b/pull/7", "", "https://api.acme.ghe.com", "a/b#7"),
    ],
)
def test_parse_address_accepts_number_reference_and_url(
    target, remote, expected_api, expected_reference
):
    address = parse_address(target, [remote])
    assert (address.server.api, str(address)) == (expected_api, expected_reference)
    assert address.server.graphql == expected_api.removesuffix("/v3") + "/graphql"


@pytest.mark.parametrize("target", ["", "0", "main", "a/..#1", "9" * 5000, "x.com/a/b/issues/1"])
def test_parse_address_rejects_invalid_target(target):
    with pytest.raises(UsageError, match="names no pull request"):
        parse_address(target, ["git@github.com:acme/shop.git"])


def test_token_variable_applies_only_to_its_host(monkeypatch, tmp_path):
    gh = tmp_path / "gh"
    gh.write_text('#!/bin/sh\necho "${GH_ENTERPRISE_TOKEN:-stored-for-$4}"\n')
    gh.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("GITHUB_TOKEN", "general\n")
    monkeypatch.setenv("GH_ENTERPRISE_TOKEN", "company")

    def find_host_token(host):
        return find_token(parse_address(f"https://{host}/a/b/pull/1", []).server)

    assert find_host_token("github.com") == "general"
    assert find_host_token("git.example.com") == "stored-for-git.example.com"
    monkeypatch.setenv("GH_HOST", "git.example.com")
    assert find_host_token("git.example.com") == "company"
    monkeypatch.setenv("GITHUB_API_URL", ENTERPRISE_API)
    assert find_host_token("git.example.com") == "general"
    with pytest.raises(UsageError, match=r"GITHUB_API_URL is for git\.example\.com"):
        find_host_token("github.com")
