import json
import random
import string

from reviewgraph.review.evidence.fixes import SECRET_IN_PATCH_NOTE
from tests.model_server import make_tool_call
from tests.review.sample_project import (
    BUGGY_LINE,
    FUNCTION_HEADER,
    REPRO_SCRIPT,
    make_edits,
    make_model_script,
    make_repro,
    make_shop_repo,
    make_verdict_reply,
)

LENS = ("--lens", "security")


def generate_token(length, alphabet=string.ascii_letters + string.digits):
    return "".join(random.Random(length).choices(alphabet, k=length))


def test_added_secrets_are_reported_and_masked(run_review):
    values = [
        generate_token(36),
        generate_token(16, string.ascii_uppercase + "234567"),
        generate_token(18),
        generate_token(64),
    ]
    values += [generate_token(30), generate_token(32), generate_token(43)]
    header = "-----BEGIN RSA " + "PRIVATE KEY-----"
    head = {
        "tests/test_api.py": f'GITHUB = "ghp_{values[0]}"\n',
        "app.py": f'ID = "AKIA{values[1]}"\r\nDB = "postgres://app:{values[2]}@db.corp.net/x"\r\n',
        "deploy.pem": f"{header}\n{values[3]}\n",
        "config.js": f'const apiToken = "{values[4]}";\n',
        ".env": f"DB_PASSWORD={values[5]}\n",
        "long.json": f'{{"a": "{"x " * 5000}", "b": "sq0csp-{values[6]}"}}\n',
    }
    report = run_review({"README.md": ""}, head, *LENS)
    locations = sorted((finding["path"], finding["start_line"]) for finding in report["findings"])
    assert locations == sorted([*((path, 1) for path in head), ("app.py", 2)])
    assert not [value for value in values if value[:8] in json.dumps(report)]


def test_secret_is_masked_in_findings_of_other_analyzers(run_review):
    code = f'def connect():\n    return open_db(host, password="{generate_token(30)}")\n'
    report = run_review({"test_a.py": "def test_a(): pass\n"}, {"db.py": code})
    kinds = {finding["evidence"]["kind"] for finding in report["findings"]}
    assert kinds == {"secret", "fault", "test-gap"}
    assert generate_token(30)[:8] not in json.dumps(report)


def test_placeholders_and_existing_secrets_are_not_reported(run_review):
    old = f'OLD = "ghp_{generate_token(36)}"\n'
    lines = [
        'password = os.environ["DB_PASSWORD_2024_PRIMARY"]',
        'password = "correct horse battery staple 1"',
        'api_key = "your-api-key-1a2b3c4d5e6f"',
        'ID = "AKIA' + 'IOSFODNN7EXAMPLE"',
        f'TOKEN = "ghp_{"x" * 36}"',
        f'SHA = "{generate_token(40, "0123456789abcdef")}"',
        f'password_hash = "{generate_token(31)}"',
        f'secret = "{generate_token(33)}"  # pragma: allowlist secret',
        'URL = "postgres://app:p4s5w0rd9z@localhost/x"',
        'HEADER = "-----BEGIN RSA ' + 'PRIVATE KEY-----"',
    ]
    head = {
        "old.py": "A = 1\n",
        "app.py": "\n".join([*lines, old]),
        "tests/test_login.py": f'password = "{generate_token(30)}"\n',
    }
    assert run_review({"old.py": f"A = 1\n{old}"}, head, *LENS)["findings"] == []


def test_secret_is_absent_from_model_requests_reports_and_journal(tmp_path, cli, model):
    named, in_url = generate_token(30), generate_token(18)
    added = f'PASSWORD = "{named}"\nDB = "postgres://app:{in_url}@db.corp.net/x"\n'
    test = "import shop\n\ndef test_it():\n    assert getattr(shop, 'PASSWORD', '') == ''\n"
    repo = make_shop_repo(
        tmp_path, {"test_shop.py": test}, {"shop.py": FUNCTION_HEADER + BUGGY_LINE + added}
    )
    print_script = "import shop\nprint([v for k, v in vars(shop).items() if k.isupper()])\n"

    def reply_as_verifier(request):
        if request.turn == 1:
            return [
                make_tool_call("read", path="shop.py"),
                make_tool_call("search", pattern="PASSWORD|DB"),
                make_tool_call("run", command="python -c 'import shop; print(shop.PASSWORD)'"),
            ]
        return make_verdict_reply(repro=make_repro(print_script + REPRO_SCRIPT), fix=make_edits())

    model.script = make_model_script(reply_as_verifier)
    result = cli(repo.path, "review", "--format", "json", env=model.env)
    kinds = [finding["evidence"]["kind"] for finding in result.json["findings"]]
    assert kinds.count("secret") == 2
    (fix,) = filter(None, (finding["fix"] for finding in result.json["findings"]))
    assert (fix["tested"], fix["patch"], fix["note"]) == (False, "", SECRET_IN_PATCH_NOTE)
    texts = [result.out, result.err, cli(repo.path, "show", "--format", "html").out]
    texts += [request.text for request in model.requests]
    texts += [path.read_text("latin-1") for path in tmp_path.glob(".git/reviewgraph/journal.*")]
    assert not [text for text in texts if named in text or in_url in text]
