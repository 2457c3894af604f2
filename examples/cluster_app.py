"""The default app of docker-compose.yml and ops/local_cluster.py. It needs no API key."""

from decimal import Decimal

from handrail import Handrail, ToolContext
from handrail.testing import ScriptedModel, call

app = Handrail()


@app.tool(effect="read")
def get_order(order_id: str) -> dict:
    """Look up one order."""
    return {"id": order_id, "item": "Glass teapot", "total": "42.50"}


@app.tool(effect="write", idempotent=True)
def refund(order_id: str, amount: Decimal, ctx: ToolContext) -> str:
    """Send money back."""
    return f"refund {ctx.idempotency_key[:8]} of {amount}"


script = call("get_order", order_id="A100"), call("refund", order_id="A100", amount="42.50"), "Your ticket is settled."
support = app.agent("support", model=ScriptedModel(*script), tools=[get_order, refund])
