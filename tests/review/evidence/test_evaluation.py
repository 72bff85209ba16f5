"""A finding's outcome depends on the checked evidence, not on the verifier's verdict alone."""

import pytest

from tests.review.sample_project import (
    BUGGY_LINE,
    CORRECT_LINE,
    FUNCTION_HEADER,
    REPRO_SCRIPT,
    make_candidate,
    make_edits,
    make_model_script,
    make_repro,
    make_shop_repo,
    make_verdict_reply,
)

PLAIN_LENS = "---\nname: {}\n---\nLook for faults.\n"
NO_ANALYZERS = {
    f".reviewgraph/lenses/{name}.md": PLAIN_LENS.format(name)
    for name in ("correctness", "security")
}
PYTEST_COMMAND = "python -m pytest -q test_repro.py"
BUGGY_LINE_QUOTES = [{"path": "shop.py", "quote": BUGGY_LINE.strip()}]


@pytest.fixture
def run_review(tmp_path, cli, model):
    """A function that reviews one candidate with a verifier's `reply`, returning the finding."""

    def review_candidate(reply, candidate=None, base=None, head=None, lens="correctness"):
        repo = make_shop_repo(tmp_path / "shop", NO_ANALYZERS | (base or {}), head)
        model.script = make_model_script(reply, candidate or make_candidate(), lens=lens)
        result = cli(repo.path, "review", "--lens", lens, "--format", "json", env=model.env)
        assert result.code == 0, result.err
        (finding,) = (
            finding for key in ("findings", "unverified", "dropped") for finding in result.json[key]
        )
        return finding

    return review_candidate


def test_repro_failing_only_on_head_is_reproduced_with_tested_fix(run_review):
    finding = run_review(make_verdict_reply(repro=make_repro(), fix=make_edits(), severity="high"))
    assert (finding["path"], finding["start_line"], finding["severity"]) == ("shop.py", 3, "high")
    assert finding["evidence"]["level"] == "reproduced"
    assert [(trial["on"], trial["passed"]) for trial in finding["evidence"]["trials"]] == [
        ("head", False),
        ("base", True),
    ]
    assert finding["fix"]["tested"]
    assert finding["fix"]["suggestion"] == {
        "start_line": 3,
        "end_line": 3,
        "text": CORRECT_LINE.rstrip(),
    }


SKIPS_ON_BASE = """import pytest, shop
def test_it():
    if shop.discounted(5, 5) == 5:
        pytest.skip()
    assert False
"""
INVALID_REPROS = {
    "passes on head": make_repro("import shop"),
    "fails too": make_repro("import shop\nassert False"),
    "do not say": make_repro(
        "import shop\nassert shop.discounted(5, 5) == 5, 1 / 0 or 'rounds'", "rounds"
    ),
    "own import": make_repro("import shop\nfrom shop import nothing", "ImportError"),
    "skipped": make_repro(SKIPS_ON_BASE, command=PYTEST_COMMAND, path="test_repro.py"),
    "reads the text": make_repro("import inspect, shop\nassert 'round' in inspect.getsource(shop)"),
    "never executes": make_repro("name = 'sh' + 'op.py'\nassert 'round' in open(name).read()"),
    "changes shop.py": make_repro(command="echo '# x' | tee -a shop.py; python repro.py"),
    "cannot be applied": make_repro(path="shop.py"),
}


@pytest.mark.parametrize("expected_reason", INVALID_REPROS)
def test_invalid_repro_is_rejected_and_finding_is_unverified(run_review, model, expected_reason):
    finding = run_review(
        make_verdict_reply(repro=INVALID_REPROS[expected_reason], fix=make_edits())
    )
    assert finding["evidence"]["level"] == "unverified"
    assert expected_reason in model.list_requests("verifier")[1].last_result


def test_defective_repro_with_valid_quotes_is_traced_with_untested_fix(run_review):
    finding = run_review(
        make_verdict_reply(
            repro=INVALID_REPROS["reads the text"], fix=make_edits(), quotes=BUGGY_LINE_QUOTES
        )
    )
    assert (finding["evidence"]["level"], finding["evidence"]["repro"]) == ("traced", None)
    assert not finding["fix"]["tested"]


