"""A run that asks for approval, logs from a tool, and has an agent as its child."""

import logging

from handrail.testing.scripted_model import ScriptedModel
from tests.support import worker_app

app, ledger = worker_app.create_app_and_ledger()
clerk = app.agent("clerk", model=ScriptedModel("SECRET answer", price=(1, 2)))


@app.tool(effect="read")
def read_text(text: str) -> str:
    logging.getLogger("shop").warning("Looking")
    return text


@app.tool(effect="write")
def send_payment(text: str) -> str:
    return text


@app.workflow
async def settle_order(text: str) -> list[str]:
    return await clerk.map([await send_payment(await read_text(text))])
