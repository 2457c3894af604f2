"""LangGraph with durability="sync", the only setting that stores a step before the next. It has no queue."""

import asyncio
import operator
import uuid
from typing import Annotated, Any, TypedDict

from langgraph.channels import DeltaChannel
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

from benchmarks.engines import airline
from benchmarks.engines.base import (
    MODEL_SECONDS,
    TOOL_SECONDS,
    EngineAdapter,
    make_text,
    map_concurrently,
    run_coroutine,
)

MODES = {
    "plain": lambda: operator.add,
    "delta": lambda: DeltaChannel(lambda kept, writes: [*kept, *(item for write in writes for item in write)]),
}


async def trivial_step(state):
    return {"made": state["made"] + 1}


async def slow_model(state):
    await asyncio.sleep(MODEL_SECONDS)
    return {"made": state["made"] + 1, "history": [make_text()]}


async def slow_tool(state):
    await asyncio.sleep(TOOL_SECONDS)
    return {"made": state["made"] + 1, "history": [{"ok": True}]}


async def kilobyte_step(state):
    return {"made": state["made"] + 1, "history": [make_text(1024)]}


async def wait_for_signal(state):
    return {"made": interrupt("go")}


def _build_graph(mode, shape, size):
    class Small(TypedDict):
        made: int

    class Large(Small):
        history: Annotated[list, MODES[mode]()]

    async def choose_next_node(state):
        return "0" if state["made"] < size else END

    nodes = {
        "steps": [trivial_step] * size,
        "agent": [slow_model, slow_tool] * size,
        "long": [kilobyte_step],
        "wait": [wait_for_signal],
    }
    graph = StateGraph(Small if shape in ("steps", "wait") else Large)
    graph.add_sequence([(str(index), node) for index, node in enumerate(nodes[shape])]).add_edge(START, "0")
    return graph.add_conditional_edges("0", choose_next_node) if shape == "long" else graph


def _build_agent():
    from langchain_core.tools import StructuredTool
    from langchain_openai import ChatOpenAI
    from langgraph.prebuilt import ToolNode, tools_condition

    tools = [
        StructuredTool(name=name, description=name, args_schema=airline.SCHEMA, coroutine=call)
        for name, _, call in airline.build_tools()
    ]
    model = ChatOpenAI(model="gpt-4o", base_url=airline.replay_url(), api_key="none").bind_tools(tools)

    async def call_model(state):
        return {"messages": [await model.ainvoke(state["messages"])]}

    graph = StateGraph(MessagesState).add_node("model", call_model).add_node("tools", ToolNode(tools))
    return graph.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")


class Engine(EngineAdapter):
    """Modes: "plain" or "delta", the channel that keeps the history; then perhaps "N at once"."""

    def start_serving(self) -> None:
        self._saver, self._graphs = run_coroutine(self._open_saver()), {}
        self._channel, *cap = self.config.mode.split()
        self._cap = int(cap[0]) if cap else 10**6

    def run_one(self, shape: str, size: int) -> Any:
        return run_coroutine(self._run_graph(shape, size))

    def run_many(self, shape: str, sizes: list[int], concurrency: int) -> list[Any]:
        return run_coroutine(
            map_concurrently(lambda size: self._run_graph(shape, size), sizes, min(concurrency, self._cap))
        )

    def start_suspended_runs(self, count: int) -> list[Any]:
        threads = [uuid.uuid4().hex for _ in range(count)]
        run_coroutine(map_concurrently(lambda thread: self._invoke_graph("wait", 0, {"made": 0}, thread), threads, 50))
        return threads

    def signal_run(self, suspended_run: Any, value: int) -> Any:
        return run_coroutine(self._invoke_graph("wait", 0, Command(resume=value), suspended_run))["made"]

    async def _run_graph(self, shape: str, size: int) -> Any:
        if shape != "turn":
            return (await self._invoke_graph(shape, size, {"made": 0}, uuid.uuid4().hex))["made"]
        state = await self._invoke_graph(shape, 0, {"messages": [("user", airline.get_prompt(size))]}, uuid.uuid4().hex)
        return state["messages"][-1].content

    async def _invoke_graph(self, shape: str, size: int, value: Any, thread: str) -> Any:
        if (shape, size) not in self._graphs:
            graph = _build_agent() if shape == "turn" else _build_graph(self._channel, shape, size)
            self._graphs[shape, size] = graph.compile(checkpointer=self._saver)
        run_config = {"configurable": {"thread_id": thread}, "recursion_limit": 10_000}
        return await self._graphs[shape, size].ainvoke(value, run_config, durability="sync")

    async def _open_saver(self) -> Any:
        url = self.urls.database_url
        if url.startswith("sqlite"):
            import aiosqlite
            from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

            saver = AsyncSqliteSaver(await aiosqlite.connect(url.removeprefix("sqlite:///")))
        else:
            from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
            from psycopg.rows import dict_row
            from psycopg_pool import AsyncConnectionPool

            options = {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row}
            pool = AsyncConnectionPool(url, min_size=10, open=False, kwargs=options)
            await pool.open(wait=True)
            saver = AsyncPostgresSaver(pool)
        await saver.setup()
        return saver
