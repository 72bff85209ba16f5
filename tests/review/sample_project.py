"""A small project whose change has a rounding bug, and model replies that find and prove it."""

from tests.model_server import make_submit_call
from tests.repos import make_change

CORRECT_LINE = "    return round(cents * (100 - percent) / 100)\n"
BUGGY_LINE = "    return int(cents * (100 - percent) / 100)\n"
FUNCTION_HEADER = 'def discounted(cents, percent):\n    """The price, to the nearest cent."""\n'
REPRO_SCRIPT = "from shop import discounted\n\nassert discounted(5, 5) == 5\n"


def make_shop_repo(path, base=None, head=None):
    """Create a repository whose change adds the bug. `base` and `head` add or replace files."""
    return make_change(
        path,
        {"shop.py": FUNCTION_HEADER + CORRECT_LINE} | (base or {}),
        {"shop.py": FUNCTION_HEADER + BUGGY_LINE} | (head or {}),
    )


def make_candidate(**overrides):
    """Return a finder's candidate for the bug, with `overrides` applied."""
    return {
        "path": "shop.py",
        "quote": BUGGY_LINE.strip(),
        "title": "Prices round down",
        "claim": "5% off 5 cents gives 4, not 5.",
        "severity": "medium",
    } | overrides


def make_repro(
    content=REPRO_SCRIPT, expect="AssertionError", command="python repro.py", path="repro.py"
):
    """Return a verifier's repro with one file. By default it reproduces the bug."""
    return {"files": [{"path": path, "content": content}], "command": command, "expect": expect}


def make_edits(old=BUGGY_LINE, new=CORRECT_LINE, path="shop.py"):
    """Return a list of one edit, for a fix or a mutant. By default it fixes the bug."""
    return [{"path": path, "old": old, "new": new}]


def make_verdict_reply(verdict="confirmed", **overrides):
    """Return a verifier's reply that submits `verdict`, with no evidence except `overrides`."""
    defaults = {
        "reason": "Checked.",
        "quotes": [],
        "repro": None,
        "fix": None,
        "severity": "medium",
    }
    return make_submit_call(**defaults | {"verdict": verdict} | overrides)


def get_lens_name(request):
    return request.text.rpartition("# Your lens: ")[2].split()[0]


def make_model_script(verifier, *candidates, lens="correctness"):
    """Return a model script in which only `lens` reports `candidates`.

    `verifier` is the verifier's reply, or a function from a request to a reply.
    """

    def answer_request(request):
        if request.role == "finder":
            findings = list(candidates or [make_candidate()])
            return make_submit_call(findings=findings if get_lens_name(request) == lens else [])
        if request.role == "verifier":
            return verifier(request) if callable(verifier) else verifier
        return make_submit_call(groups=[])

    return answer_request
