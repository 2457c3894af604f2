"""The `shop` module that the shell examples in the docs refer to."""

import os

from pydantic import BaseModel

import handrail
from handrail import Approval, Handrail
from handrail.testing import ScriptedModel
from tests.agents.helpers import WordCountEmbedder

app, injected_errors = Handrail(), []
celery = app.celery if os.environ.get("HANDRAIL_BROKER_URL") else None
notes = app.memory("notes", embeddings=WordCountEmbedder())
support, chat = (app.agent(name, model=ScriptedModel(then="Done.", price=(1, 1))) for name in ("support", "chat"))
app.on("run.ended", name="log")(lambda notice: None)


class Receipt(BaseModel):
    number: int


@app.tool(effect="read")
def read_order(version: int) -> None: ...


@app.tool(effect="write", approval=Approval(when=lambda amount: amount > 50))
def refund_order(amount: int) -> Receipt:
    if injected_errors:
        raise injected_errors.pop()
    return Receipt(number=1)


@app.workflow(name="settle")
async def settle_ticket(amount: int) -> Receipt:
    await read_order(1), await read_order(2)
    return await refund_order(amount)


@app.workflow
async def ask_for_amount() -> dict:
    return await handrail.ask("How much?", type=dict)


@app.workflow(name="enrich")
async def enrich_customer(email: str) -> str:
    return email
