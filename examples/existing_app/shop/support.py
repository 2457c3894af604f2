"""The support agent. It shares the shop's database and Celery workers."""

import os
from decimal import Decimal

from sqlalchemy import func, select

from handrail import Approval, Handrail, ToolContext, ToolError
from shop import database
from shop.database import Order, Refund, Session
from shop.tasks import celery, send_receipt

app = Handrail(database.URL, celery=celery)


@app.tool(effect="read")
def get_order(order_id: str, ctx: ToolContext) -> dict:
    """Look up one order."""
    with Session() as db:
        order = _load_order(db, ctx.tenant, order_id)
        return {"id": order.id, "total": str(order.total)}


# The user who started the chat cannot approve its refund, even with the finance role.
@app.tool(effect="write", idempotent=True, approval=Approval(approvers=["role:finance"], expires="3d"))
def refund(order_id: str, amount: Decimal, ctx: ToolContext) -> str:
    """Send money back."""
    with Session.begin() as db:
        order = _load_order(db, ctx.tenant, order_id, lock=True)
        if not db.get(Refund, ctx.idempotency_key):
            refunded_total = select(func.sum(Refund.amount)).filter_by(tenant=ctx.tenant, order_id=order_id)
            if not 0 < amount <= (refundable := order.total - (db.scalar(refunded_total) or 0)):
                raise ToolError(f"At most {refundable} can be refunded.")
            db.add(Refund(key=ctx.idempotency_key, tenant=ctx.tenant, order_id=order_id, amount=amount))
    send_receipt.delay(order_id)
    return f"Refunded {amount}."


def _load_order(db, tenant, order_id, lock=False):
    if order := db.get(Order, (tenant, order_id), with_for_update=lock):
        return order
    raise ToolError(f"There is no order {order_id}.")


support = app.agent(
    "support",
    model=os.environ.get("MODEL", "anthropic:claude-sonnet-5-5"),
    instructions="You settle support tickets. Look the order up before you refund it.",
    tools=[get_order, refund],
)