def test_crash_in_new_branch_of_existing_function_is_reproduced(run_review):
    function = "def to_meters(x, unit):\n{}    raise ValueError(unit)\n"
    branch = "    if unit == 'cm':\n        return 100 / x\n"
    reply = make_verdict_reply(
        repro=make_repro("import units\nunits.to_meters(0, 'cm')", "ZeroDivisionError"),
        fix=make_edits("100 / x", "x / 100", "b/units.py"),
    )
    finding = run_review(
        reply,
        make_candidate(path="Units.py:3", quote="100 / x"),
        base={"units.py": function.format("")},
        head={"units.py": function.format(branch)},
    )
    assert (finding["path"], finding["evidence"]["level"]) == ("units.py", "reproduced")
    assert finding["fix"]["tested"]


def test_nondeterministic_repro_is_unverified(tmp_path, cli, model):
    check = f"import os, shop\nmarker = {str(tmp_path / 'ran')!r}\n"
    check += "if shop.discounted(5, 5) != 5 and not os.path.exists(marker):\n"
    check += "    os.mkdir(marker)\n    assert False\n"
    model.script = make_model_script(make_verdict_reply(repro=make_repro(check), fix=make_edits()))
    repo = make_shop_repo(tmp_path / "shop", NO_ANALYZERS)
    options = ("--lens", "correctness", "--no-sandbox", "--format", "json")
    (finding,) = cli(repo.path, "review", *options, env=model.env).json["unverified"]
    assert "not deterministic" in finding["evidence"]["reason"]


def test_expected_error_matches_when_docstring_also_contains_it(run_review):
    raises = '    """\n    ValueError: no price\n    """\n    raise ValueError("no price")\n'
    reply = make_verdict_reply(repro=make_repro(expect="ValueError: no price"))
    finding = run_review(
        reply, make_candidate(quote="raise"), head={"shop.py": FUNCTION_HEADER + raises}
    )
    assert finding["evidence"]["level"] == "reproduced"


def test_repro_corrected_after_rejection_is_reproduced(run_review):
    finding = run_review(
        lambda request: make_verdict_reply(
            repro=make_repro("import shop" if request.turn == 1 else REPRO_SCRIPT)
        )
    )
    assert finding["evidence"]["level"] == "reproduced"


def test_quotes_do_not_confirm_after_rejected_repro_is_omitted(run_review):
    replies = {
        1: make_verdict_reply(repro=make_repro("import shop")),
        2: make_verdict_reply(quotes=BUGGY_LINE_QUOTES),
    }
    assert run_review(lambda request: replies[request.turn])["evidence"]["level"] == "unverified"


REFUND_TEST = "import shop\ndef test_refund():\n    assert shop.discounted(-100, 10) == -90\n"
WRONG_FIXES = {
    "syntax error in other.py": make_edits() + make_edits("", "print(", "other.py"),
    "does not pass": make_edits(new=BUGGY_LINE.replace("100)", "100.0)")),
    "breaks test_shop.py::test_refund": make_edits(new=CORRECT_LINE.replace("cents", "abs(cents)"))
    + make_edits("== -90", "== 90", "test_shop.py"),
}


@pytest.mark.parametrize("note", WRONG_FIXES)
def test_wrong_fix_is_untested_and_finding_stays_reproduced(run_review, note):
    finding = run_review(
        make_verdict_reply(repro=make_repro(), fix=WRONG_FIXES[note]),
        base={"test_shop.py": REFUND_TEST},
    )
    assert finding["evidence"]["level"] == "reproduced"
    assert (finding["fix"]["tested"], finding["fix"]["suggestion"]) == (False, None)
    assert note in finding["fix"]["note"]


def test_fix_that_depends_on_test_setup_is_untested(run_review):
    test = make_repro(
        f"def test_it():\n    {REPRO_SCRIPT.replace('\n\n', '; ')}",
        "assert 4 == 5",
        PYTEST_COMMAND,
        "test_repro.py",
    )
    monkeypatch = make_edits("", "import shop\nshop.discounted = lambda *_: 5\n", "conftest.py")
    fix = run_review(make_verdict_reply(repro=test, fix=monkeypatch))["fix"]
    assert not fix["tested"]
    assert fix["note"].startswith("Without its edits to tests and their settings: The repro")


