import asyncio

import pytest

from reviewgraph.errors import UsageError
from reviewgraph.llm.endpoint import find_endpoint, resolve_model
from reviewgraph.llm.health import probe_models
from reviewgraph.llm.prices import calculate_call_usage
from reviewgraph.settings import DEFAULT_MODEL, Settings, get_user_config_path, load_settings
from tests.model_server import make_submit_call


def test_missing_endpoint_disables_default_model_and_rejects_explicit_model(monkeypatch):
    # GitHub Actions passes a missing secret as an empty string.
    monkeypatch.setenv("OPENAI_API_KEY", "")
    assert not resolve_model(load_settings({}, None)).has_model
    for model in ("other", DEFAULT_MODEL):
        with pytest.raises(UsageError, match="OPENAI_API_KEY"):
            resolve_model(load_settings({"model": model}, None))


@pytest.mark.parametrize(
    ("url", "api_setting", "api"),
    [
        ("", "auto", "responses"),
        ("https://eu.api.openai.com/v1", "auto", "responses"),
        ("http://localhost:1/v1", "auto", "chat"),
        ("http://localhost:1/v1", "responses", "responses"),
    ],
)
def test_api_is_selected_from_url_unless_set(monkeypatch, url, api_setting, api):
    monkeypatch.setenv("OPENAI_API_KEY", "key\n")
    monkeypatch.setenv("OPENAI_BASE_URL", url)
    endpoint = find_endpoint(Settings(api=api_setting))  # This sends no request.
    assert (endpoint.api, endpoint.key) == (api, "key")


@pytest.mark.parametrize("url", ["localhost:11434", "http://", "http://a:port/v1", "http://[/"])
def test_malformed_base_url_is_usage_error(monkeypatch, url):
    monkeypatch.setenv("OPENAI_BASE_URL", url)
    with pytest.raises(UsageError, match="must be a URL"):
        resolve_model(Settings())


def test_base_url_comes_from_user_file_and_needs_no_key(agent, model, monkeypatch):
    for name in model.env:
        monkeypatch.delenv(name)
    model.key = None
    get_user_config_path().parent.mkdir(parents=True)
    get_user_config_path().write_text(f'base_url = "{model.url}"')
    run = agent.start_run(
        lambda _: make_submit_call(verdict="good"), settings={"base_url": f"{model.url}/stored"}
    )
    assert run.status == "complete"


def test_probe_reports_prose_reply_and_invalid_key(model, monkeypatch):
    def run_probe(script):
        model.script = script
        return asyncio.run(probe_models(Settings(verifier_model="judge")))

    for name, value in model.env.items():
        monkeypatch.setenv(name, value)
    assert run_probe(lambda _: make_submit_call()) is None
    assert "judge answered without" in run_probe(
        lambda request: "Hi" if request.model == "judge" else make_submit_call()
    )
    monkeypatch.setenv("OPENAI_BASE_URL", model.url.replace("//", "//me:hush@"))
    monkeypatch.setenv("OPENAI_API_KEY", "wrong")
    error_message = run_probe(None)
    assert "refused the key" in error_message
    assert "hush" not in error_message


def test_default_model_has_list_price():
    uncached, cached, written = (
        calculate_call_usage(Settings(), DEFAULT_MODEL, 10_000, 0, *counts).cost
        for counts in ((0, 0), (10_000, 0), (0, 10_000))
    )
    assert 0 < cached < uncached < written
