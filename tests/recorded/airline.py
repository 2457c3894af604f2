"""An airline support agent whose model is the replay server and whose tools answer from the recording."""

import os
from pathlib import Path

from handrail import Model, ToolContext
from tests.recorded.turns import WRITE_TOOL_PREFIXES, get_recorded_calls, load_turns
from tests.support import worker_app

app, ledger = worker_app.create_app_and_ledger()
TURNS = load_turns(Path(os.environ["HANDRAIL_TEST_DATA"]))


def define_recorded_tool(name):
    def replay_result(ctx: ToolContext, **arguments):
        # A turn may repeat a call, so count the distinct steps that have made it.
        ledger.add_entry(ctx.run_id, name, arguments=arguments, step=ctx.idempotency_key)
        steps = [entry["step"] for entry in ledger.list_entries(ctx.run_id, name) if entry["arguments"] == arguments]
        results = [result for *call, result in get_recorded_calls(TURNS[ctx.run_id]) if call == [name, arguments]]
        if name.startswith(WRITE_TOOL_PREFIXES) and ledger.is_open("stall-writes") and not ledger.is_open("go-on"):
            ledger.add_entry("stalled", "write")
            ledger.block_at_gate("go-on")
        return results[list(dict.fromkeys(steps)).index(ctx.idempotency_key)]

    effect = "write" if name.startswith(WRITE_TOOL_PREFIXES) else "read"
    return app.tool_from_schema(name, {"type": "object"}, replay_result, effect=effect)


app.agent(
    "airline",
    model=Model("openai-chat:gpt-4o", base_url=os.environ["REPLAY_URL"], api_key="test"),
    tools=[
        define_recorded_tool(name)
        for name in sorted({name for turn in TURNS.values() for name, *_ in get_recorded_calls(turn)})
    ],
)
