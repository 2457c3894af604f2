"""The app that benchmarks/server.py and benchmarks/interfaces.py serve."""

import time

import handrail
from benchmarks.engines.base import make_text
from handrail import Handrail
from handrail.testing import ScriptedModel

app = Handrail()


@app.tool(effect="write")
async def get_timestamp() -> float:
    return time.time()


@app.workflow
async def await_approval() -> float:
    return await get_timestamp()


@app.workflow
async def echo_text(text: str) -> str:
    return text


@app.workflow
async def wait_for_signal(text: str) -> None:
    await handrail.receive("go")


@app.tool(effect="read")
async def fetch_text(chars: int) -> str:
    return make_text(chars)


@app.workflow
async def fetch_repeatedly(count: int, chars: int) -> None:
    for _ in range(count):
        await fetch_text(chars)


app.agent("chat", model=ScriptedModel(then="Quite so. " * 40))
