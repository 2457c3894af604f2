"""The demo's support agent, as an ordinary Handrail app.

The demo shop's database, with a payment API that supports idempotency keys.
"""

import json
import re
import sqlite3
import time
from contextlib import closing
from decimal import Decimal
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from handrail.app import Handrail
from handrail.core.errors import ToolError
from handrail.models.base import ChatModel, Completion, Conversation, ModelContext, Reply, ToolRequest
from handrail.tools.context import ToolContext

_SCHEMA = """
CREATE TABLE orders (id TEXT PRIMARY KEY, item TEXT, total TEXT, status TEXT);
CREATE TABLE refunds (number INTEGER PRIMARY KEY, order_id TEXT, amount TEXT, idempotency_key TEXT UNIQUE);
INSERT INTO orders VALUES ('A100', 'Glass teapot', '42.50', 'delivered'), ('A101', 'Kettle', '61.00', 'shipped');
"""


class Shop:
    def __init__(self, directory: Path) -> None:
        self._path = directory / "shop.db"

    def create_tables(self) -> None:
        with closing(sqlite3.connect(self._path)) as db:
            db.executescript(_SCHEMA)

    def get_order(self, order_id: str) -> dict[str, Any] | None:
        return next(iter(self._execute_sql("SELECT * FROM orders WHERE id = ?", order_id)), None)

    def create_refund(self, order_id: str, amount: Decimal, key: str) -> dict[str, Any]:
        self._execute_sql("INSERT OR IGNORE INTO refunds VALUES (NULL, ?, ?, ?)", order_id, str(amount), key)
        return self._execute_sql("SELECT number, amount FROM refunds WHERE idempotency_key = ?", key)[0]

    def list_refunds(self) -> list[dict[str, Any]]:
        return self._execute_sql("SELECT order_id, amount FROM refunds")

    def _execute_sql(self, sql: str, *parameters: str) -> list[dict[str, Any]]:
        with closing(sqlite3.connect(self._path)) as db, db:
            db.row_factory = sqlite3.Row
            return [dict(row) for row in db.execute(sql, parameters)]


class Order(BaseModel):
    id: str
    item: str
    total: Decimal
    status: str


class Receipt(BaseModel):
    number: int
    amount: Decimal


def create_app(directory: Path, model: str | None) -> Handrail:
    app, shop = Handrail(f"sqlite:///{directory}/handrail.db", broker_url=""), Shop(directory)

    @app.tool(effect="read")
    def get_order(order_id: str) -> Order:
        """Look up one order."""
        if order := shop.get_order(order_id):
            return Order(**order)
        raise ToolError(f"There is no order {order_id}.")

    @app.tool(effect="write", idempotent=True)
    def refund(order_id: str, amount: Decimal, ctx: ToolContext) -> Receipt:
        """Send money back to the customer."""
        if not 0 < amount <= get_order.fn(order_id).total:
            raise ToolError("The amount must be above zero and at most the order's total.")
        receipt = Receipt(**shop.create_refund(order_id, amount, ctx.idempotency_key))
        if ctx.attempt == 1:
            time.sleep(10)  # The demo kills the worker here, after the payment and before its result is stored.
        return receipt

    instructions = "You settle support tickets. Look the order up, refund broken goods in full, and answer briefly."
    app.agent("support", model=model or RuleBasedModel(), instructions=instructions, tools=[get_order, refund])
    return app


class RuleBasedModel(ChatModel):
    """Replies by fixed rules, so that the demo needs no API key."""

    name = "stand-in"

    async def complete(self, conversation: Conversation, ctx: ModelContext) -> Completion:
        latest = conversation.turns[-1]
        if not isinstance(latest, list):
            return _request_tool("get_order", order_id=re.findall(r"A\d+", str(latest))[0])
        [result] = latest
        if result.outcome != "success":
            return Completion(Reply.from_parts(f"I am sorry, I could not refund this order. {result.content}"))
        fields = json.loads(result.content.rpartition("Result: ")[2])
        if result.request.name == "get_order":
            return _request_tool("refund", order_id=fields["id"], amount=fields["total"])
        return Completion(Reply.from_parts(f"I am sorry that it arrived broken. We have refunded ${fields['amount']}."))


def _request_tool(tool: str, **arguments: str) -> Completion:
    return Completion(Reply.from_parts(calls=[ToolRequest(tool, tool, json.dumps(arguments))]))
