import pytest

from reviewgraph.errors import UsageError
from reviewgraph.review.lens import load_lenses
from reviewgraph.settings import get_user_config_path, load_settings


@pytest.fixture(autouse=True)
def isolated_config(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    get_user_config_path().parent.mkdir()


def test_settings_sources_apply_in_order_of_precedence(monkeypatch):
    get_user_config_path().write_text(
        'model = "user"\ntest = "user"\nsetup = "user"\nverifier_model = "user"'
    )
    monkeypatch.setenv("REVIEWGRAPH_MODEL", "variable")
    monkeypatch.setenv("REVIEWGRAPH_TEST", "variable")
    repository = (
        b'\xef\xbb\xbfModel = "repo"\r\n\r\ntest = "repo"\r\nsetup = "repo"\r\nfail-on = "HIGH"'
    )
    settings = load_settings({"model": "flag", "test": None}, repository)
    assert (settings.model, settings.test, settings.setup, settings.verifier_model) == (
        "flag",
        "variable",
        "repo",
        "user",
    )
    assert settings.fail_on == "high"


def test_repository_file_can_lower_but_not_raise_budget():
    get_user_config_path().write_text("max_cost = 3")
    settings = load_settings({}, b"max_cost = 500\nmax_tokens = 7")
    assert (settings.max_cost, settings.max_tokens) == (3, 7)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'base_url = "http://127.0.0.1:1"', "cannot set `base_url`"),
        (b"Sandbox = false", "cannot set `sandbox`"),
        (b'modle = "x"', "Did you mean `model`"),
        (b"jobs = 0", "jobs: Input should be greater than 0"),
        (b"model = ", "not valid TOML"),
        (b"\njobs =\xc2\xa02", "Line 2 has a no-break space"),
        ('model = "x"'.encode("utf-16"), "not UTF-8"),
        (b"#" * 300_000, "over the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_config_file_error_names_cause(content, message):
    with pytest.raises(UsageError, match=message):
        load_settings({}, content)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "---\nname: a\ntols: [read]\n---\nHunt.",
            "a.md:3: tols: unknown key. Did you mean `tools`",
        ),
        ("---\nname: a\nname: b\n---\nHunt.", "a.md:3: .* set twice"),
        ("---\npaths: *.py\n---\nHunt.", "a.md:2: .*quote"),
        ("---\ndescription: {{ x }}\n---\nHunt.", "a.md:2: .*quote a value that starts with `{{`"),
        ("---\nanalyzers: [{name: a, comand: b}]\n---\n", "Did you mean `command`"),
        ("---\nname: a\nHunt.", "no closing"),
        ("---\ntools: [write]\n---\nHunt.", "changes no code"),
        ("---\nanalyzers: [eslint]\n---\n", "needs a `command`"),
        ("\n", "has no text"),
    ],
)
def test_invalid_lens_error_names_cause(text, message):
    with pytest.raises(UsageError, match=message):
        load_lenses({"a.md": text.encode()})
