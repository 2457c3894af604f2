"""The app for the benchmarks of limits, batches and long runs."""

import asyncio
import os

import handrail
from benchmarks.engines.base import make_text
from handrail import Handrail
from handrail.testing.scripted_model import ScriptedModel

app = Handrail()
RECEIVER = f"http://127.0.0.1:{os.environ.get('RECEIVER_PORT', 1)}/"
app.http_tool("metered", "GET", RECEIVER, effect="read", rate="50/s")
app.http_tool("metered_write", "POST", RECEIVER, effect="write", approval=False, rate="50/s")


@app.tool(effect="read", rate="1/s")
async def scarce_read() -> None: ...


@app.tool(effect="read")
async def unlimited_read(text: str = "") -> int:
    return len(text)


@app.tool(effect="read")
async def kilobyte_step(index: int) -> str:
    return make_text(1024)


@app.workflow
async def call_tool(tool: str) -> None:
    await app.tools[tool]()


@app.workflow
async def process_row(customer_id: str, name: str, amount: float) -> str:
    return f"{customer_id}:{await unlimited_read(name)}"


@app.workflow
async def wait_for_signal(steps: int = 0) -> None:
    for index in range(steps):
        await kilobyte_step(index)
    await handrail.receive("go")


@app.workflow
async def sleep_until(at: float) -> float:
    await handrail.sleep(max(at - (await handrail.now()).timestamp(), 0))
    return (await handrail.now()).timestamp()


app.agent(
    "slow_agent", model=ScriptedModel(lambda _: asyncio.sleep(500, "At last.")), tools=[unlimited_read, kilobyte_step]
)
