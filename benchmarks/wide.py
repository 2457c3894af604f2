"""Each feature at a usual size and at ten times that: python -m benchmarks.wide [sqlite|postgres]

A growth of more than about 10x means that a cost is superlinear.
"""

import asyncio
import contextlib
import io
import subprocess
import sys
import tempfile

import handrail
from benchmarks.cluster import measure_latencies, run_benchmarks, time_call
from benchmarks.engines.base import make_text
from handrail import Handrail
from handrail.testing import ScriptedModel, call
from scripts.servers import Postgres


def _define_features(app):
    """Map each feature to its usual size, and a function that prepares a size and returns the action to time."""

    @app.tool(effect="read")
    def count_characters(text: str) -> int:
        return len(text)

    @app.tool(effect="read")
    async def fetch_text(chars: int) -> str:
        return make_text(chars)

    @app.tool(effect="write")
    async def send_payment(amount: int) -> int:
        return amount

    @app.workflow
    async def call_once(text: str) -> int:
        return await count_characters(text)

    @app.workflow
    async def fetch_megabytes(count: int) -> int:
        return sum([len(await fetch_text(2**20)) for _ in range(count)])

    @app.workflow
    async def call_in_parallel(count: int) -> int:
        return len(await asyncio.gather(*(count_characters(str(n)) for n in range(count))))

    @app.workflow
    async def start_children(count: int) -> int:
        return len(await call_once.map(map(str, range(count))))

    @app.workflow
    async def pay_after_approval(amount: int) -> int:
        return await send_payment(amount)

    chat = app.agent("chat", model=ScriptedModel(then="Quite so. " * 40))
    tool_agent = app.agent(
        "tool_agent", model=ScriptedModel(call("count_characters", text="x"), "One."), tools=[count_characters]
    )

    def run_batch(workflow, count):
        batch = workflow.batch([f"Row {n}" for n in range(count)])
        assert batch.wait() == "done"
        return batch

    def prepare_tenants(count):
        async def run_concurrently():
            await asyncio.gather(*(call_once.options(tenant=f"t{n}").arun("x") for n in range(count)))

        return lambda: asyncio.run(run_concurrently())

    def prepare_approvals(count):
        batch = pay_after_approval.batch(range(count))
        batch.wait()
        return lambda: ([request.approve(by="dana") for request in app.approvals()], batch.wait())

    def prepare_export(count):
        batch = run_batch(call_once, count)
        return lambda: batch.export(io.BytesIO(), "csv")

    def prepare_pages(count):
        def read_pages():
            page = app.runs(limit=50)
            for _ in range(count - 1):
                page = app.runs(limit=50, before=page[-1])

        return read_pages

    def prepare_prune(count):
        app.prune(0)
        run_batch(call_once, count)
        return lambda: app.prune(0)

    def prepare_evaluation(count):
        app.prune(0)
        run_batch(tool_agent, count)
        return lambda: handrail.evaluate(
            app, handrail.record_cases(app, workflow="tool_agent", limit=count), recorded=True
        )

    return {
        "runs with a sync tool, as a batch": (500, lambda n: lambda: run_batch(call_once, n)),
        "results of 1 MB in one run": (3, lambda n: lambda: fetch_megabytes.run(n)),
        "parallel calls in one run": (500, lambda n: lambda: call_in_parallel.run(n)),
        "children of one run": (200, lambda n: lambda: start_children.run(n)),
        "turns of one session": (15, lambda n: lambda: [chat.options(session=f"s{n}").run("And?") for _ in range(n)]),
        "tenants with a run each, async": (200, prepare_tenants),
        "approvals, one by one": (40, prepare_approvals),
        "rows exported": (500, prepare_export),
        "pages of 50 runs": (20, prepare_pages),
        "runs pruned": (500, prepare_prune),
        "cases recorded and evaluated": (50, prepare_evaluation),
    }


def _measure_features(url):
    with contextlib.closing(Handrail(url, "")) as app:
        features = _define_features(app)
        app.workflows["tool_agent"].run("Warm up")
        for name, (size, prepare) in features.items():
            usual, tenfold = (time_call(prepare(count)) * 1000 for count in (size, 10 * size))
            yield f"{size:,} {name}: {usual:,.0f} ms; ten times that {tenfold:,.0f} ms ({tenfold / usual:.1f}x)"
        for arguments in (["-c", "from handrail import Handrail"], ["-m", "handrail", "--help"]):
            p50, _ = measure_latencies(
                lambda arguments=arguments: subprocess.check_output([sys.executable, *arguments]), 5
            )
            yield f"python {' '.join(arguments)}: {p50:.0f} ms"


def measure_sqlite():
    with tempfile.TemporaryDirectory() as directory:
        yield from _measure_features(f"sqlite:///{directory}/handrail.db")


def measure_postgres():
    with Postgres() as server:
        yield from _measure_features(server.new_database())


if __name__ == "__main__":
    run_benchmarks(sqlite=measure_sqlite, postgres=measure_postgres)
