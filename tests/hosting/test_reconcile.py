"""The status of previously posted findings after later pushes."""

import random
import shutil

import pytest

from reviewgraph.hosting.markers import FindingMarker, decode_marker
from reviewgraph.records import Edit
from reviewgraph.review.records import Evidence, Fix, Repro, Suggestion, Workload
from tests.hosting.local_github import BOT_LOGIN, TOKEN
from tests.hosting.sample_project import (
    BASE_PRICES,
    BUGGY_PRICES,
    FIXED_PRICES,
    TABLE_PATH,
    make_finding,
    make_reproduced_finding,
    make_table,
)

SCRIPT = "from prices import total\nassert total([2, 3]) == 5, 'too low'\n"
TRACED_EVIDENCE = Evidence(level="traced")
SCRIPT_REPRO = {
    "files": [{"path": "check.py", "content": SCRIPT}],
    "command": "python check.py",
    "expect": "AssertionError: too low",
}
# Written by 0.1.0 for `make_reproduced_finding(SCRIPT_REPRO)` and `make_finding(30)`,
# on a commit that no longer exists.
RELEASED_INLINE_MARKER = (
    "<!-- reviewgraph:raised eJyNUEFqw0AM/MqiSxIwoUnpxZBDD/1Bb4kpZq3EImvtVpLThuC/d203tL1VpxUzmp2Z"
    "GxyJG+ITlLfxeUJJQmxQwsPf2UIBAVlRodyDjyLojVEVqgJSbW0+yacedZ2umatWi70FYoRyWwBy87MoXlDIrvmkpVOb"
    "2UYWMgavLbojiZqbtByp0zOlhE0m+VBTN5Ki1UFdLegsRhfixzqj7320UULQemGnfbec/ew3ZbXKBLxQg+xxjBqygzCR"
    "k8Sm95P+tMxFhCnm7R7Mt+jPcy4f2XAq6Cixm22qoy5FsWwnOztwrYr3bbnfFu6xWrndzj0VbvHteHFgGKpRrutqbsby"
    "rtZGdr++ws+UO87Q86RHkV9EopT31DAMw6xAI2vzz4HhC2ucogE= -->"
)
RELEASED_SUMMARY_MARKER = (
    "<!-- reviewgraph:summary eJydUEFqw0AM/Mqi8+La+GbIqT/otYSw7Cq2YL3rSkpMCH5Q39GPRW4ptLdSnSSNZkb"
    "SHWKdZ1IYoPtjgAfRwIoJhq5pPXAg2YvXO5ypJCojDJ/piLwwlV28/RUdmkjGIihGsxWYMWpBETh6WIJORkm1lI93lCc"
    "zo3Oz3L6NT5kKwtCbNZb0oxK8IpPejDzRONm8kmYD4aWurm8diVu52n4eYg40G/J8Ea0zsrgR1XFdT33bGP52qbozvzr"
    "u4KyHV0pYIu7nZfPKhiuHaMdvm//HJ7fj9gC2YXHX -->"
)


@pytest.mark.parametrize("dismissal", ["resolved", "thumbs_down"])
def test_only_maintainer_can_dismiss_finding(pull_request, dismissal):
    pull_request.post_findings(make_finding(10), make_finding(30))
    for comment, login in zip(pull_request.github.inline, ["maintainer", "author"], strict=True):
        if dismissal == "resolved":
            pull_request.github.resolved[comment["id"]] = login
        else:
            pull_request.github.thumbs_down[comment["id"]] = [login]
    pull_request.push_files({"notes.txt": "unrelated\n"})
    review = pull_request.post_findings(
        make_finding(10, title="Other words", claim="Quite new."), make_finding(30)
    )
    assert [finding.start_line for finding in review.findings] == [30]
    assert "by maintainer" in review.dropped[0].evidence.reason
    assert pull_request.inline_lines == [10, 30]
    assert "dismissed" in pull_request.summary


