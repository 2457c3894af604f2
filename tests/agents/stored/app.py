"""Agents whose runs `revision_1.sqlite.sql` holds, each suspended on an approval in mid-conversation.

To store them, run this file with the release of schema revision 0001 on PYTHONPATH: python app.py DATABASE_URL
"""

import sys
from decimal import Decimal

from pydantic import BaseModel

from handrail import Context, Embedder, Handrail, Limits, PlanAndExecute, Supervisor
from handrail.testing import Harness, ScriptedModel, call


class Customer(BaseModel):
    name: str


class Claim(BaseModel):
    order_id: str
    amount: Decimal
    note: str | None = None


class UrgentClaim(Claim):
    deadline: str = "today"


class ConstantEmbedder(Embedder):
    name = "constant"

    async def embed(self, texts, *, is_query):
        return [[1.0, 0.0] for _ in texts]


def create_app(database_url):
    app = Handrail(database_url, "")
    app.writes, app.models = [], {}

    @app.tool(effect="write", name="pay")
    def send_payment(amount: int) -> str:
        app.writes.append(f"pay {amount}")
        return "paid"

    @app.tool(effect="write", approval=False, name="ship")
    def ship_order(order_id: str) -> str:
        app.writes.append(f"ship {order_id}")
        return f"tracking T-{order_id} " + "leg " * 60

    @app.tool(effect="read")
    def find_customer(index: int) -> Customer:
        return None

    @app.tool(effect="read")
    def take_screenshot(index: int) -> list:
        return [{"type": "image", "data": "iVBORw" * 200, "mimeType": "image/png"}]

    @app.tool(effect="read", name="search")
    def search_tags(tags: list[str]) -> str:
        return "found"

    def add_agent(name, *script, scripts=None, **options):
        model = app.models[name] = ScriptedModel(*script, **scripts or {})
        tools = [send_payment, ship_order, find_customer, take_screenshot, search_tags]
        return app.agent(name, model=model, **{"tools": tools, **options})

    def build_chat_reply(conversation):
        if not isinstance(latest := conversation.turns[-1], str):
            return "Done."
        action, value = latest.split()[-2:]
        return call("ship", order_id=value) if action == "ship" else call("pay", amount=int(value))

    finish = call("pay", amount=1), "Done."
    small = {"context": Context(tokens=900), "limits": Limits(turns=99)}
    add_agent("duplicates", [call("ship", order_id="A")] * 2, [call("pay", amount=2)] * 2, [finish[0]] * 2, "Done.")
    add_agent("summarized", *(call("ship", order_id=str(index)) for index in range(14)), *finish, **small)
    add_agent("invalid_read", *(call("find_customer", index=index) for index in range(4)), *finish)
    add_agent("images", *(call("take_screenshot", index=index) for index in range(4)), *finish, **small)
    typed = add_agent("typed", *finish, input=Claim)

    @app.workflow(name="escalate")
    async def escalate_claim(prompt: str) -> str:
        return await typed(UrgentClaim(order_id="B", amount=Decimal(2)))

    add_agent(
        "containers",
        call("search", tags='["a"]'),
        call("remember", conclusion="A fact.", steps="[1]"),
        *finish,
        memory=app.memory("notes", embeddings=ConstantEmbedder(), learn="approval"),
    )
    worker = add_agent("worker", call("ship", order_id="W"), *finish)
    add_agent("team", [call("worker", prompt="Go")] * 2, "Done.", tools=[], strategy=Supervisor(worker))
    plan = {"steps": [{"id": "a", "goal": "Ship and pay", "tools": ["ship", "pay"]}]}
    scripts = {"plan": plan, "step": [call("ship", order_id="P"), *finish], "reflect": {"score": 1}}
    add_agent("plan", "Done.", scripts=scripts, strategy=PlanAndExecute(route=False))
    add_agent("chat", scripts={"then": build_chat_reply}, context=Context(history=300))
    return app


def store_runs(database_url):
    app = create_app(database_url)
    with Harness(app, database_url=database_url) as harness:
        for name in ("duplicates", "summarized", "invalid_read", "images", "containers", "team", "plan", "escalate"):
            harness.start(app.workflows[name].options(id=name), "Go")
        harness.start(app.workflows["typed"].options(id="typed"), Claim(order_id="A", amount=Decimal("1.50")))
        chat = app.workflows["chat"].options(session="s")
        for index in range(4):
            harness.start(chat, f"ship S{index}")
        harness.start(chat.options(id="chat"), "pay 1")
        assert all(app.models[name].calls("summary") for name in ("summarized", "images", "chat"))
        sys.stdout.write(f"-- {harness.now.isoformat()}\n")


if __name__ == "__main__":
    store_runs(sys.argv[1])
