"""Each interface can allow the write at which a retried run has paused."""

import html
import re

import pytest
from typer.testing import CliRunner

from handrail import ToolError
from handrail.cli.main import cli


@pytest.mark.parametrize("interface", ["cli", "http", "console"])
def test_a_person_allows_the_new_write(shop, sqlite_url, interface):
    app, entries = shop.app, []

    @app.tool(effect="write", approval=False)
    def write_audit_entry(status: str) -> None:
        entries.append(status)

    @app.tool(effect="read")
    def check_stock() -> None:
        if not entries:
            raise ToolError("Out of stock.")

    @app.workflow
    async def audited_order() -> None:
        status = "refused"
        try:
            await check_stock()
            status = "accepted"
        finally:
            await write_audit_entry(status)

    with app.worker():
        run = audited_order.options(tenant="acme").start()
        assert run.wait(60) == "failed"
        run.retry()
        assert run.wait(60) == "paused" and [step.input for step in run.unmatched_writes()] == [{"status": "refused"}]
        if interface == "cli":
            runner, options = CliRunner(), ["--database-url", sqlite_url]
            shown = runner.invoke(cli, ["show", run.id, *options]).output
            assert "refused" in shown and "accepted" in shown
            assert runner.invoke(cli, ["resume", run.id, "--repeat-writes", *options]).exit_code == 0
        elif interface == "http":
            path, body = f"/v1/runs/{run.id}/resume", {"repeat_writes": True}
            assert shop.create_api_client("other", "admin", tenant="globex").post(path, json=body).status_code == 404
            assert shop.create_api_client("operator", "admin").post(path, json=body).status_code == 200
        else:
            console = shop.create_console_client("operator", "admin")
            action = re.search(r'action="([^"]*repeat_writes[^"]*)"', console.get(f"/runs/{run.id}").text)[1]
            assert console.post(html.unescape(action), data={"csrf": console.csrf}).status_code == 303
        assert run.wait(60) == "done"
    assert entries == ["refused", "accepted"] and "writes.superseded" in [event.kind for event in run.events()]
