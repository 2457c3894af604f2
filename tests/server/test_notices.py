import time

import pytest
from standardwebhooks import Webhook

from handrail import Client, DefinitionError, Handrail, Principal
from handrail.core.event_loop import run_sync
from handrail.engine.commands import control, outbox
from handrail.notifications.dispatcher import clean_up_deliveries
from handrail.store import deliveries
from handrail.store.sql import statements as prepared
from tests.support import shop as shops
from tests.support.api import HANG, Api
from tests.support.waiting import wait_until


@pytest.fixture
def receiver():
    with Api() as api:
        yield api


def list_deliveries(app):
    return app.deliveries.page().items


def read_subscriptions(app):
    return app._executor.database.read_now(deliveries.get_subscriptions)


def test_every_event_is_sent_signed_with_links_for_those_who_may_decide(parametrized_shop, receiver):
    app, people = parametrized_shop.app, [Principal("dana", roles=["finance"]), "olga"]
    app.webhook(receiver.url, links_for=people)
    run, request = parametrized_shop.start_until_request("pay", 900)
    wait_until(lambda: len(receiver.requests) == 1)
    app._executor.clock.advance(4 * 3600)
    wait_until(lambda: len(receiver.requests) == 2)
    request.approve(by="olga", arguments={"amount": 1})
    wait_until(lambda: len(receiver.requests) == 3)
    request.approve(by=people[0])
    run.wait(20), app.workflows["echo"].batch(["a", "fail"]).wait(20)
    wait_until(lambda: [delivery.status for delivery in list_deliveries(app)] == ["delivered"] * 6)
    sent = [
        Webhook(app.deliveries.secret()).verify(received.raw, dict(received.headers)) for received in receiver.requests
    ]
    assert [(notice["type"], list(notice["data"]["links"])) for notice in sent[:3]] == [
        ("approval.requested", ["dana"]),
        ("approval.escalated", ["dana", "olga"]),
        ("approval.requested", ["dana", "olga"]),
    ]
    rest = {notice["type"]: notice["data"] for notice in sent[3:]}
    assert (rest["approval.closed"]["status"], rest["approval.closed"]["links"]) == ("approved", {})
    assert (rest["run.ended"]["id"], rest["run.ended"]["state"], rest["batch.ended"]["failed"]) == (run.id, "done", 1)


def test_a_failed_delivery_backs_off_gives_up_and_can_be_sent_again(shop, receiver, caplog):
    app = shop.app
    app.webhook(f"{receiver.url}/hush", events=["run.ended"])
    receiver.answers = [(429, {}, {"Retry-After": "900"}), (302, {}, {"Location": "/elsewhere"}), (500, {})]
    app.workflows["echo"].run("hi")
    delays = []
    for attempt in range(1, 11):
        [delivery] = wait_until(
            lambda attempt=attempt: [delivery for delivery in list_deliveries(app) if len(delivery.log) == attempt]
        )
        if delivery.next_attempt_at:
            delays.append((delivery.next_attempt_at - delivery.log[-1].at).total_seconds())
            app._executor.clock.advance(delays[-1])
    assert (delivery.status, delivery.log[1].result, round(delays[0])) == ("failed", "HTTP 302", 900)
    assert delays[1:] == sorted(delays[1:]) and delays[-1] > 8 * 3600
    receiver.answers = [(204, b"")]
    operator = shop.create_api_client("ops", "admin")
    assert operator.post(f"/v1/deliveries/{delivery.id}/redeliver").json()["status"] == "pending"
    wait_until(lambda: operator.get("/v1/deliveries?status=delivered").json()["items"])
    assert [(received.path, received.headers["webhook-id"]) for received in receiver.requests] == [
        ("/hush", delivery.id)
    ] * 11
    assert "hush" not in caplog.text + str(list_deliveries(app))


def test_a_hanging_destination_delays_no_other_and_a_handler_is_retried(shop, receiver):
    app, seen = shop.app, []
    receiver.answers = [HANG]
    app.webhook(receiver.url)

    @app.on("run.ended")
    def fail_once(notice):
        seen.append(notice)
        if len(seen) == 1:
            raise OSError("not now")

    run = app.workflows["echo"].start("hi")
    wait_until(lambda: receiver.requests and any(delivery.log for delivery in list_deliveries(app)))
    app._executor.clock.advance(10)
    wait_until(lambda: len(seen) == 2)
    assert seen[0] == seen[1] and seen[0].data == {"id": run.id, "workflow": "echo", "tenant": None, "state": "done"}
    receiver.release.set()


