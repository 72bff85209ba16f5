"""Detection of pushes that change code related to a finding whose lines are unchanged."""

from reviewgraph.git.repository import Repository
from reviewgraph.hosting.related_changes import RelatedChangeDetector
from reviewgraph.review.context import ChangeContext
from reviewgraph.review.records import Change
from tests.hosting.sample_project import make_finding
from tests.repos import Repo

TAX = (
    "from rates import get_rate\n\n\n"
    "def add_tax(price):\n    rate = get_rate()\n    return price / rate\n\n\n"
    "def format_price(price):\n    return str(price)\n"
)
RATES = "def get_rate():\n    return 0\n\n\ndef get_region():\n    return 'eu'\n"
CART = "from tax import add_tax\n\n\ndef check_out(price):\n    return add_tax(price)\n"
RELATED_PUSHES = {
    "guard": {"tax.py": TAX.replace("get_rate()", "get_rate() or 1")},
    "import": {"tax.py": TAX.replace("from rates", "from safe_rates")},
    "callee": {"rates.py": RATES.replace("0", "1")},
    "caller": {"cart.py": CART.replace("return add", "return price and add")},
}
UNRELATED_PUSHES = {
    "document": {"README.md": "Call `tax.add_tax`.\n"},
    "test": {"tests/test_tax.py": "from tax import add_tax\n"},
    "comment": {"tax.py": TAX.replace("str(price)\n", "str(price)\n# See add_tax.\n")},
    "other functions": {"tax.py": TAX.replace("str", "repr"), "rates.py": RATES.replace("eu", "")},
    "equal names": {"ci.yml": "rate: 1\n", "report.py": "price = 3\n"},
    "rename": {"cart.py": None, "basket.py": CART},
}


def test_only_enclosing_function_callers_and_callees_are_related(tmp_path):
    base = Repo(tmp_path).create_commit(
        "Start", {"tax.py": TAX, "rates.py": RATES, "cart.py": CART}
    )
    repository = Repository.from_checkout(tmp_path)
    for name, files in (RELATED_PUSHES | UNRELATED_PUSHES).items():
        contents = {path: text and text.encode() for path, text in files.items()}
        head = repository.commit_files(base, contents)
        context = ChangeContext(repository, Change(base=base, head=head, title=""))
        is_related = RelatedChangeDetector(context).has_related_change(
            base, make_finding(6, path="tax.py")
        )
        assert is_related == (name in RELATED_PUSHES), name
