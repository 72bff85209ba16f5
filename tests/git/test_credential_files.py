import pytest

from reviewgraph.git.credential_files import is_credential_file
from reviewgraph.git.repository import Repository
from tests.repos import make_change
from tests.text.test_masking import BEGIN, END, KEY_LINES, RANDOM

PRIVATE_KEY = "\n".join([BEGIN, *KEY_LINES, END, ""])
TOKEN = f"ghp_{RANDOM[:36]}"
CREDENTIAL_FILES = {
    "services/api/.ENV.Production": "A=1\n",
    "deploy/prod.env": "A=1\n",
    "home/.pgpass": "db:5432:app:admin:horse\n",
    "config/Secrets.yaml": "database: horse\n",
    "client_secret_123.apps.json": "{}",
    "secrets/database": "horse\n",
    "certs/site.P12": b"\0\1",
    "notes/backup.txt": PRIVATE_KEY,
    "tests/deploy": PRIVATE_KEY,
    "windows.txt": PRIVATE_KEY.encode("utf-16"),
    "account.json": '{"private_key": "' + PRIVATE_KEY.replace("\n", "\\n") + '"}',
    "todo.md": f"Use {TOKEN}\n",
    "database.ini": "password = Tr0ub4dor&3\n",
    "setenv.sh": f"export GH={TOKEN}\n",
    ".env.example": f"GH={TOKEN}\n",
    "compose.dev.yml": "BROKER: amqp://worker:horsestaple@queue:5672\n",
    "cache.toml": 'url = "redis://:h0rse@localhost"\n',
    "compose.ci.yml": "  MYSQL_ROOT_PASSWORD: horsestaple\n",
    "dsn.yaml": "dsn: shop:horsestaple@tcp(db:3306)/shop\n",
    "appsettings.json": '{"Main": "Server=db;Uid=sa;Pwd=horse;"}',
    "m2/settings.xml": "<server>\n<password>\n  horse staple\n</password></server>",
    "nuget.config": '<add key="ClearTextPassword" value="horsestaple" />',
    "tomcat-users.xml": '<user username="ops" password="horsestaple"/>',
    "pod.yaml": "- name: DB_PASSWORD\n  value: horsestaple\n",
    "jar": "#HttpOnly_shop.invalid\tFALSE\t/\tTRUE\t0\tsid\thorse\n",
    "state.json": '{"cookies": [{"name": "sid", "value": "horsestaple", "httpOnly": true}]}',
    "orders.http": "GET /orders\nAuthorization: Basic b3BzOmhvcnNl\n",
    "cart.rest": "GET /cart\nCookie: theme=dark; sid=horsestaplehorsestaple\n",
    "postman.json": '{"key": "Authorization",\n "value": "Bearer horsestaple"}',
    "commands.txt": "curl -s -u ops:horsestaple http://shop.invalid\n",
}
ORDINARY_FILES = {
    "app/credentials.py": "def load(): ...\n",
    "secrets/manager.ts": "export {}\n",
    "client.py": f"TOKEN = '{TOKEN}'\n",
    "docs/secrets.md": "Set the password in `.env`.\n",
    "web/.env.example": "PASSWORD=changeme123\n",
    "compose.yml": "POSTGRES_PASSWORD: postgres\ntoken: ${{ secrets.TOKEN_2 }}\n",
    "tests/login.json": '{"password": "hunter2hunter2"}',
    "compose.test.yml": "A: postgres://shop:shop@db/x\nB: mysql://app:${DB_PASSWORD}@db\n",
    "pom.xml": "<password>${env.PASSWORD}</password><token></token><secret>false</secret>",
    "strings.xml": '<string name="password">Kennwort</string>',
    "users.http": "Authorization: Bearer {{token}}\nAuthorization: Bearer ACCESS_TOKEN\n",
    "docs/cookies.md": "Send `Authorization: Bearer <token>` to http://localhost:8000/@me.\n",
    "deploy.yaml": "- name: DB_PASSWORD\n  valueFrom: {secretKeyRef: {name: db}}\n",
    "cookies.py": "HEADER = 'Authorization: Bearer horsestaple'\n",
    "id_rsa.pub": "ssh-rsa AAAA\n",
    "tokens.json": '{"color": "#102030"}',
}


@pytest.mark.parametrize("path", [*CREDENTIAL_FILES, *ORDINARY_FILES])
def test_credential_files_are_recognized_by_name_or_content(tmp_path, path):
    content = (CREDENTIAL_FILES | ORDINARY_FILES)[path]
    (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / path).write_bytes(content if isinstance(content, bytes) else content.encode())
    assert is_credential_file(tmp_path, path) == (path in CREDENTIAL_FILES)


def test_snapshot_excludes_untracked_credential_files(tmp_path):
    repo = make_change(tmp_path, {"old.key": "fixture\n"}, {})
    repo.write_files({".env": "A=secret\n", "new.py": "", "staged.key": "public\n"})
    repo.write_files({"old.key": None, "moved.key": "fixture\n"})
    repo.run_git("add", "staged.key")
    repository = Repository.from_checkout(repo.path)

    snapshot, (note,) = repository.create_snapshot_with_notes()

    assert repository.list_files(snapshot) == ("moved.key", "new.py", "staged.key")
    assert "credentials are left out: .env." in note
    assert repo.run_git("hash-object", ".env") not in repo.run_git(
        "cat-file", "--batch-all-objects", "--batch-check"
    )
