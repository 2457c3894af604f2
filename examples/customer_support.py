"""A support desk: one agent with a session, a refund that needs approval, and answers that must cite their evidence.

    python examples/customer_support.py

The model is scripted. For a real model, set MODEL=anthropic:claude-sonnet-5-5 and that provider's key.
"""

import os
from decimal import Decimal

from pydantic import BaseModel

from handrail import Approval, Handrail, Instructions, Limits, ToolContext, ToolError
from handrail.testing import ScriptedModel, call

ORDERS = {"A100": {"item": "teapot", "total": Decimal("42.50")}}
REFUNDS: dict[str, Decimal] = {}

app = Handrail()


class Answer(BaseModel):
    reply: str
    refunded: bool = False


@app.tool(effect="read")
def get_order(order_id: str) -> dict:
    """Look up one order."""
    if order_id not in ORDERS:
        raise ToolError(f"There is no order {order_id}.")
    return ORDERS[order_id]


@app.tool(effect="write", idempotent=True, approval=Approval(when=lambda amount: amount > 20, expires="2d"))
def refund(order_id: str, amount: Decimal, ctx: ToolContext) -> str:
    """Send money back to the customer."""
    if not 0 < amount <= get_order.fn(order_id)["total"]:
        raise ToolError("The amount must be above zero and at most the order's total.")
    REFUNDS[ctx.idempotency_key] = amount
    return f"Refunded {amount}."


def answer_with_evidence(tool, **answer):
    """Return a script entry that gives `answer` and cites the latest result of `tool` as its evidence."""

    def build_reply(conversation):
        [result] = [turn for turn in conversation.turns if isinstance(turn, list)][-1]
        step = result.content.removeprefix("[step ").partition("]")[0]
        return {"answer": answer, "evidence": [{"step": int(step), "tool": tool}]}

    return build_reply


script = ScriptedModel(
    call("get_order", order_id="A100"),
    answer_with_evidence("get_order", reply="I am sorry about your teapot. Would you like a refund?"),
    # No refund has been made yet, so the evidence check rejects this answer.
    {"answer": Answer(reply="Refunded!", refunded=True), "evidence": []},
    call("refund", order_id="A100", amount="42.50"),
    answer_with_evidence("refund", reply="I have refunded $42.50.", refunded=True),
)

support = app.agent(
    "support",
    model=os.environ.get("MODEL", script),
    instructions=Instructions(
        base="You answer customers of {{ shop }}, briefly and kindly. Today is {{ today }}.",
        domain="Check an order with {{ tools.get_order }} first. Offer a full {{ tools.refund }} for broken goods.",
        variables={"shop": "a tea shop"},
    ),
    tools=[get_order, refund],
    output=Answer,
    evidence={refund: lambda answer: answer.refunded},
    fallback_reply=Answer(reply="I could not settle this. A colleague will write to you."),
    hand_over=True,
    limits=Limits(turns=10, calls={"refund": 1}),
)


def main() -> None:
    chat = support.options(session=f"chat-{os.urandom(4).hex()}", principal="customer")
    for message in ("Order A100 arrived broken.", "Yes, please."):
        print(f"> {message}")
        run = chat.start(message)
        for event in run.stream():
            if event.type == "tool.called":
                print(f"  {event.data['tool']} {event.data['arguments']}")
            elif event.type == "reset":
                print("  (an answer was taken back)")
            elif event.type == "approval.requested":
                request = app.get_request(event.data["request"])
                print(f"  {request.reason}")
                # In real use a person decides, with: handrail approve ID
                request.approve(by="example") if request.kind == "tool" else request.reject(by="example")
        outcome = run.outcome()
        print(f"{outcome.status}: {outcome.output.reply if outcome.output else outcome.message}")
    print(f"Refunds paid: {len(REFUNDS)}")


if __name__ == "__main__":
    main()
