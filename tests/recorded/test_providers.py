"""Real providers' replies, from Pydantic AI's test recordings (MIT), in a run that is suspended at every turn."""

import json

import pytest

from handrail import Handrail, Model
from tests.support.provider import Provider

MODELS = {
    "anthropic-parallel-calls": ("anthropic:claude-haiku-4-5", ""),
    "anthropic-thinking": ("anthropic:claude-sonnet-4-0", ""),
    "deepseek-reasoning": ("deepseek:deepseek-reasoner", ""),
    "gemini-compatible-empty-call-id": ("openai-chat:gemini-2.5-pro-preview-05-06", "/v1beta/openai"),
    "groq-tool-use-failed": ("groq:openai/gpt-oss-120b", ""),
    "openai-responses-call": ("openai:gpt-4o", "/v1"),
    "openai-responses-reasoning": ("openai:gpt-5", "/v1"),
}
SIGNATURE_KEYS = ("signature", "encrypted_content", "reasoning_content", "thought_signature")


def find_strings(tree, *keys):
    if isinstance(tree, dict):
        yield from (tree[key] for key in keys if isinstance(tree.get(key), str))
    for child in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        yield from find_strings(child, *keys)


def get_tool_schemas(exchanges):
    tools = [tool.get("function", tool) for exchange in exchanges for tool in exchange["request"]["tools"]]
    return {tool["name"]: tool.get("parameters") or tool["input_schema"] for tool in tools}


def get_final_text(response):
    if "choices" in response:
        return response["choices"][0]["message"]["content"]
    return "".join(find_strings(response.get("content") or response["output"][-1], "text"))


@pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])
@pytest.mark.parametrize("recording", MODELS)
def test_a_recorded_exchange_works_with_a_new_process_state_at_every_turn(recording, stream, outside_data, tmp_path):
    exchanges = json.loads((outside_data / "data/provider-recordings" / f"{recording}.json").read_text())
    name, path = MODELS[recording]
    executions = []

    def create_app(url):
        app = Handrail(f"sqlite:///{tmp_path}/handrail.db", steps_per_claim=1)
        tools = [
            app.tool_from_schema(
                tool, schema, lambda **_: executions.append(1) or f"result {len(executions)}", effect="write"
            )
            for tool, schema in get_tool_schemas(exchanges).items()
        ]
        app.agent("agent", model=Model(name, base_url=url + path, api_key="test", stream=stream), tools=tools)
        return app

    with Provider(*((exchange["status"], exchange["response"]) for exchange in exchanges)) as provider:
        app = create_app(provider.url)
        run = app.workflows["agent"].start("Go")
        while run.wait(200) == "waiting_for_approval":
            app.close()
            app = create_app(provider.url)
            run = app.get_run(run.id)
            for request in run.approvals():
                request.approve(by="dana")
        assert run.result(1) == get_final_text(exchanges[-1]["response"])
        assert run.usage.input_tokens > 0
        app.close()

    assert [path.partition("?")[0] for path in provider.paths] == [
        exchange["path"].partition("?")[0] for exchange in exchanges
    ]
    last = provider.requests[-1]
    assert executions
    assert all(f"result {number}" in json.dumps(last) for number in range(1, len(executions) + 1))
    assert all(find_strings(last, "tool_call_id", "tool_use_id", "call_id"))
    for index, exchange in enumerate(exchanges[:-1]):
        for later in provider.requests[index + 1 :]:
            assert set(find_strings(exchange["response"], *SIGNATURE_KEYS)) <= set(find_strings(later, *SIGNATURE_KEYS))
