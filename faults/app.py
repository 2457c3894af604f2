"""The workload. Each call is recorded in the ledger, and passes its receipt to the next call as `after`."""

import asyncio
import os
import secrets
import time
from datetime import date
from pathlib import Path

import handrail
from faults import injection, ledger, switches
from faults.ledger import GATED, IDEMPOTENT, PLAIN, READ, RECONCILED, Effect
from handrail import Handrail, Rejected, ToolContext, ToolError
from handrail.testing.scripted_model import ScriptedModel, call

DIRECTORY = Path(os.environ["FAULTS_DIRECTORY"])
# Odd builds release a run after every call, so a deploy also changes how much is replayed.
BUILD = int(os.environ["FAULTS_BUILD"])
CALL_SECONDS = 0.3
# A frozen worker or an outage can time out many attempts in a row.
RETRY_OPTIONS = {"timeout": 4, "retries": 10}

app = Handrail(steps_per_claim=BUILD % 2 or None)


def record_effect(tool: str, ctx: ToolContext, label: str, after: str, amount: int = 0) -> str:
    receipt, now = secrets.token_hex(6), ledger.get_true_time()
    if tool != READ:
        injection.trigger_point("before_effect")
    ledger.record_effect(
        DIRECTORY, Effect(ctx.run_id, label, tool, receipt, ctx.idempotency_key, after, amount, os.getpid(), now)
    )
    injection.trigger_point("after_read" if tool == READ else "after_effect")
    return receipt


async def record_slow_effect(tool: str, ctx: ToolContext, label: str, after: str, amount: int = 0) -> str:
    await asyncio.sleep(CALL_SECONDS / 3)
    receipt = record_effect(tool, ctx, label, after, amount)
    await asyncio.sleep(CALL_SECONDS)
    return receipt


@app.tool(effect="read", **RETRY_OPTIONS)
async def read_value(label: str, after: str, ctx: ToolContext) -> str:
    return await record_slow_effect(READ, ctx, label, after)


@app.tool(effect="read", concurrency=20, rate="100/s", **RETRY_OPTIONS)
async def read_limited_value(label: str, after: str, ctx: ToolContext) -> str:
    return record_effect(READ, ctx, label, after)


@app.tool(effect="write", approval=False, idempotent=True, **RETRY_OPTIONS)
def reserve_stock(label: str, after: str, ctx: ToolContext) -> str:
    receipt = record_effect(IDEMPOTENT, ctx, label, after)
    time.sleep(CALL_SECONDS)
    return receipt


def was_shipped(label: str, ctx: ToolContext) -> str | None:
    return ledger.get_receipt(DIRECTORY, ctx.run_id, label)


@app.tool(effect="write", approval=False, reconcile=was_shipped, **RETRY_OPTIONS)
async def ship_order(label: str, after: str, ctx: ToolContext) -> str:
    return await record_slow_effect(RECONCILED, ctx, label, after)


@app.tool(effect="write", approval=False, timeout=4)
async def send_mail(label: str, after: str, ctx: ToolContext) -> str:
    return await record_slow_effect(PLAIN, ctx, label, after)


@app.tool(effect="write", timeout=4)
async def send_payment(label: str, after: str, amount: int, ctx: ToolContext, due: date = date(2031, 1, 1)) -> str:
    return await record_slow_effect(GATED, ctx, label, after, amount)


@app.tool(effect="write", approval=False, timeout=4)
async def transfer_salary(label: str, reference: str, ctx: ToolContext) -> str:
    return await record_slow_effect(PLAIN, ctx, label, "")


@app.tool(effect="read", **RETRY_OPTIONS)
async def verify_account(label: str, run_id: str, ctx: ToolContext) -> str:
    if label == "verify_0" and not switches.is_set(DIRECTORY, run_id, switches.UNBLOCKED):
        raise ToolError("The account is blocked.")
    return record_effect(READ, ctx, label, "")


@app.workflow
async def payroll_workflow(run_id: str) -> str:
    """Fails for its first account after paying the others. The CODE_CHANGED switch simulates a deploy for one run."""
    errors, receipt = [], ""
    for account in range(3):
        try:
            await verify_account(f"verify_{account}", run_id)
            prefix = "v2-" if switches.is_set(DIRECTORY, run_id, switches.CODE_CHANGED) else ""
            receipt = await transfer_salary(f"transfer_{account}", f"{prefix}{await handrail.uuid()}")
        except ToolError as error:
            errors.append(error)
    if errors:
        raise errors[0]
    return receipt


@app.workflow
async def fork_workflow() -> str:
    return await read_value("look", await send_mail("mail", ""))


@app.workflow
async def timeout_workflow() -> str:
    first = await read_value("first", "")
    try:
        async with asyncio.timeout(CALL_SECONDS / 2):
            [receipt] = await asyncio.gather(send_mail("mail", first))
    except TimeoutError:
        receipt = await send_mail("mail", first)
    return receipt


@app.workflow
async def notify_workflow(after: str = "") -> str:
    return await send_mail("mail", await read_value("look", after))


@app.workflow
async def order_workflow() -> str:
    return await ship_order("ship", await reserve_stock("reserve", await read_value("look", "")))


@app.workflow
async def branch_workflow() -> str:
    first = await read_value("first", "")
    receipts = await asyncio.gather(
        send_mail("left", first), reserve_stock("middle", first), read_value("right", first)
    )
    return await send_mail("last", receipts[0])


@app.workflow
async def payment_workflow() -> str:
    quote = await read_value("quote", "")
    try:
        paid = await send_payment("pay", quote, 100)
    except Rejected, ToolError:
        paid = quote
    return await send_mail("tell", paid)


@app.workflow
async def reminder_workflow() -> str:
    first = await send_mail("first", "")
    await handrail.sleep(2)
    return await send_mail("after_timer", first)


@app.workflow
async def signal_workflow() -> str:
    first = await read_value("first", "")
    return await send_mail(await handrail.receive("go", type=str), first)


@app.workflow
async def parent_workflow() -> str:
    first = await read_value("first", "")
    return await send_mail("last", (await notify_workflow.map([first] * 3))[0])


@app.workflow
async def limit_workflow() -> str:
    return await read_limited_value("second", await read_limited_value("first", ""))


app.agent(
    "agent",
    model=ScriptedModel(
        [call("read_value", label="one", after=""), call("read_value", label="two", after="")],
        [call("send_payment", label="pay", after="", amount=100), call("reserve_stock", label="reserve", after="")],
        "Settled.",
    ),
    instructions=f"Settle the order. This is build {BUILD}.",
    tools=[read_value, send_payment, reserve_stock],
)
