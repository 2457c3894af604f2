"""An app with one of each kind of request, served on a loopback port of this process."""

import contextlib
import re
import socket
import threading
from decimal import Decimal
from typing import Literal

import httpx
import uvicorn
from pydantic import BaseModel

import handrail
from handrail import Approval, ToolContext
from handrail.client import shared_settings
from handrail.core.event_loop import run_sync
from handrail.testing.scripted_model import ScriptedModel, call
from tests.support.waiting import wait_until


class Address(BaseModel):
    street: str
    floor: int | None = None


class Receipt(BaseModel):
    number: int


def define_shop(app, record_effect):
    """Define the shop's tools and workflows on `app`. Each tool calls `record_effect`."""

    @app.tool(effect="read", rate="500/s")
    def get_order(order_id: str) -> dict:
        return {"item": "Glass teapot", "total": "42.50", "status": "delivered"}

    @app.tool(effect="write", approval=Approval(expires="2d"))
    def refund(order_id: str, amount: Decimal, method: Literal["card", "voucher"] = "card") -> str:
        """Send money back to the customer."""
        record_effect("refund", order_id, str(amount), method)
        return f"refunded {amount}"

    policy = Approval(approvers=["role:finance"], quorum=2, escalate_after="4h", escalate_to=["user:olga"])

    @app.tool(effect="write", approval=policy)
    def wire(account: str, amount: int) -> str:
        """Transfer money to a bank account."""
        record_effect("wire", account, amount)
        return f"wired {amount}"

    @app.tool(effect="write", approval=False)
    def ship(to: Address) -> Receipt:
        record_effect("ship", to.street)
        raise ConnectionError("the carrier hung up")

    @app.tool(effect="read")
    def scan(ctx: ToolContext) -> int:
        record_effect("scan", ctx.callback_token)
        return ctx.defer(timeout="1h")

    @app.workflow
    async def settle(order_id: str = "A100", amount: Decimal = Decimal(20)) -> str:
        """Refund one order."""
        return await refund(order_id, amount)

    @app.workflow
    async def pay(amount: int) -> str:
        return await wire("NL02 ABNA 0123 4567 89", amount)

    @app.workflow
    async def deliver(to: Address) -> int:
        return (await ship(to)).number

    @app.workflow
    async def echo(text: str) -> str:
        if text == "fail":
            raise ValueError("it was told to fail")
        return await handrail.receive("go", type=str) if text == "wait" else text

    @app.workflow
    async def survey() -> int:
        return await handrail.ask("How many teapots should be reordered?", type=int)

    @app.workflow
    async def inspect() -> int:
        return await scan()

    script = call("get_order", order_id="A100"), call("refund", order_id="A100", amount="42.50"), "That is settled."
    app.agent("support", model=ScriptedModel(*script), tools=[get_order, refund])


@contextlib.contextmanager
def serve_application(application, **options):
    server = uvicorn.Server(uvicorn.Config(application, log_config=None, timeout_graceful_shutdown=1, **options))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


class Shop(contextlib.ExitStack):
    def __init__(self, app):
        super().__init__()
        self.app, self.effects = app, []
        define_shop(app, lambda *effect: self.effects.append(effect))
        self.application = app.asgi()
        self.url = self.enter_context(serve_application(self.application))
        run_sync(shared_settings.store_server_url(app._executor, self.url))
        self.enter_context(app.worker())

    def create_http_client(self, key=None):
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        return self.enter_context(
            httpx.Client(base_url=self.url, headers=headers, verify=False, trust_env=False, timeout=30)
        )

    def create_api_client(self, name, *scopes, **options):
        return self.create_http_client(self.app.keys.create(name, scopes, **options))

    def create_console_client(self, name, *scopes, **options):
        """Return a signed-in HTTP client, whose `csrf` attribute is the token for its forms."""
        self.app.keys.create(name, scopes, **options)
        http, url = self.create_http_client(), self.app.keys.login_url(name)
        assert http.post(url, data={"csrf": find_csrf_token(http.get(url))}).status_code == 303
        http.csrf = find_csrf_token(http.get("/", follow_redirects=True))
        return http

    def start_until_request(self, workflow, *args, **options):
        run = self.app.workflows[workflow].options(**options).start(*args)
        return run, wait_until(run.approvals)[0]


def find_csrf_token(page):
    return re.search(r'name="csrf" value="(\w+)"', page.text)[1]


def iterate_server_events(response):
    """Yield the events of a server-sent stream as they arrive."""
    event = {}
    for line in response.iter_lines():
        name, _, value = line.partition(": ")
        if name:
            event[name] = value
        elif event and not line:
            yield event
            event = {}
