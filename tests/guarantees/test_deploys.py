import signal

from tests.support.provider import Provider, anthropic_reply
from tests.support.waiting import wait_until

THINKING = {"type": "thinking", "thinking": "A refund is due.", "signature": "c2lnbmVk+/=="}
REDACTED = {"type": "redacted_thinking", "data": "b3BhcXVl"}
CALL = {"type": "tool_use", "id": "toolu_1", "name": "refund_order", "input": {"amount": 1}}


def test_a_deploy_replaces_every_worker_while_runs_wait_for_approval(deploy):
    answers = anthropic_reply(THINKING, REDACTED, CALL), anthropic_reply({"type": "text", "text": "Refunded."})
    with (
        Provider(*answers) as provider,
        deploy("tests.guarantees.releases_app", PROVIDER_URL=provider.url) as deployment,
    ):
        deployment.scale_to(1)
        runs = [deployment.start_run(name) for name in ("compatible_workflow", "rewritten_workflow", "new_schema")]
        runs += [deployment.start_run(name, "go") for name in ("scripted_agent", "thinking_agent")]
        compatible, rewritten, new_schema, scripted_agent, thinking_agent = runs
        for run in runs:
            deployment.wait_until_suspended(run, "waiting_for_approval")
        deployment.stop_all()
        deployment.scale_to(1, RELEASE="new")
        for request in deployment.client.approvals():
            request.approve(by="dana")

        assert compatible.result(30) == ["old body", "new"]
        # An agent goes on with the prompt, tool list and limits that it began with.
        assert scripted_agent.result(30) == "old prompt ['search_documents', 'refund_order'] old body"
        # The provider gets its signed blocks back unchanged, from another process.
        assert thinking_agent.result(60) == "Refunded."
        assert provider.requests[1]["messages"][1]["content"] == [THINKING, REDACTED, CALL]

        # Arguments that the new schema changes need a new approval.
        assert new_schema.wait(30) == "waiting_for_approval"
        [new_request] = new_schema.approvals()
        assert new_request.arguments == {"amount": "1", "currency": "EUR"}
        new_request.approve(by="dana")
        assert new_schema.result(30) == "EUR"

        # Code that does not match executes nothing, names the step, and can be rolled back.
        assert rewritten.wait(30) == "paused"
        assert (
            'has "search_documents" as step 1, but the code now calls "summarize_documents" there' in rewritten.reason
        )
        assert [entry["what"] for entry in deployment.ledger.list_entries(rewritten.id)] == ["search_documents"]
        deployment.stop_all()
        deployment.scale_to(1)
        rewritten.resume()
        assert rewritten.result(30) == "old"
        assert [entry["what"] for entry in deployment.ledger.list_entries(rewritten.id)] == [
            "search_documents",
            "refund_order",
        ]


def test_old_and_new_workers_side_by_side_and_a_check_before_the_deploy(deploy):
    with deploy("tests.guarantees.releases_app") as deployment:
        deployment.scale_to(1)
        [old] = deployment.list_running_processes()
        rewritten, patched = (
            [deployment.start_run("rewritten_workflow") for _ in range(6)],
            deployment.start_run("patched_workflow"),
        )
        for run in (*rewritten, patched):
            deployment.wait_until_suspended(run, "waiting_for_approval")

        app = "--app", "tests.guarantees.releases_app:app"
        assert deployment.run_cli("check", *app).stdout.endswith("Open runs: 7; all match this code.\n")
        deployment.environment["RELEASE"] = "new"
        check = deployment.run_cli("check", *app)
        assert (check.returncode, check.stdout.count('the code now calls "summarize_documents"')) == (1, 6)

        deployment.scale_to(2)
        deployment.freeze_process(old)  # so that the new build meets every run first
        try:
            for request in deployment.client.approvals():
                request.approve(by="dana")
            wait_until(lambda: all("does not match" in str(run.events()) for run in rewritten))
            assert patched.result(30) == "new"
        finally:
            old.send_signal(signal.SIGCONT)
        assert [run.result(30) for run in rewritten] == ["old"] * 6
        deployment.kill_worker(old.pid)
        fresh = deployment.start_run("patched_workflow")
        fresh.wait(30)
        steps = [[entry["what"] for entry in deployment.ledger.list_entries(run.id)] for run in (patched, fresh)]
        assert steps == [["search_documents", "refund_order"], ["summarize_documents"]]
