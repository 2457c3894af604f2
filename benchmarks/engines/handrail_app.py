"""The workloads as a Handrail app with default settings."""

import asyncio

import handrail
from benchmarks.engines import airline
from benchmarks.engines.base import MODEL_SECONDS, TOOL_SECONDS, make_text
from handrail import Handrail, Model

app = Handrail()


@app.tool(effect="read")
async def trivial_step(index: int) -> dict[str, int]:
    return {"i": index}


@app.tool(effect="write", approval=False)
async def trivial_write(index: int) -> dict[str, int]:
    return {"i": index}


@app.tool(effect="read", rate="1M/s", concurrency=100_000)
async def trivial_limited(index: int) -> dict[str, int]:
    return {"i": index}


@app.tool(effect="read")
def trivial_sync(index: int) -> dict[str, int]:
    return {"i": index}


@app.tool(effect="read")
async def slow_model(history: list[str | dict[str, bool]]) -> str:
    await asyncio.sleep(MODEL_SECONDS)
    return make_text()


@app.tool(effect="read")
async def slow_tool() -> dict[str, bool]:
    await asyncio.sleep(TOOL_SECONDS)
    return {"ok": True}


@app.tool(effect="read")
async def kilobyte_step(index: int) -> str:
    return make_text(1024)


TOOLS = {
    "long": kilobyte_step,
    "steps": trivial_step,
    "writes": trivial_write,
    "sync": trivial_sync,
    "limited": trivial_limited,
}


@app.workflow
async def run_workload(shape: str, size: int) -> int:
    if shape == "wait":
        return await handrail.receive("go")
    if shape != "agent":
        return len([await TOOLS[shape](index) for index in range(size)])
    history: list[str | dict[str, bool]] = []
    for _ in range(size):
        history.append(await slow_model(history))
        history.append(await slow_tool())
    return len(history)


if url := airline.replay_url():
    tools = [
        app.tool_from_schema(name, airline.SCHEMA, call, effect="write" if writes else "read", approval=False)
        for name, writes, call in airline.build_tools()
    ]
    for name, stream in (("streamed", True), ("unstreamed", False)):
        app.agent(name, model=Model("openai-chat:gpt-4o", base_url=url, stream=stream), tools=tools)
