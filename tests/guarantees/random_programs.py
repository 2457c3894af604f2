"""Random concurrent workflows, and a worker that loses everything it knows right after a commit.

Tools take a random time and return random values, and every call's arguments depend on all that any
branch has seen so far. So a replay that differs in any value or order cannot match its journal.
"""

import asyncio
import contextlib
import random
import uuid
import zlib

import handrail
from handrail import ToolContext, ToolError
from handrail.engine.commands.commit import commit_optimistic, commit_with_lock
from handrail.engine.commands.transaction import single_statement
from handrail.engine.runtime import commit_buffer

LEAVES = ("read", "read", "write", "fail", "sleep", "uuid")
BRANCHES = ("sequence", "gather", "group", "first", "timeout", "as_completed", "queue")


def generate_program(rng, depth):
    if depth == 0 or (depth < 3 and rng.random() < 0.25):
        return rng.choice(LEAVES), []
    return rng.choice(BRANCHES), [generate_program(rng, depth - 1) for _ in range(rng.randint(2, 3))]


def define_random_program(app, ledger):
    async def draw_value(history: int, fail: bool, ctx: ToolContext) -> int:
        value = random.getrandbits(40)
        ledger.add_entry(ctx.run_id, "executed", call=ctx.idempotency_key, value=value)
        await asyncio.sleep(random.random() * 0.02)
        if fail:
            raise ToolError(str(value))
        return value

    read = app.tool(name="random_read", effect="read")(draw_value)
    write = app.tool(name="random_write", effect="write", approval=False, idempotent=True, timeout=5)(draw_value)

    @app.workflow
    async def random_program(seed: int, run_id: str) -> list[str]:
        seen, this_pass = [], uuid.uuid4().hex

        def record_value(value):
            seen.append(str(value))
            ledger.add_entry(run_id, "saw", value=str(value), during=this_pass)

        async def execute_ignoring_errors(node):
            with contextlib.suppress(ToolError, ExceptionGroup):
                return await execute_node(node)

        async def execute_node(node):
            kind, children = node
            history = zlib.crc32(" ".join(seen).encode())
            if kind in ("read", "write"):
                record_value(await (read if kind == "read" else write)(history, False))
            elif kind == "fail":
                try:
                    await read(history, True)
                except ToolError as error:
                    record_value(error)
                    raise
            elif kind == "sleep":
                await asyncio.sleep(0.01)
                record_value(f"slept until {asyncio.get_running_loop().time()}")
            elif kind == "uuid":
                record_value(await handrail.uuid())
            elif kind == "sequence":
                for child in children:
                    await execute_ignoring_errors(child)
            elif kind == "gather":
                await asyncio.gather(*map(execute_ignoring_errors, children))
            elif kind == "group":
                async with asyncio.TaskGroup() as group:
                    for child in children:
                        group.create_task(execute_node(child))
            elif kind == "first":
                tasks = [asyncio.create_task(execute_ignoring_errors(child)) for child in children]
                done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
                record_value([[tasks.index(task) for task in task_set] for task_set in (done, pending)])
                for task in pending:
                    task.cancel()
            elif kind == "timeout":
                try:
                    async with asyncio.timeout(0.02):
                        await execute_node(("sequence", children))
                except TimeoutError, handrail.TimeoutAfterWrite:
                    record_value("timed out")
            elif kind == "as_completed":
                for next_done in asyncio.as_completed(
                    [asyncio.create_task(execute_ignoring_errors(child)) for child in children]
                ):
                    record_value(await next_done)
            else:
                queue = asyncio.Queue()

                async def produce_result(child):
                    queue.put_nowait(await execute_ignoring_errors(child))

                producers = [asyncio.create_task(produce_result(child)) for child in children]
                record_value([await queue.get() for _ in producers])
            return kind

        rng = random.Random(seed)
        for _ in range(2):
            await execute_ignoring_errors(generate_program(rng, 3))
        return seen

    commit_buffer.commit_with_lock, commit_buffer.commit_optimistic = (
        _commit_then_crash,
        _commit_unless_crash_is_possible,
    )


@single_statement
def _commit_unless_crash_is_possible(transaction, commits):
    may_crash = any(commit.run.id.startswith("crash-") for commit in commits)
    return [None] * len(commits) if may_crash else commit_optimistic(transaction, commits)


def _commit_then_crash(transaction, commits):
    results = commit_with_lock(transaction, commits)
    for commit, result in zip(commits, results, strict=True):
        if commit.progressed and result.run and result.run.worker_id:
            run = transaction.lock_run(commit.run.pk)
            if run.id.startswith("crash-always") or (run.id.startswith("crash-sometimes") and random.random() < 0.4):
                transaction.release_claim(run)
                transaction.change_state(run, "rescue", "pending")
                result.run = run
    return results
