"""An app with limits, a queue, a saga and a schedule."""

import os
import time

import handrail
from handrail import ToolContext, Unavailable
from tests.support import worker_app

app, ledger = worker_app.create_app_and_ledger()


def get_current_time():
    return time.time() + ledger.get_skipped_seconds()


@app.tool(effect="read", concurrency=1)
async def only_one(ctx: ToolContext) -> None:
    ledger.add_entry("only_one", "entered", run=ctx.run_id)
    if ledger.count_entries("only_one", "entered") == 1:
        await ledger.wait_at_gate("never")


@app.tool(effect="write", approval=False, rate="20/min")
async def metered_write() -> None:
    ledger.add_entry("metered_write", "sent", at=get_current_time())


@app.tool(effect="read", rate="1000/s")
async def throttled_read() -> None:
    ledger.add_entry("throttled_read", "sent", at=get_current_time())
    if ledger.count_entries("throttled_read", "sent") == 1:
        raise Unavailable("429", retry_after=600)


@app.tool(effect="read")
async def unlimited_read() -> None: ...


@app.tool(effect="write", approval=False, idempotent=True, queue="gpu")
async def render_frame(index: int, ctx: ToolContext) -> int:
    ledger.add_entry(ctx.run_id, "render", index=index, token=ctx.idempotency_key)
    await ledger.wait_at_gate(ctx.run_id)
    return index


@app.tool(effect="write", approval=False, undo=lambda result, ctx: ledger.add_entry(ctx.run_id, f"-{result}"))
async def book_item(what: str, ctx: ToolContext) -> str:
    ledger.add_entry(ctx.run_id, what)
    return what


@app.workflow
async def call_tool(tool: str) -> None:
    await app.tools[tool]()


@app.workflow
async def frame_workflow(index: int) -> int:
    return await render_frame(index)


@app.workflow
async def book_trip() -> None:
    async with handrail.saga():
        await book_item("car")
        await book_item("hotel")
        await handrail.receive("never")


if os.environ.get("SCHEDULE"):
    app.schedule("hourly", call_tool, cron="0 * * * *", input="unlimited_read", overlap="allow")