def test_fix_with_two_hunks_has_no_suggestion(run_review):
    prefix = "RATE = 1\n" + "\n" * 10
    fix = make_edits(new=CORRECT_LINE.replace("round", "builtins.round")) + make_edits(
        "RATE", "import builtins\nRATE"
    )
    files = {
        "base": {"shop.py": prefix + FUNCTION_HEADER + CORRECT_LINE},
        "head": {"shop.py": prefix + FUNCTION_HEADER + BUGGY_LINE},
    }
    finding = run_review(make_verdict_reply(repro=make_repro(), fix=fix), **files)
    assert (finding["fix"]["tested"], finding["fix"]["suggestion"]) == (True, None)
    assert "+import builtins" in finding["fix"]["patch"]


MEAN = 'def mean(prices):\n    """No prices give 0."""\n    return sum(prices) / len(prices)\n'
CONTRACT_QUOTES = [{"path": "shop.py", "quote": "No prices give 0."}]


@pytest.mark.parametrize(
    ("check", "expect", "quotes", "level"),
    [
        ("mean([])", "ZeroDivisionError", [], "reproduced"),
        ("assert mean([1, 2]) == 1", "AssertionError", [], "traced"),
        # A location in the assertion's message is not a stack frame.
        ("assert mean([1, 2]) == 1, 'see shop.py:6'", "AssertionError", [], "traced"),
        ("assert mean([1, 2]) == 1", "AssertionError", CONTRACT_QUOTES, "reproduced"),
    ],
)
def test_new_code_is_reproduced_only_with_crash_or_contract(
    run_review, check, expect, quotes, level
):
    reply = make_verdict_reply(
        repro=make_repro(f"from shop import mean\n{check}", expect),
        fix=make_edits("/ len(prices)", "// (len(prices) or 1)"),
        quotes=quotes,
    )
    finding = run_review(
        reply,
        make_candidate(quote="sum(prices)"),
        head={"shop.py": FUNCTION_HEADER + CORRECT_LINE + MEAN},
    )
    assert finding["evidence"]["level"] == level


NEWS = {"NEWS.md": "Discounts now round down.\n"}
INTENDED_VERDICT = make_verdict_reply(
    "intended", quotes=[{"path": "NEWS.md", "quote": "now round down"}]
)
FAILS_ON_BOTH = make_repro("import shop\nassert shop.discounted(100, 200) == 0")
CRASHES_ON_BOTH = make_repro("import shop\nshop.discounted(None, 1)", "TypeError")
PASSING_SCRIPT = "import shop\nassert shop.discounted(100, 10) == 90"
DOCSTRING_QUOTES = [{"path": "shop.py", "quote": "to the nearest cent"}]


@pytest.mark.parametrize(
    ("reply", "severity", "level"),
    [
        (make_verdict_reply(quotes=BUGGY_LINE_QUOTES), "high", "traced"),
        (
            make_verdict_reply(
                quotes=[*BUGGY_LINE_QUOTES, {"path": "shop.py", "quote": "invented()"}]
            ),
            "high",
            "unverified",
        ),
        (make_verdict_reply("unsure"), "low", "unverified"),
        (make_verdict_reply("refuted"), "low", "unverified"),
        (make_verdict_reply("refuted", quotes=DOCSTRING_QUOTES), "low", "refuted"),
        (make_verdict_reply("refuted", quotes=BUGGY_LINE_QUOTES), "low", "unverified"),
        (make_verdict_reply("refuted", quotes=DOCSTRING_QUOTES), "medium", "unverified"),
        (make_verdict_reply("refuted", repro=make_repro(PASSING_SCRIPT)), "high", "refuted"),
        (
            make_verdict_reply("refuted", repro=make_repro(PASSING_SCRIPT.replace("assert ", ""))),
            "high",
            "unverified",
        ),
        (
            make_verdict_reply("refuted", repro=make_repro("import shop\nassert shop")),
            "high",
            "unverified",
        ),
        (
            make_verdict_reply("refuted", repro=make_repro(command="python repro.py | cat")),
            "high",
            "unverified",
        ),
        (
            make_verdict_reply("refuted", repro=make_repro(REPRO_SCRIPT.replace("== 5", "== 4"))),
            "high",
            "unverified",
        ),
        (
            make_verdict_reply(
                "pre-existing", repro=make_repro(REPRO_SCRIPT.replace("== 5", "== 6"))
            ),
            "high",
            "unverified",
        ),
        (
            make_verdict_reply(
                repro=make_repro("import absent", "absent"), quotes=BUGGY_LINE_QUOTES
            ),
            "high",
            "traced",
        ),
        (make_verdict_reply("refuted", repro=make_repro("pass")), "high", "unverified"),
        (INTENDED_VERDICT, "high", "intended"),
        (make_verdict_reply("intended", quotes=BUGGY_LINE_QUOTES), "low", "unverified"),
        (
            make_verdict_reply("pre-existing", repro=FAILS_ON_BOTH),
            "high",
            "pre-existing",
        ),
        (make_verdict_reply("pre-existing", repro=CRASHES_ON_BOTH), "high", "unverified"),
        (make_verdict_reply("pre-existing", repro=make_repro()), "high", "unverified"),
        (make_verdict_reply("pre-existing", quotes=BUGGY_LINE_QUOTES), "low", "unverified"),
    ],
)
def test_evidence_level_depends_on_verdict_and_evidence(run_review, reply, severity, level):
    finding = run_review(reply, make_candidate(severity=severity), head=NEWS)
    assert finding["evidence"]["level"] == level


