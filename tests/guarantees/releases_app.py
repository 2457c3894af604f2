"""An app whose code differs by the RELEASE that a worker runs."""

import os
from decimal import Decimal

import handrail
from handrail import Limits, Model, ToolContext
from handrail.testing import ScriptedModel, call
from tests.support import worker_app

app, ledger = worker_app.create_app_and_ledger()
IS_NEW_RELEASE = os.environ.get("RELEASE") == "new"


@app.tool(effect="read")
def search_documents(query: str, ctx: ToolContext) -> str:
    ledger.add_entry(ctx.run_id, "search_documents")
    return "new body" if IS_NEW_RELEASE else "old body"


@app.tool(effect="read")
def summarize_documents(ctx: ToolContext) -> None:
    ledger.add_entry(ctx.run_id, "summarize_documents")


@app.tool(effect="write")
def refund_order(amount: Decimal, ctx: ToolContext) -> str:
    ledger.add_entry(ctx.run_id, "refund_order")
    return "new" if IS_NEW_RELEASE else "old"


if IS_NEW_RELEASE:

    @app.tool(effect="write")
    def transfer_money(amount: Decimal, ctx: ToolContext, currency: str = "EUR") -> str:
        return currency

else:

    @app.tool(effect="write")
    def transfer_money(amount: Decimal) -> str:
        return "no currency"


@app.workflow
async def compatible_workflow() -> list[str]:
    return [await search_documents("tides"), await refund_order(Decimal(1))]


@app.workflow
async def rewritten_workflow() -> str:
    await (summarize_documents() if IS_NEW_RELEASE else search_documents("tides"))
    return await refund_order(Decimal(1))


@app.workflow
async def patched_workflow() -> str:
    if IS_NEW_RELEASE and await handrail.patched("summary"):
        await summarize_documents()
    else:
        await search_documents("tides")
    return await refund_order(Decimal(1))


@app.workflow
async def new_schema() -> str:
    return await transfer_money(Decimal(1))


def describe_conversation(conversation):
    return (
        f"{conversation.instructions} {[tool.name for tool in conversation.tools]} {conversation.turns[2][0].content}"
    )


app.agent(
    "scripted_agent",
    model=ScriptedModel(call("search_documents", query="tides"), call("refund_order", amount=1), describe_conversation),
    instructions="new prompt" if IS_NEW_RELEASE else "old prompt",
    tools=[refund_order, summarize_documents] if IS_NEW_RELEASE else [search_documents, refund_order],
    limits=Limits(turns=1 if IS_NEW_RELEASE else 5),
)
if url := os.environ.get("PROVIDER_URL"):  # its library takes a worker seconds to load
    app.agent(
        "thinking_agent", model=Model("anthropic:claude-sonnet-4-5", base_url=url, api_key="test"), tools=[refund_order]
    )
