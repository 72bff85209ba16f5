"""A small project whose `change` branch has a bug, and factories for findings about it."""

from reviewgraph.review.records import Evidence, Finding, Repro
from tests.model_server import make_submit_call
from tests.repos import make_change

BASE_PRICES = "def total(prices):\n    return sum(prices)\n"
BUGGY_PRICES = BASE_PRICES.replace("sum(prices)", "sum(prices[1:])")
FIXED_PRICES = BASE_PRICES.replace("sum(prices)", "sum(list(prices))")
FAILING_TEST = "from prices import total\n\n\ndef test_total():\n    assert total([2, 3]) == 5\n"
REPRO = {
    "files": [{"path": "test_total.py", "content": FAILING_TEST}],
    "command": "python -m pytest -q test_total.py",
    "expect": "assert 3 == 5",
}
TABLE_PATH = "données/tarif.py"
CHANGED_ROWS = (10, 30, 50)


def make_table(changed_rows=()):
    """Return 60 lines of assignments, with the values on the lines `changed_rows` negated."""
    return "".join(f"row_{row} = {-row if row in changed_rows else row}\n" for row in range(1, 61))


def create_sample_repo(path):
    base_files = {"prices.py": BASE_PRICES, TABLE_PATH: make_table()}
    head_files = {"prices.py": BUGGY_PRICES, TABLE_PATH: make_table(CHANGED_ROWS)}
    return make_change(path, base_files, head_files)


def make_finding(line=10, **overrides):
    """Return a traced finding on `line` of the table."""
    fields = {
        "fingerprint": f"{line:016x}",
        "lenses": ("correctness",),
        "path": TABLE_PATH,
        "start_line": line,
        "end_line": line,
        "severity": "high",
        "title": f"Row {line} is wrong",
        "claim": f"Customers get row_{line}.",
        "quote": f"row_{line} = ",
        "evidence": Evidence(level="traced", reason="By reading."),
    }
    return Finding(**fields | overrides)


def make_reproduced_finding(repro=REPRO, **overrides):
    """Return the finding for the bug in prices.py, with `repro` as its proof."""
    fields = {
        "path": "prices.py",
        "title": "The first price is skipped",
        "claim": "Totals are too low.",
        "quote": "return sum(prices[1:])",
        "evidence": Evidence(level="reproduced", repro=Repro(**repro)),
    }
    return make_finding(2, **fields | overrides)


def report_sample_bug(request):
    """Reply to `request` as a model that reports, reproduces and fixes the bug in prices.py."""
    if request.role == "verifier":
        fix = [{"path": "prices.py", "old": "prices[1:]", "new": "prices"}]
        return make_submit_call(reason="It skips one.", repro=REPRO, fix=fix, verdict="confirmed")
    field_names = {"path", "quote", "title", "claim", "severity"}
    candidate = make_reproduced_finding().model_dump(include=field_names)
    return make_submit_call(findings=[candidate] if "prices[1:]" in request.text else [])
