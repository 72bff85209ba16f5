"""The names of documented commands, options, settings and Action fields are stable."""

import re
from pathlib import Path

import pytest
import yaml

from tests.review.sample_project import make_shop_repo

COMMAND_OPTIONS = {
    "approve": ("--format --output --jobs --test-jobs --max-cost --max-tokens --yes"),
    "clean": ("--unfinished --replies --all"),
    "doctor": ("--format --output --model --verifier-model --test --setup --no-sandbox"),
    "fix": (
        "--only --goal --paths --instructions --notes --hint --check --final-check --may-remove "
        "--rounds --reviewers --agent --agent-network --agent-env --branch --review --no-review "
        "--format --output --model --verifier-model --lens --exclude --test --setup --jobs "
        "--test-jobs --max-cost --max-tokens --fail-on --no-sandbox --fresh --dry-run --yes "
        "--temporal --remote"
    ),
    "init": ("--action --workflow --no-workflow"),
    "lenses": ("--format --output"),
    "migrate": (
        "--paths --contains --by --shared --pilot --codemod --done --instructions --notes --hint "
        "--check --final-check --may-remove --rounds --reviewers --agent --agent-network "
        "--agent-env --branch --review --no-review --pr --format --output --model "
        "--verifier-model --lens --exclude --test --setup --jobs --test-jobs --max-cost "
        "--max-tokens --fail-on --no-sandbox --fresh --dry-run --yes --temporal --remote"
    ),
    "pr": (
        "--post --head --format --output --model --verifier-model --lens --exclude --test --setup "
        "--jobs --test-jobs --max-cost --max-tokens --fail-on --no-sandbox --no-tests --fresh "
        "--dry-run --yes --temporal --remote"
    ),
    "reject": ("--reason --format --output --jobs --test-jobs --max-cost --max-tokens --yes"),
    "resume": ("--format --output --jobs --test-jobs --max-cost --max-tokens --yes"),
    "review": (
        "--format --output --model --verifier-model --lens --exclude --test --setup --jobs "
        "--test-jobs --max-cost --max-tokens --fail-on --no-sandbox --no-tests --fresh --dry-run "
        "--yes --temporal --remote"
    ),
    "run": (
        "--input -i --branch --format --output --model --verifier-model --lens --exclude --test "
        "--setup --jobs --test-jobs --max-cost --max-tokens --fail-on --no-sandbox --fresh "
        "--dry-run --yes --temporal --remote"
    ),
    "runs": ("--format --output"),
    "show": ("--steps --step --format --output"),
    "worker": ("--agent-network --agent-env --temporal --remote --jobs --test-jobs --no-sandbox"),
}
# A valid TOML value for each key.
SETTINGS = {
    "model": '"none"',
    "verifier_model": '"none"',
    "base_url": '"{model_url}"',
    "api": '"chat"',
    "reasoning_effort": '"low"',
    "prices": "{ local = { input = 1, output = 2, cached = 0.5 } }",
    "request_timeout": "60",
    "max_cost": "1",
    "max_tokens": "1000",
    "jobs": "2",
    "test_jobs": "1",
    "sandbox": "true",
    "readable": "[]",
    "memory_mb": "1024",
    "test": '"true"',
    "run_tests": "false",
    "setup": '"true"',
    "setup_commit": '"main"',
    "test_timeout": "60",
    "exclude": '["*.md"]',
    "lenses": '["security"]',
    "fail_on": '"high"',
    "max_inline": "3",
    "fresh": "true",
}
# The settings that reject arbitrary text, which shows that their variable is read.
VALIDATED_VARIABLES = (
    *("API", "REQUEST_TIMEOUT", "MAX_COST", "MAX_TOKENS", "JOBS", "TEST_JOBS", "SANDBOX"),
    *("MEMORY_MB", "RUN_TESTS", "TEST_TIMEOUT", "LENSES", "FAIL_ON", "MAX_INLINE", "FRESH"),
)
ACTION_FIELDS = {
    "inputs": (
        "openai-api-key openai-base-url model fail-on max-cost setup test run-tests post "
        "pull-request commit github-token"
    ),
    "outputs": "status findings unverified cost json sarif",
}


@pytest.mark.parametrize("command", COMMAND_OPTIONS)
def test_command_options_are_stable(cli, tmp_path, command):
    result = cli(tmp_path, command, "--help")

    assert result.code == 0, result.err
    declarations = re.findall(r"(?m)^  (-.*?)(?:  |$)", result.out)
    options = re.findall(r"--?[a-z][\w-]*", " ".join(declarations))
    assert set(COMMAND_OPTIONS[command].split()) - set(options) == set()


def test_every_settings_key_is_accepted(cli, model, tmp_path):
    repo = make_shop_repo(tmp_path / "project")
    config_file = tmp_path / "reviewgraph/config.toml"
    config_file.parent.mkdir()
    lines = "".join(f"{key} = {value}\n" for key, value in SETTINGS.items())
    config = lines.replace("{model_url}", model.url)

    def run_with_config(text):
        config_file.write_text(text)
        return cli(repo.path, "review", "--dry-run", env=model.env | {"XDG_CONFIG_HOME": tmp_path})

    result = run_with_config(config)
    assert result.code == 0, result.err
    assert run_with_config(f"unknown_key = 1\n{config}").code == 2


def test_settings_are_read_from_their_environment_variables(cli, model, tmp_path):
    repo = make_shop_repo(tmp_path)
    for name in VALIDATED_VARIABLES:
        variables = model.env | {f"REVIEWGRAPH_{name}": "invalid"}
        assert cli(repo.path, "review", "--dry-run", env=variables).code == 2, name


@pytest.mark.parametrize("section", ACTION_FIELDS)
def test_action_fields_are_stable(section):
    action = yaml.safe_load((Path(__file__).parents[2] / "action.yml").read_text())

    assert set(ACTION_FIELDS[section].split()) - action[section].keys() == set()