def test_refutation_must_use_claimed_input(run_review):
    claim = make_candidate(claim="discounted(5, 5) gives 4, not 5.")
    finding = run_review(make_verdict_reply("refuted", repro=make_repro(PASSING_SCRIPT)), claim)
    assert finding["evidence"]["reason"].endswith("Use it as written: 5, 5")


def test_repeated_quote_anchors_to_mentioned_function(run_review):
    head = {"shop.py": FUNCTION_HEADER + BUGGY_LINE + "def refund(cents, percent):\n" + BUGGY_LINE}
    finding = run_review(
        make_verdict_reply(quotes=BUGGY_LINE_QUOTES),
        make_candidate(title="refund() is low"),
        head=head,
    )
    assert finding["start_line"] == 5


def test_intended_verdict_is_rejected_for_security_claim(run_review):
    finding = run_review(INTENDED_VERDICT, head=NEWS, lens="security")
    assert finding["evidence"]["level"] == "unverified"


def test_candidate_in_missing_file_is_dropped_without_verifier(run_review, model):
    finding = run_review(make_verdict_reply(), make_candidate(path="missing.py", quote="missing()"))
    assert finding["evidence"]["level"] == "no-such-file"
    assert not model.list_requests("verifier")


@pytest.mark.parametrize(
    ("existing_assertion", "level"),
    [("(0, 10) == 0", "reproduced"), ("(100, 10) == 90", "unverified")],
)
def test_gap_requires_surviving_mutant_and_test_that_kills_it(
    run_review, existing_assertion, level
):
    test = "import shop\ndef test_it():\n    assert shop.discounted{}\n"
    missing_test = make_repro(
        test.format("(100, 25) == 75"), command=PYTEST_COMMAND, path="test_repro.py"
    )
    reply = make_verdict_reply(
        repro=missing_test, mutant=make_edits("100 - percent", "100 + percent")
    )
    finding = run_review(reply, base={"test_shop.py": test.format(existing_assertion)})
    assert (finding["evidence"]["level"], finding["evidence"]["kind"]) == (level, "test-gap")


def test_mutant_may_restore_removed_lines(run_review):
    guard, body = "def load(n):\n    if not n:\n        return None\n", "    return n + 1\n"
    test = "import load\ndef test_it():\n    assert load.load({}) == {}\n"
    missing_test = make_repro(test.format(0, 1), command=PYTEST_COMMAND, path="test_repro.py")
    reply = make_verdict_reply(
        repro=missing_test, mutant=make_edits("def load(n):\n", guard, "load.py")
    )
    base = {"load.py": guard + body, "test_load.py": test.format(1, 2)}
    candidate = make_candidate(path="load.py", quote="if not n:")
    finding = run_review(reply, candidate, base=base, head={"load.py": "def load(n):\n" + body})
    assert finding["evidence"]["level"] == "reproduced"