def test_unreported_finding_stays_open_while_repro_fails(pull_request):
    pull_request.post_findings(make_reproduced_finding(SCRIPT_REPRO), make_finding(10))
    pull_request.push_files(
        {"prices.py": f"# shifted\n{BUGGY_PRICES}", TABLE_PATH: f"{make_table([10])}row_10 *= -1\n"}
    )
    review = pull_request.post_findings()
    assert [(finding.path, finding.start_line) for finding in review.findings] == [("prices.py", 3)]
    assert "not found again" in pull_request.summary
    assert len(pull_request.inline_lines) == 2
    assert not any("**Fixed**" in comment["body"] for comment in pull_request.github.inline)


@pytest.mark.parametrize("can_resolve", [True, False])
def test_recurring_bug_reopens_original_thread(pull_request, can_resolve):
    github = pull_request.github
    github.login = "maintainer" if can_resolve else BOT_LOGIN
    if can_resolve:
        github.permissions.add("contents")
    pull_request.post_findings(make_reproduced_finding(SCRIPT_REPRO))
    (comment,) = github.inline
    pull_request.push_files({"prices.py": FIXED_PRICES})
    assert pull_request.post_findings().status == "complete"
    assert f"**Fixed** in {pull_request.head[:7]}" in comment["body"]
    assert bool(github.resolved) == can_resolve
    github.resolved[comment["id"]] = "maintainer"
    pull_request.push_files({"prices.py": BUGGY_PRICES})
    for _ in range(2):
        assert len(pull_request.post_findings(make_reproduced_finding(SCRIPT_REPRO)).findings) == 1
    assert "**Back**" in comment["body"]
    assert "**Fixed**" not in comment["body"]
    assert len(github.inline) == 1
    assert bool(github.resolved) != can_resolve


def test_traced_finding_stays_open_until_claim_is_refuted(pull_request):
    pull_request.post_findings(make_finding(10), make_finding(30), make_finding(50), max_inline=1)
    pull_request.push_files({"README.md": "Rows.\n"})
    refuted = Evidence(level="refuted")
    other_claim = make_finding(
        50, title="Sign flips", claim="Refunds are charged.", evidence=refuted
    )
    dropped = (make_finding(10, evidence=refuted), make_finding(30, evidence=refuted), other_claim)
    for review in (
        pull_request.post_findings(dropped=dropped, max_inline=0),
        pull_request.post_findings(max_inline=0),
    ):
        assert [finding.start_line for finding in review.findings] == [50]
    assert pull_request.summary.count("dismissed by a later review") == 2


def test_incomplete_fix_does_not_create_new_finding(pull_request):
    pull_request.post_findings(make_reproduced_finding(SCRIPT_REPRO))
    pull_request.push_files({"prices.py": BUGGY_PRICES.replace("prices[1:]", "list(prices)[1:]")})
    fix = Fix(tested=True, edits=(Edit(path="prices.py", old="[1:]", new=""),), patch="")
    fields = {"title": "Off by one", "claim": "A slice loses an item.", "quote": "list(prices)[1:]"}
    review = pull_request.post_findings(
        make_reproduced_finding(fingerprint="new", fix=fix, **fields)
    )
    assert len(review.findings) == 1
    assert pull_request.inline_lines == [2]


def test_second_bug_on_same_line_is_posted(pull_request):
    pull_request.post_findings(make_finding(10))
    other = make_finding(
        10, title="Sign flips", claim="Refunds become charges.", severity="critical"
    )
    pull_request.post_findings(other, make_finding(10, fingerprint="second"))
    assert pull_request.inline_lines == [10, 10]
    assert "Sign flips" in pull_request.github.inline[1]["body"]


def test_previous_and_new_findings_with_equal_fingerprints_are_both_posted(pull_request):
    other = make_reproduced_finding(
        title="Generators fail", claim="No slices.", evidence=TRACED_EVIDENCE
    )
    pull_request.post_findings(
        make_reproduced_finding(SCRIPT_REPRO),
        other.model_copy(update={"fingerprint": "2nd"}),
        max_inline=0,
    )
    pull_request.push_files({"notes.txt": "unrelated\n"})
    assert len(pull_request.post_findings(other).findings) == 2
    assert pull_request.inline_lines == [2, 2]


