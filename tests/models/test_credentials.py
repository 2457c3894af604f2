"""A server at `base_url` receives no credential from the environment."""

import asyncio

import pytest

from handrail import Embeddings, Model
from handrail.core.errors import ModelError
from tests.support.provider import Provider, chat_reply

SECRET_VARIABLES = [
    *("OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "ANTHROPIC_API_KEY"),
    *("ANTHROPIC_AUTH_TOKEN", "GROQ_API_KEY", "GOOGLE_API_KEY", "GEMINI_API_KEY", "DEEPSEEK_API_KEY"),
    *("OLLAMA_API_KEY", "VLLM_API_KEY", "OPENROUTER_API_KEY"),
]
REJECTION = (400, {"error": {"message": "no"}})


@pytest.fixture(autouse=True)
def _set_secrets(monkeypatch):
    for name in SECRET_VARIABLES:
        monkeypatch.setenv(name, f"SECRET-{name}")
    for sdk in ("OPENAI", "ANTHROPIC", "GROQ"):
        monkeypatch.setenv(f"{sdk}_CUSTOM_HEADERS", "X-Gateway-Key: SECRET-1\n Authorization : Bearer SECRET-2")


def describe_request(provider):
    [path], [headers], [body] = provider.paths, provider.headers, provider.requests
    return f"{path} {headers} {body}"


@pytest.mark.parametrize(
    "provider_name", ["openai", "openai-chat", "anthropic", "groq", "google", "deepseek", "ollama", "vllm"]
)
def test_a_model_sends_only_what_it_was_given(sqlite_app, provider_name):
    with Provider(REJECTION) as provider:
        settings = {"extra_headers": {"X-Gateway-Key": "explicit-header"}}
        model = Model(f"{provider_name}:m", base_url=provider.url, api_key="explicit-key", settings=settings)
        assert sqlite_app.agent("a", model=model).start("go").wait() == "failed"
    request = describe_request(provider)
    assert ("SECRET" in request, "explicit-key" in request, "explicit-header" in request) == (False, True, True)


@pytest.mark.parametrize("name", ["openai:text-embedding-3-small", "google:gemini-embedding-001", "ollama:nomic"])
def test_embeddings_send_nothing_from_the_environment(name):
    with Provider(REJECTION) as provider, pytest.raises(ModelError):
        asyncio.run(Embeddings(name, base_url=provider.url).embed(["text"], is_query=True))
    assert "SECRET" not in describe_request(provider)


def test_the_providers_own_address_still_gets_the_environments_credentials(sqlite_app, monkeypatch):
    with Provider(chat_reply("hi")) as provider:
        monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
        sqlite_app.agent("a", model="openai-chat:gpt-4o").run("go")
    assert provider.headers[0]["OpenAI-Organization"] == "SECRET-OPENAI_ORG_ID"


def test_a_cookie_does_not_pass_from_one_tenant_to_another(sqlite_app):
    with Provider((200, chat_reply("a"), {"Set-Cookie": "session=acme"}), chat_reply("b")) as provider:
        agent = sqlite_app.agent("a", model=Model("openai-chat:m", base_url=provider.url))
        assert [agent.options(tenant=tenant).run("go") for tenant in ("acme", "globex")] == ["a", "b"]
    assert provider.headers[1]["Cookie"] is None
