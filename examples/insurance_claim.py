"""An insurance claim that stays open for weeks: documents arrive as signals, and a saga guards an approved payout.

    python examples/insurance_claim.py

The fraud check was added in a later release. `patched` skips it for claims that had already passed that point.
"""

from dataclasses import dataclass, field
from decimal import Decimal

from pydantic import BaseModel

import handrail
from handrail import Approval, Handrail, ToolContext, ToolError

REQUIRED_DOCUMENTS = ("photo", "invoice")


@dataclass
class Accounts:
    """A fake of the insurer's accounting system. Entries are keyed by idempotency key."""

    reserves: dict[str, Decimal] = field(default_factory=dict)
    payouts: dict[str, Decimal] = field(default_factory=dict)


def open_accounts():
    yield Accounts()


app = Handrail(lifespan=open_accounts)


class Document(BaseModel):
    kind: str
    url: str


class Progress(BaseModel):
    stage: str
    missing: list[str] = []


def release_reserve(reserve_id: str, ctx: ToolContext) -> None:
    ctx.deps.reserves.pop(reserve_id, None)


@app.tool(effect="write", approval=False, idempotent=True, undo=release_reserve)
def reserve_funds(claim_id: str, amount: Decimal, ctx: ToolContext) -> str:
    """Set money aside for a claim."""
    ctx.deps.reserves[ctx.idempotency_key] = amount
    return ctx.idempotency_key


@app.tool(effect="read")
def check_fraud(documents: list[Document]) -> None:
    """Reject a claim whose documents are all the same file."""
    if len({document.url for document in documents}) == 1:
        raise ToolError("The same file was sent for every document.")


@app.tool(effect="write", idempotent=True, approval=Approval(approvers=["role:adjuster"], expires="14d"))
def pay_out(claim_id: str, amount: Decimal, ctx: ToolContext) -> Decimal:
    """Pay the claimant."""
    return ctx.deps.payouts.setdefault(ctx.idempotency_key, amount)


@app.workflow
async def process_claim(claim_id: str, amount: Decimal) -> Decimal:
    async with handrail.saga():  # a rejection, a timeout or a cancellation releases the reserve
        await reserve_funds(claim_id, amount)
        documents: dict[str, Document] = {}
        while missing := [kind for kind in REQUIRED_DOCUMENTS if kind not in documents]:
            await handrail.set_state(Progress(stage="documents", missing=missing))
            document = await handrail.receive("document", type=Document, timeout="30d")
            documents[document.kind] = document
        if await handrail.patched("fraud-check"):
            await check_fraud(list(documents.values()))
        await handrail.set_state(Progress(stage="review"))
        paid = await pay_out(claim_id, amount)
    await handrail.set_state(Progress(stage="paid"))
    return paid


if __name__ == "__main__":
    run = process_claim.start("C-1", Decimal("1200.00"))
    for kind in REQUIRED_DOCUMENTS:
        run.signal("document", Document(kind=kind, url=f"file:///{kind}"), id=kind)
    run.wait()
    print(run.get_state(Progress))
    run.approvals()[0].approve(by=handrail.Principal("dana", roles=["adjuster"]), arguments={"amount": "950.00"})
    print("Paid", run.result())
