"""Tests the runbook's procedure for backup and restore."""

import contextlib
import re
import sqlite3
import subprocess
import sys

import handrail
from handrail import Handrail, ToolContext
from tests.support.deployment import ROOT


def create_shop_app(url, idempotency_keys):
    app = Handrail(url)

    @app.tool(effect="write", approval=False, idempotent=True)
    def send_payment(ctx: ToolContext) -> None:
        idempotency_keys.append(ctx.idempotency_key)

    @app.workflow
    async def order_workflow() -> None:
        await handrail.receive("go")
        await send_payment()

    return app, order_workflow


def back_up_and_restore(url, request, tmp_path):
    if url.startswith("sqlite"):
        with contextlib.closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as db:
            db.execute(f"VACUUM INTO '{tmp_path}/backup.db'")
        return f"sqlite:///{tmp_path}/backup.db"
    postgres = request.getfixturevalue("postgres")
    restored, dump = postgres.new_database(), tmp_path / "handrail.dump"
    subprocess.run([postgres.programs / "pg_dump", "--format=custom", "--file", dump, url], check=True)
    subprocess.run([postgres.programs / "pg_restore", "--single-transaction", "--dbname", restored, dump], check=True)
    return restored


def test_a_restored_run_stays_paused_and_then_repeats_its_write_with_the_same_key(database_url, request, tmp_path):
    idempotency_keys = []
    app, order_workflow = create_shop_app(database_url, idempotency_keys)
    run = order_workflow.start()
    run.signal("go")
    order_workflow.batch([{}], id="batch")
    restored_url = back_up_and_restore(database_url, request, tmp_path)
    run.result(20)
    app.close()

    [pause_all_script] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/how-to/runbook.md").read_text(), re.S)
    subprocess.run([sys.executable, "-c", pause_all_script], env={"HANDRAIL_DATABASE_URL": restored_url}, check=True)
    app, _ = create_shop_app(restored_url, idempotency_keys)
    restored = app.get_run(run.id)
    assert (restored.wait(20), app.get_batch("batch").progress().state, len(idempotency_keys)) == (
        "paused",
        "paused",
        1,
    )
    restored.resume()
    restored.result(20)
    assert idempotency_keys == [idempotency_keys[0]] * 2
    app.close()
