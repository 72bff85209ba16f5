"""Evidence checks that need no model: paths, intent, coverage, reruns, patches and merging."""

import subprocess

import pytest

from reviewgraph.git.repository import Repository
from reviewgraph.review.context import ChangeContext
from reviewgraph.review.deduplication import merge_duplicates
from reviewgraph.review.evidence.case import VerificationTarget
from reviewgraph.review.evidence.coverage import measure_coverage
from reviewgraph.review.evidence.determinism import is_deterministic
from reviewgraph.review.evidence.execution import run_repro
from reviewgraph.review.evidence.quotes import QuoteChecker
from reviewgraph.review.patch import build_patch
from reviewgraph.review.records import Change, Evidence, Finding, Quote, Repro
from tests.repos import Repo, make_change
from tests.workspaces import run_in_workspace

MEAN = "def mean(values):\n    return sum(values) {} len(values)\n"
SCRIPT = "exports.half = (n) => {{\n  return n {};\n}};\n"
HEAD_FILES = {
    "src/stats.py": MEAN.format("//"),
    "lib/stats.py": "LIMIT = 2\n",
    "src/notes.py": "# mean() rounds down, to stay an integer.\n# Tidy mean().\n",
    "test_stats.py": "assert mean([1, 2]) == 1\nassert LIMIT == 2\n",
    "half.js": SCRIPT.format(">> 1"),
}


def make_finding(**overrides):
    fields = {
        "lenses": (),
        "path": "src/stats.py",
        "start_line": 2,
        "end_line": 2,
        "severity": "high",
        "title": "mean() rounds down",
        "claim": "mean([1, 2]) gives 1.",
        "quote": "sum(values) // len(values)",
        "evidence": Evidence(level="traced"),
    }
    return Finding(**fields | overrides)


@pytest.fixture(scope="module")
def context(tmp_path_factory):
    base = {"src/stats.py": MEAN.format("/"), "old/util.py": "A = 1\n"}
    repo = make_change(tmp_path_factory.mktemp("repo"), base, HEAD_FILES)
    base, head = repo.run_git("rev-parse", "main", "HEAD").split()
    intent = (
        "Small cleanup of mean. Means are now rounded down. It never rounds down. Fix rounding."
    )
    change = Change(base=base, head=head, title="", intent=intent)
    return ChangeContext(Repository.from_checkout(repo.path), change)


@pytest.mark.parametrize(
    ("cited_path", "quote", "expected"),
    [
        ("a/src/stats.py", "", "src/stats.py"),
        ("`src/stats.py:2:5`", "", "src/stats.py"),
        ("/home/user/project/lib/stats.py#L1-L2", "", "lib/stats.py"),
        ("SRC\\Stats.py", "", "src/stats.py"),
        ("src/stats.py (modified)", "", "src/stats.py"),
        ("stats.py", "len(values)", "src/stats.py"),
        ("stats.py", "LIMIT = 2", "lib/stats.py"),
        ("util.py", "", "old/util.py"),
        ("absent.py", "", None),
    ],
)
def test_cited_path_resolves_to_repository_file(context, cited_path, quote, expected):
    assert context.resolve_path(cited_path, quote) == expected


@pytest.mark.parametrize(
    ("path", "quote", "expected"),
    [
        ("intent", "Means are now rounded down.", True),
        ("intent", "Small cleanup of mean.", False),
        ("intent", "It never rounds down.", False),
        ("intent", "Fix rounding.", False),
        ("src/notes.py", "rounds down, to stay an integer", True),
        ("src/notes.py", "Tidy mean()", False),
        ("src/stats.py", MEAN.format("//"), False),
        ("test_stats.py", "assert mean([1, 2]) == 1", True),
        ("test_stats.py", "assert LIMIT == 2", False),
    ],
)
def test_intent_quote_must_describe_claimed_behaviour(context, path, quote, expected):
    quotes = (Quote(path=path, quote=quote),)
    assert QuoteChecker(context, make_finding(), quotes).has_intent_quote() == expected


def test_coverage_detects_executed_line_in_javascript(context):
    finding = make_finding(path="half.js")

    async def measure_repros(workspace):
        results = []
        for call in ("", ".half(2)"):
            repro = Repro(files=(), command=f"node -e 'require(\"./half\"){call}'", expect="")
            head = await run_repro(workspace, context.change.head, repro)
            coverage = await measure_coverage(
                VerificationTarget(workspace, context, finding), repro, head
            )
            results.append(coverage.is_any_executed)
        return results

    assert run_in_workspace(Repo(context.repository.root), measure_repros) == [False, True]


def test_determinism_check_rejects_flaky_repro_and_accepts_one_that_creates_files(
    context, tmp_path
):
    is_base = "test ! -e half.js"
    # The counter is outside the worktree, so every third run on head passes.
    flaky_command = (
        f"{is_base} || {{ echo >>{tmp_path}/runs; [ $(($(wc -l <{tmp_path}/runs) % 3)) = 0 ]; }}"
    )
    commands = (is_base, flaky_command, f"mkdir output && {is_base}")

    async def check_repros(workspace):
        repros = (Repro(files=(), command=command, expect="") for command in commands)
        head, base = context.change.head, context.change.base
        return [await is_deterministic(workspace, repro, head, base, 0) for repro in repros]

    assert run_in_workspace(Repo(context.repository.root), check_repros, sandbox=False) == [
        True,
        False,
        True,
    ]


TOKEN = b"KEY = 'ghp_" + b"aB3dE5fG7hJ9kL1mN2pQ4rS6tU8vW0xY1zA3'\n"


@pytest.mark.parametrize(
    ("before", "has_patch"),
    [
        (b"a = 1\r\nold\r\nb = 2", True),
        (b"# caf\xe9\nold\n", True),
        (b"\x1b[0m\nold\n", True),
        (TOKEN + b"a = 1\nold\n", True),
        (TOKEN + b"old\n", False),
    ],
    ids=["CRLF", "Latin-1", "control character", "secret nearby", "secret adjacent"],
)
def test_patch_applies_exactly_or_is_omitted_for_secret(tmp_path, before, has_patch):
    after = before.replace(b"old", b"new")
    repo = make_change(tmp_path, {"a.py": before}, {"a.py": after})
    commits = repo.run_git("rev-parse", "main", "HEAD").split()
    patch = build_patch(Repository.from_checkout(repo.path), *commits)
    assert (patch is not None) == has_patch
    if has_patch:
        assert "ghp_" not in patch
        repo.run_git("checkout", "-q", "main")
        subprocess.run(["git", "apply"], input=patch.encode(), cwd=tmp_path, check=True)
        assert (tmp_path / "a.py").read_bytes() == after


def test_similar_claims_on_same_line_are_not_merged():
    claim = "slice() drops the {} item of a range that the caller passes"
    findings = [make_finding(claim=claim.format(end)) for end in ("first", "last")]
    assert len(merge_duplicates(findings)) == 2


def test_merge_retains_higher_severity_of_traced_duplicate():
    reproduced = make_finding(severity="low", evidence=Evidence(level="reproduced"))
    (merged,) = merge_duplicates([make_finding(), reproduced])
    assert (merged.evidence.level, merged.severity) == ("reproduced", "high")
