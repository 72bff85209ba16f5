import inspect
import json.decoder
import ssl
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reviewgraph.git.repository import Repository
from reviewgraph.text.masking import (
    MASK,
    exempt_paths,
    mask_secrets,
    open_masking_scope,
    register_secrets,
    replace_invalid_utf8,
    truncate_middle,
)
from tests.repos import make_change

RANDOM = "q7Rt2LmZx9Kc4VbN8sWd1YfH6gJp3EaU5oTi0XnB"
KEY_LINES = [RANDOM + RANDOM[:24]] * 3 + ["Zx9Kc4Vb=="]
BEGIN, END = (f"-----{word} RSA PRIVATE KEY-----" for word in ("BEGIN", "END"))


@pytest.mark.parametrize(
    "token",
    [
        *(prefix + RANDOM for prefix in ("sk-proj-", "sk-ant-api03-", "ghs_", "github_pat_11")),
        *(prefix + RANDOM for prefix in ("glpat-", "xoxb-12-", "sk_live_")),
        "AKIA" + RANDOM[:16].upper(),
        f"M{RANDOM[:24]}.{RANDOM[:6]}.{RANDOM[:38]}",
        f"{RANDOM[:32].lower()}-us12",
        f"123456789:AA{RANDOM[:33]}",
        f"SG.{RANDOM[:22]}.{RANDOM}abc",
        "pypi-AgEIcHlwaS5vcmc" + RANDOM * 6,
        "https://hooks.slack.com/services/T012/B034/" + RANDOM[:24],
        "AIza" + RANDOM[:35],
        f"eyJ{RANDOM}.eyJ{RANDOM}.{RANDOM}",
    ],
)
def test_tokens_are_masked(token):
    assert mask_secrets(f'key = "{token}"\n') == f'key = "{MASK}"\n'


@pytest.mark.parametrize(
    "line",
    [
        *('+password = "{}"', "  12\tconst apiToken = '{}';", 'secret_key: str = "{}"'),
        *('{{\\"client_secret\\": \\"{}\\"}}', 'if "{}" == user.password:', 'setPassword("{}");'),
        *("-DB_PASSWORD={}\r", "  api-key: {} # live", "curl https://a.net/?token={}&x=1"),
        "redis://:{}@cache.corp.net:6379",
    ],
)
def test_value_is_masked_when_its_context_names_a_secret(line):
    assert mask_secrets(line.format(RANDOM[:18])) == line.format(MASK)


@pytest.mark.parametrize("separator", ["\n", "\r\n", "\n  12 +", "\\n"])
@pytest.mark.parametrize("end", [[END], []])
def test_private_key_is_masked_with_line_breaks_preserved(separator, end):
    lines = [BEGIN, *KEY_LINES, *end] if end else [BEGIN, *KEY_LINES[:2]]
    masked = mask_secrets(separator.join(lines))
    assert masked.split(separator) == [line if "KEY" in line else MASK for line in lines]


def test_environment_secrets_are_masked_except_placeholder_values(monkeypatch):
    monkeypatch.setenv("DEPLOY_TOKEN", "hunter2hunter2")
    monkeypatch.setenv("DATABASE_URL", "postgres://app:s3cret-pass@db/app")
    monkeypatch.setenv("OPENAI_API_KEY", "ollama")
    monkeypatch.setenv("POSTGRES_PASSWORD", "postgres")
    monkeypatch.setenv("SSH_AUTH_SOCK", "/run/agent.sock")
    plain = "ollama postgres /run/agent.sock"
    assert mask_secrets(f"hunter2hunter2 s3cret-pass {plain}") == f"{MASK} {MASK} {plain}"


def test_code_without_secrets_is_unchanged():
    code = "".join(map(inspect.getsource, (ssl, urllib.request, json.decoder))) + (
        'password = request.form["password"]\n'
        'url = "https://user:pass@example.com"\n'
        'css = "task-Runner2-with-a-long-name sk-fading-circle-spinner-large"\n'
        f'if line == "{BEGIN}":\n'
        "    parser = AbstractPrivateKeyParserFactoryImplementationBuilder()\n"
        f'    commit = "{"3f2a" * 10}"\n'
        f'elif line == "{END}":\n'
        'log("password=");erase(a1b2c3d4e5);log("done")\n'
        "token = sha256_b64encode\nsecret: x509v3ExtensionFactory\n"
        "echo http://a:X1;erase-all;@db.corp.net\n"
    )
    assert mask_secrets(code) == code


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.text(st.characters(exclude_categories=()), max_size=300), st.integers(0, 200))
def test_truncated_text_fits_limit_and_has_marker(text, limit):
    truncated = truncate_middle(replace_invalid_utf8(text), limit)
    truncated.encode()
    assert len(truncated) <= limit
    assert "…" in truncated or limit == 0 or len(truncated) == len(text)


def test_names_defined_in_repository_are_not_masked(tmp_path, monkeypatch):
    names = ("billing_service", "invoice-portal", "calculate_totals")
    passwords = ("correct_horse_battery", RANDOM[:20])
    files = {
        "billing_service/main.py": f"def calculate_totals():\n    connect('{passwords[0]}')\n",
        "pyproject.toml": 'name = "invoice-portal"\n',
        "settings.py": f"{passwords[1]} = 1\n",
    }
    for index, value in enumerate((*names, *passwords)):
        monkeypatch.setenv(f"PASSWORD_{index}", value)
    Repository.from_checkout(make_change(tmp_path, files, {}).path)
    assert mask_secrets(" ".join((*names, *passwords))).split(" ", 3) == [*names, f"{MASK} {MASK}"]


def test_scopes_do_not_share_secrets_or_exemptions(monkeypatch):
    password = RANDOM[3:21]
    monkeypatch.setenv("DEPLOY_TOKEN", "hunter2hunter2")
    with open_masking_scope() as first_scope:
        register_secrets(f'password = "{password}"')
        exempt_paths(["src/hunter2hunter2.py"])
    with open_masking_scope():
        assert mask_secrets(f"{password} hunter2hunter2") == f"{password} {MASK}"
    assert mask_secrets(f"{password} hunter2hunter2") == f"{password} {MASK}"
    with open_masking_scope(first_scope):
        assert mask_secrets(f"{password} hunter2hunter2") == f"{MASK} hunter2hunter2"


def test_thread_without_scope_masks_secrets_of_open_scopes():
    password = RANDOM[5:23]
    with open_masking_scope(), ThreadPoolExecutor(1) as executor:
        register_secrets(f'password = "{password}"')
        assert executor.submit(mask_secrets, password).result() == MASK
