"""init, lenses and doctor."""

import re

from reviewgraph.settings import REPOSITORY_FILE, load_settings
from tests.model_server import make_submit_call
from tests.repos import Repo

WORKFLOW = ".github/workflows/reviewgraph.yml"


def test_init_writes_valid_files_and_never_overwrites(cli, tmp_path):
    repo = Repo(tmp_path)
    repo.write_files({"src/a.py": ""})
    assert cli(tmp_path / "src", "init", "--action", "nonsense").code == 2
    assert "OPENAI_API_KEY" in cli(tmp_path / "src", "init", "--action", "o/r@v1").out
    assert "uses: o/r@v1" in (tmp_path / WORKFLOW).read_text()
    config = (tmp_path / REPOSITORY_FILE).read_text()
    assert not load_settings({}, config.encode()).model_fields_set
    uncommented = re.sub(r"(?m)^# (\w+ = )", r"\1", config)
    assert load_settings({}, uncommented.encode()).fail_on == "high"

    repo.write_files({WORKFLOW: "mine", REPOSITORY_FILE: "# mine"})
    assert cli(tmp_path, "init").out.count("Kept") == 2
    assert (tmp_path / WORKFLOW).read_text() == "mine"
    assert (tmp_path / REPOSITORY_FILE).read_text() == "# mine"


def test_init_rejects_a_symlink_out_of_the_repository(cli, tmp_path):
    repo, outside = Repo(tmp_path / "repo"), tmp_path / "outside"
    outside.mkdir()
    (repo.path / ".reviewgraph").symlink_to(outside)
    assert cli(repo.path, "init", "--no-workflow").code == 2
    assert not list(outside.iterdir())


def test_lenses_lists_custom_lenses_or_else_the_built_in_ones(cli, change, tmp_path):
    assert "correctness (.reviewgraph/lenses/correctness.md)" in cli(change.path, "lenses").out
    names = [lens["name"] for lens in cli(tmp_path, "lenses", "--format", "json").json]
    assert names == ["correctness", "performance", "security", "tests"]


def test_doctor_reports_each_problem_and_its_fix(cli, change, model, tmp_path):
    def run_doctor(path, env):
        result = cli(path, "doctor", "--format", "json", env=env)
        return result.code, {
            check["name"]: check["detail"] for check in result.json if not check["ok"]
        }

    change.create_commit(
        "Test", {"test_shop.py": "import shop\n\n\ndef test_shop():\n    assert shop\n"}
    )
    model.script = lambda request: make_submit_call()
    assert run_doctor(change.path, model.env) == (0, {})

    change.write_files({".reviewgraph/lenses/empty.md": ""})
    code, problems = run_doctor(change.path, model.env | {"OPENAI_API_KEY": "wrong"})
    assert (code, set(problems)) == (1, {"endpoint", "lenses"})
    assert "OPENAI_API_KEY" in problems["endpoint"]
    assert "Install git" in run_doctor(tmp_path, {"PATH": tmp_path})[1]["git"]