def test_a_client_without_the_code_causes_notices_and_a_rollback_causes_none(app, database_url):
    shops.define_shop(app, print)
    seen = []
    app.on("approval.closed", "run.ended", name="all")(lambda notice: seen.append(notice.type))
    run = app.workflows["settle"].start()
    run.wait(20), app.close()
    client = Client(database_url)

    def cancel_and_roll_back(db):
        client._executor.execute_on(db, "dana", control.cancel_run, run._pk, Principal("dana"))
        assert len(deliveries.list_deliveries(db, limit=9)) == 2
        raise InterruptedError

    with pytest.raises(InterruptedError):
        client._executor.database.write_now(cancel_and_roll_back)
    assert list_deliveries(client) == []
    client.get_run(run.id).cancel()
    assert client.prune(0).runs == 0
    # A worker leases one delivery, and dies before it reports the result.
    [(lost, _)] = run_sync(client._executor.execute("", outbox.lease_due, "all", 1))
    with app.worker():
        wait_until(lambda: seen)
        app._executor.clock.advance(outbox.LEASE_SECONDS)
        wait_until(lambda: [delivery.status for delivery in list_deliveries(app)] == ["delivered"] * 2)
    run_sync(client._executor.execute("", outbox.record_attempts, [(lost, outbox.DeliveryResult(False, "late"))]))
    assert (sorted(seen), {delivery.status for delivery in list_deliveries(app)}) == (
        ["approval.closed", "run.ended"],
        {"delivered"},
    )
    assert (app.prune(0).runs, list_deliveries(app)) == (1, [])
    client.close()


def test_a_script_that_ends_with_its_run_still_delivers(sqlite_app):
    shops.define_shop(sqlite_app, print)
    seen = []

    @sqlite_app.on("run.ended")
    async def record_state(notice):
        seen.append(notice.data["state"])

    sqlite_app.workflows["echo"].run("hi"), sqlite_app.close()
    assert seen == ["done"]


def test_finishing_a_run_adds_no_statement_until_a_build_subscribes(shop, monkeypatch):
    app, statements = shop.app, []
    wait_until(lambda: not app._executor.outbox.is_run_end_subscribed)
    send = prepared.send
    monkeypatch.setattr(prepared, "send", lambda *arguments: statements.append(arguments[1]) or send(*arguments))
    app.workflows["echo"].run("hi")
    assert statements and not [sql for sql in statements if "deliveries" in sql or ".subscriber" in sql]
    newer = Handrail(str(app._executor.database))
    newer.on("run.ended", name="newer")(print)
    with newer.worker():
        wait_until(lambda: app._executor.outbox.is_run_end_subscribed)
    app.workflows["echo"].run("hi")
    assert [(delivery.subscriber, delivery.status) for delivery in list_deliveries(app)] == [("newer", "pending")]
    newer.close()


def test_unrenewed_subscriptions_expire_and_old_deliveries_are_deleted(app):
    executor, now = app._executor, time.time()
    app.runs()
    executor.database.write_now(
        lambda db: deliveries.set_subscriptions(db, {"kept": ["run.ended", "batch.ended"]}, now)
    )
    executor.database.write_now(
        lambda db: deliveries.set_subscriptions(db, {"kept": ["run.ended"], "gone": ["run.ended"]}, now)
    )
    row = deliveries.DeliveryRow("d", "gone", "batch.ended", "b", None, now, now)
    executor.database.write_now(lambda db: deliveries.insert_deliveries(db, [(row, "{}")]))
    for days, statuses in ((8, ["failed"]), (23, [])):
        executor.clock.advance(days * 86400)
        run_sync(clean_up_deliveries(executor, {"kept": None}))
        assert (read_subscriptions(app), [delivery.status for delivery in list_deliveries(app)]) == (
            {"kept": ["run.ended"]},
            statuses,
        )


def test_a_slack_message_has_the_link_and_shows_arguments_as_plain_text(shop, receiver):
    shop.app.webhook(receiver.url, format="slack", links_for=["dana"])
    run, request = shop.start_until_request("settle", "<!channel> <http://x.invalid|ok>\n\u202e" + "x" * 5000)
    header, section, actions = wait_until(lambda: receiver.requests)[0].body["blocks"]
    assert (header["text"]["text"], section["text"]["type"]) == ("Approve refund?", "plain_text")
    assert (
        "<!channel> <http://x.invalid|ok>\\n\\u202e" in section["text"]["text"]
        and 'amount: "20"' in section["text"]["text"]
    )
    personal, console = (button["url"] for button in actions["elements"])
    assert console == f"{shop.url}/requests/{request.id}"
    shop.create_http_client().post(personal, data={"decision": "approve"})
    assert run.result(20) == "refunded 20"


@pytest.mark.parametrize(
    "options",
    [
        {"url": "file:///x"},
        {"url": "http://"},
        {"events": ["run.end"]},
        {"events": []},
        {"secret": "abc"},
        {"format": "x"},
    ],
)
def test_a_bad_webhook_is_refused_when_it_is_defined(sqlite_app, options):
    with pytest.raises(DefinitionError):
        sqlite_app.webhook(**{"url": "http://127.0.0.1/hook", **options})
