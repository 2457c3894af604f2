import json
import os

import billiard
from celery import Celery, signals

import handrail
from handrail import ToolContext
from handrail.workers import worker
from tests.support import worker_app

user_celery = Celery("user_task", broker=os.environ["HANDRAIL_BROKER_URL"]) if os.environ.get("JOIN") else None
app, ledger = worker_app.create_app_and_ledger(celery=user_celery)
celery = app.celery
celery.conf.update(json.loads(os.environ.get("CELERY_SETTINGS", "{}")))
billiard.set_start_method(os.environ.get("START_METHOD", "fork"), force=True)
worker.POLL_SECONDS_WITH_BROKER = float(os.environ.get("POLL_SECONDS", worker.POLL_SECONDS_WITH_BROKER))


@celery.task(name="user_task")
def run_user_task():
    ledger.add_entry("user_task", "ran")


@celery.task(name="long_user_task")
def run_long_user_task():
    ledger.add_entry("user_task", "began")
    ledger.block_at_gate("user_task")


@celery.task(name="timed_out_user_task", time_limit=1)
def exceed_time_limit():
    ledger.add_entry("timed_out_task", "began")
    ledger.block_at_gate("timed_out_task")


@celery.task(name="recorded_user_task")
def record_task(label):
    ledger.add_entry(label, "ran")


initialized_pids = []


@signals.worker_process_init.connect
def record_process_init(**_):
    initialized_pids.append(os.getpid())


@app.tool(effect="read")
def check_process_init() -> bool:
    return initialized_pids == [os.getpid()]


@app.workflow
async def is_process_initialized() -> bool:
    return await check_process_init()


@app.tool(effect="read")
def add_numbers(a: int, b: int) -> int:
    return a + b


@app.workflow
async def double_number(number: int) -> int:
    return await add_numbers(number, number)


@app.tool(effect="write", approval=False)
def send_payment(ctx: ToolContext) -> None:
    ledger.add_entry(ctx.run_id, "paying")
    ledger.block_at_gate(ctx.run_id)


@app.workflow
async def slow_payment() -> int:
    await send_payment()
    return await add_numbers(1, 1)


@app.workflow
async def echo_text(text: str) -> str:
    if text.startswith("fail"):
        raise ValueError(text)
    if text.startswith("wait"):
        await handrail.receive("go")
    return text