def test_traced_finding_does_not_reopen_bug_whose_repro_passes(pull_request):
    pull_request.post_findings(make_reproduced_finding(SCRIPT_REPRO))
    pull_request.push_files({"prices.py": FIXED_PRICES})
    review = pull_request.post_findings(make_reproduced_finding(evidence=TRACED_EVIDENCE))
    assert not review.findings
    assert len(review.unverified) == 1
    assert pull_request.inline_lines == [2]


def test_summary_finding_is_rechecked_without_local_state(pull_request):
    pull_request.post_findings(make_reproduced_finding(SCRIPT_REPRO), max_inline=0)
    shutil.rmtree(pull_request.clone / ".git/reviewgraph")
    pull_request.push_files({"prices.py": FIXED_PRICES})
    pull_request.post_findings(max_inline=0)
    assert "`prices.py:2`: fixed" in pull_request.summary


def test_repro_too_large_for_marker_is_loaded_from_journal(pull_request):
    padded_script = f"# {random.Random(0).randbytes(30_000).hex()}\n{SCRIPT}"
    pull_request.post_findings(
        make_reproduced_finding(
            SCRIPT_REPRO | {"files": [{"path": "check.py", "content": padded_script}]}
        )
    )
    pull_request.push_files({"prices.py": FIXED_PRICES})
    pull_request.post_findings()
    assert "**Fixed**" in pull_request.github.inline[0]["body"]


def test_first_release_comments_are_recognized_and_deduplicated(pull_request):
    github = pull_request.github
    for _ in range(2):
        body = f"{RELEASED_INLINE_MARKER}\n\n\nText"
        github.add_comment(github.inline, BOT_LOGIN, body=body, line=2, pull_request_url="1")
        github.add_comment(
            github.comments, BOT_LOGIN, body=f"{RELEASED_SUMMARY_MARKER}\n\nText", issue_url="1"
        )
    oldest_ids = [github.inline[0]["id"], github.comments[0]["id"]]
    review = pull_request.post_findings()
    assert [finding.location for finding in review.findings] == ["prices.py:2", f"{TABLE_PATH}:30"]
    assert pull_request.inline_lines == [2, 30]
    assert [comment["id"] for comment in (github.inline[0], *github.comments)] == oldest_ids
    assert "Row 30 is wrong" in pull_request.summary
    pull_request.push_files({"prices.py": FIXED_PRICES})
    pull_request.post_findings()
    assert "**Fixed**" in github.inline[0]["body"]


def test_finding_is_closed_while_its_code_is_in_base(pull_request):
    original_base, parent = pull_request.source.run_git("rev-parse", "main"), pull_request.head
    pull_request.push_files({"notes.txt": "unrelated\n"})
    suggestion = Suggestion(start_line=10, end_line=10, text="row_10 = 10")
    fix = Fix(tested=True, edits=(), patch="", suggestion=suggestion)
    pull_request.post_findings(
        make_reproduced_finding(SCRIPT_REPRO), make_finding(10, quote="row_10 = -10", fix=fix)
    )
    assert "```suggestion" in pull_request.github.inline[1]["body"]
    pull_request.set_base(parent)
    assert not pull_request.post_findings().findings
    for comment in pull_request.github.inline:
        assert "**Closed**" in comment["body"]
        assert "```suggestion" not in comment["body"]
    pull_request.set_base(original_base)
    assert len(pull_request.post_findings().findings) == 2
    assert all("**Back**" in comment["body"] for comment in pull_request.github.inline)


