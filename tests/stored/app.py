"""The app whose runs are in the stored dumps. Its tool and workflow names, and its calls, must not change."""

import asyncio

import handrail
from handrail import Handrail, ToolContext, ToolError, Unavailable
from handrail.testing import ScriptedModel, call


def create_app(url, *, is_storing):
    """With `is_storing`, the tools hang, fail and defer, so that runs stop in every state. Otherwise they succeed."""
    app = Handrail(url, "")
    app.calls, app.tokens = [], []

    @app.tool(effect="read")
    async def look(what: str) -> str:
        app.calls.append(what)
        if is_storing and what == "hang":
            await asyncio.Event().wait()
        if is_storing and what == "fail":
            raise ToolError("Not yet.")
        return what

    @app.tool(effect="read")
    def busy() -> str:
        if is_storing:
            raise Unavailable("Come back later.", retry_after=3600)
        return "busy"

    @app.tool(effect="write", approval=False)
    def lose() -> str:
        raise ConnectionError

    @app.tool(effect="write", approval=False)
    def render(ctx: ToolContext) -> str:
        app.tokens.append(ctx.callback_token)
        return ctx.defer(timeout="7d")

    @app.tool(effect="write")
    def pay(amount: int, ctx: ToolContext) -> str:
        app.calls.append(f"pay {ctx.idempotency_key}")
        return f"paid {amount}"

    @app.workflow
    async def job(kind: str) -> object:
        await look("first")
        waits = {
            "approval": lambda: pay(5),
            "doubt": lose,
            "question": lambda: handrail.ask("Which?"),
            "timer": lambda: handrail.sleep("2d"),
            "signal": lambda: handrail.receive("go"),
            "children": lambda: job.map(["approval", "timer"]),
            "deferred": render,
            "throttled": busy,
        }
        return await waits.get(kind, lambda: look(kind))()

    app.agent("agent", model=ScriptedModel("Hello.", call("pay", amount=7), "Paid."), tools=[pay])
    return app