def test_identical_lines_retain_separate_threads_after_force_push_and_rename(pull_request):
    def make_rate_finding(line, path):
        fields = {"title": "Wrong rate", "claim": "It is negative.", "quote": "rate = -1"}
        return make_finding(line, path=path, fingerprint="same", **fields)

    pull_request.push_files({TABLE_PATH: f"rate = -1\nrate = -1\n{make_table()}rate = -1\n"})
    pull_request.post_findings(make_rate_finding(1, TABLE_PATH), make_rate_finding(63, TABLE_PATH))
    pull_request.source.run_git("reset", "--hard", "main")
    pull_request.push_files({TABLE_PATH: None, "tarif.py": f"{make_table()}rate = -1\n"})
    pull_request.clone = pull_request.create_clone(depth=1)
    review = pull_request.post_findings(make_rate_finding(61, "tarif.py"))
    assert [finding.location for finding in review.findings] == ["tarif.py:61"]
    assert ["**Closed**" in comment["body"] for comment in pull_request.github.inline] == [
        True,
        False,
    ]
    assert (
        decode_marker(FindingMarker, pull_request.github.inline[1]["body"]).finding.location
        == "tarif.py:61"
    )


def test_slowdown_is_remeasured_after_push(pull_request):
    command = "echo work: $(({size} * $(grep -c '\\[1:]' prices.py) + 1))"
    workload = Workload(files=(), command=command, sizes=(100, 200))
    evidence = Evidence(level="reproduced", kind="slowdown", workload=workload)
    pull_request.post_findings(make_reproduced_finding(evidence=evidence))
    pull_request.push_files({"prices.py": BUGGY_PRICES.replace("prices[1:]", "list(prices)[1:]")})
    assert len(pull_request.post_findings().findings) == 1
    pull_request.push_files({"prices.py": BASE_PRICES})
    assert not pull_request.post_findings().findings
    assert "**Fixed**" in pull_request.github.inline[0]["body"]


def test_overflow_comment_stores_findings_that_exceed_summary_marker(pull_request):
    lines = range(100, 140)
    findings = [
        make_finding(line, claim=random.Random(line).randbytes(1000).hex()) for line in lines
    ]
    pull_request.post_findings(*findings)
    assert len(pull_request.github.comments) == 2
    review = pull_request.post_findings()
    assert [finding.claim for finding in review.findings] == [finding.claim for finding in findings]
    assert len(pull_request.github.comments) == 2


def test_finding_with_omitted_proof_stays_open_but_unrunnable_test_does_not(pull_request):
    broken_test = Repro(files=(), command="exit 4", expect="AssertionError")
    evidence = Evidence(level="reproduced", repro=broken_test)
    pull_request.post_findings(
        make_reproduced_finding(SCRIPT_REPRO | {"command": f"check {TOKEN}"}),
        make_finding(10, evidence=evidence),
    )
    pull_request.push_files({"notes.txt": "unrelated\n"})
    pull_request.clone = pull_request.create_clone()
    assert [finding.location for finding in pull_request.post_findings().findings] == [
        "prices.py:2"
    ]


def test_dismissal_does_not_hide_more_severe_bug_on_same_line(pull_request):
    pull_request.post_findings(make_finding(10, severity="low"))
    pull_request.github.resolved[pull_request.github.inline[0]["id"]] = "maintainer"
    other = make_finding(10, title="Sign flips", claim="Refunds become charges.")
    assert pull_request.post_findings(other).findings == (other,)
    assert pull_request.inline_lines == [10, 10]


def test_different_bug_on_line_of_open_finding_is_posted(pull_request):
    pull_request.post_findings(make_reproduced_finding(SCRIPT_REPRO))
    edit = Edit(path="prices.py", old="prices[1:]", new="list(prices)[1:]")
    fix = Fix(tested=True, edits=(edit,), patch="")
    repro = SCRIPT_REPRO | {"command": "python generators.py"}
    other = make_reproduced_finding(repro, title="Generators fail", claim="No slices.", fix=fix)
    assert len(pull_request.post_findings(other).findings) == 2
    assert pull_request.inline_lines == [2, 2]
