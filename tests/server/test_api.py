import itertools
import json
import logging

import httpx
import jsonschema
import pytest
from fastapi import FastAPI

from handrail import Client
from handrail.client import event_stream
from handrail.testing import ScriptedModel
from scripts.servers import free_port
from tests.support.shop import find_csrf_token, iterate_server_events, serve_application
from tests.support.waiting import wait_until

JSON = {"Content-Type": "application/json"}


def fetch_all_pages(http, path, **params):
    items = []
    while True:
        page = http.get(path, params=params).json()
        items += page["items"]
        if not page["next"]:
            return items
        params["cursor"] = page["next"]


def test_a_run_is_started_once_for_its_idempotency_key_and_read_back(parametrized_shop):
    sam, body = (
        parametrized_shop.create_api_client("sam", "submit", "read", tenant="acme"),
        {"workflow": "echo", "input": "hello"},
    )
    idempotency_header = {"Idempotency-Key": "a/b%2F ?#"}
    first, again = (sam.post("/v1/runs", json=body, headers=idempotency_header) for _ in range(2))
    assert (first.status_code, again.json()) == (201, {"id": "a/b%2F ?#", "workflow": "echo", "tenant": "acme"})
    conflict = sam.post("/v1/runs", json={**body, "input": {"text": "other"}}, headers=idempotency_header)
    assert (conflict.status_code, conflict.json()["code"]) == (409, "run_conflict")
    parametrized_shop.app.get_run("a/b%2F ?#").wait(20)
    run = sam.get(first.headers["location"]).json()
    assert (run["state"], run["output"], run["principal"], run["approvals"]) == ("done", "hello", "sam", [])


def test_a_run_is_paused_resumed_signalled_forked_cancelled_and_retried(shop):
    sam = shop.create_api_client("sam", "submit", "read")
    for id, text in (("w", "wait"), ("f", "fail")):
        sam.post("/v1/runs", json={"workflow": "echo", "input": text, "id": id})
    run = shop.app.get_run("w")
    wait_until(lambda: run.state == "waiting")
    assert sam.post("/v1/runs/w/signals/go", json=5).status_code == 422
    assert sam.post("/v1/runs/w/pause").json()["state"] == "paused"
    assert sam.post("/v1/runs/w/signals/go", json="north").status_code == 202
    assert sam.post("/v1/runs/w/resume").status_code == 200
    assert run.result(20) == "north"
    assert [step["output"] for step in fetch_all_pages(sam, "/v1/runs/w/steps")] == ["north"]
    assert sam.post("/v1/runs/w/pause").json()["code"] == "wrong_state"
    assert sam.post("/v1/runs/w/fork", json={"id": "w2"}).status_code == 201
    assert sam.post("/v1/runs/w2/cancel").json() == {"state": "cancelled", "started": []}
    assert shop.app.get_run("f").wait(20) == "failed"
    assert sam.post("/v1/runs/f/retry").status_code == 200
    assert [event.actor for event in shop.app.get_run("f").events() if event.kind == "retry"] == ["sam"]


def test_run_pages_contain_exactly_the_runs_that_match_the_filters(parametrized_shop):
    app, reader = parametrized_shop.app, parametrized_shop.create_api_client("reader", "read")
    for n, (text, tenant) in enumerate(itertools.product(("hi", "fail", "wait", "hi"), (None, "a", "b"))):
        app.workflows["echo"].options(id=f"r{n // 3}", tenant=tenant).start(text)
        app.workflows["survey"].options(id=f"s{n}", tenant=tenant).start()
    wait_until(lambda: all(item.state not in ("pending", "running") for item in app.summaries()))
    app.get_run("s1").cancel()
    stored = app.summaries()
    for values in itertools.product((None, "done", "waiting"), (None, "echo", "survey"), (None, "", "a")):
        filters = {k: v for k, v in zip(("state", "workflow", "tenant"), values, strict=True) if v is not None}
        expected = [(r.id, r.tenant) for r in stored if all((getattr(r, k) or "") == v for k, v in filters.items())]
        assert [(r["id"], r["tenant"]) for r in fetch_all_pages(reader, "/v1/runs", limit=5, **filters)] == expected, (
            filters
        )
    items = fetch_all_pages(reader, "/v1/runs", id_prefix="r", limit=2)
    assert [(r["id"], r["tenant"]) for r in items] == [(f"r{n}", t) for n in range(4) for t in (None, "a", "b")]
    assert [r["id"] for r in fetch_all_pages(reader, "/v1/approvals", limit=3)] == [r.id for r in app.approvals()]
    assert len(fetch_all_pages(reader, "/v1/approvals", limit=1, tenant="a")) == 3
    assert [reader.get("/v1/runs/r0", params=item).status_code for item in ({}, {"tenant": ""})] == [422, 200]


@pytest.mark.parametrize("rows_per_read", [2, 200])
def test_a_stream_follows_a_run_and_resumes_from_any_event(shop, monkeypatch, rows_per_read):
    monkeypatch.setattr(event_stream, "ROWS_PER_READ", rows_per_read)
    reader, (run, request) = shop.create_api_client("reader", "read"), shop.start_until_request("support", "Broken")
    path, seen = f"/v1/runs/{run.id}/events", []
    with reader.stream("GET", path) as response:
        for event in iterate_server_events(response):
            seen.append(event)
            if event["event"] == "approval.requested":
                request.approve(by="dana")
    assert json.loads(seen[-1]["data"])["state"] == "done"
    text = [json.loads(event["data"])["text"] for event in seen if event["event"] == "text"]
    assert "".join(text) == "That is settled."
    assert len(seen) == len(list(run.stream())) + len(run.steps()) == len({event["id"] for event in seen})
    for index, event in enumerate(seen[:-1], 1):
        rest = iterate_server_events(reader.get(path, headers={"Last-Event-ID": event["id"]}))
        assert sorted(item["data"] for item in rest) == sorted(item["data"] for item in seen[index:])
    assert reader.get(path, headers={"Last-Event-ID": seen[-1]["id"]}).status_code == 204
    assert reader.get(path, headers={"Last-Event-ID": "-1"}).status_code == 422


def test_streams_are_bounded_and_end_with_their_key(shop):
    shop.application.state.handrail.settings.max_streams = 1
    reader, (run, request) = shop.create_api_client("reader", "read"), shop.start_until_request("settle")
    with reader.stream("GET", f"/v1/runs/{run.id}/events") as response:
        events = iterate_server_events(response)
        next(events)
        assert reader.get(f"/v1/runs/{run.id}/events").status_code == 429
        shop.app.keys.revoke("reader")
        request.approve(by="dana")
        assert "approval.approved" not in [event["event"] for event in events]
    wait_until(lambda: shop.application.state.handrail.stream_count == 0)


def test_batches_come_as_items_or_a_file_and_go_as_pages_or_a_file(shop):
    sam = shop.create_api_client("sam", "submit", "read")
    assert sam.post("/v1/batches", json={"workflow": "echo", "items": ["a", 5, "fail"], "id": "b"}).status_code == 201
    assert shop.app.get_batch("b").wait(20) == "done"
    results = fetch_all_pages(sam, "/v1/batches/b/results", limit=2)
    assert [(item["state"], item["output"]) for item in results] == [("done", "a"), ("failed", None), ("failed", None)]
    assert sam.post("/v1/batches/b/retry").status_code == 200
    options = {"workflow": "echo", "id": 'f"', "map": "text=note"}
    assert sam.post("/v1/batch-files", params=options, content=b'note\nx\n"open').status_code == 422
    assert [item["id"] for item in fetch_all_pages(sam, "/v1/batches")] == ["b"]
    assert sam.post("/v1/batch-files", params=options, content=b"note\nx\nwait\n").json()["total"] == 2
    wait_until(lambda: sam.get('/v1/batches/f"').json()["counts"].get("done"))
    states = [sam.post(f'/v1/batches/f"/{action}').json()["state"] for action in ("pause", "resume", "cancel")]
    assert states == ["paused", "running", "cancelled"]
    export = sam.get('/v1/batches/f"/export', params={"format": "jsonl"})
    assert [json.loads(line)["state"] for line in export.text.splitlines()] == ["done", "cancelled"]
    assert export.headers["content-disposition"] == 'attachment; filename="f_.jsonl"'


def test_a_callback_needs_only_its_token(shop):
    run = shop.app.workflows["inspect"].start()
    wait_until(lambda: run.state == "awaiting_tool" and run.steps()[0].status == "deferred")
    http, path = shop.create_http_client(), f"/v1/callbacks/{shop.effects[0][1]}"
    assert http.post(path[:-4] + "0000", json={"result": 7}).status_code == 404
    assert http.post(path, json={"result": "seven"}).status_code == 422
    assert [http.post(path, json={"result": 7}).json()["accepted"] for _ in range(2)] == [True, False]
    assert run.result(20) == 7


def test_bad_bodies_and_parameters_get_a_problem_document(parametrized_shop):
    admin = parametrized_shop.create_api_client("admin", "admin")
    start = b'{"workflow": "echo", "input": %s}'
    bodies = [
        *((400, text) for text in (b"{", b"\xff", b"[" * 100_000, start % (b"[" * 101 + b"]" * 101), start % b"NaN")),
        *((400, text) for text in (start % rb'"\ud800"', start % (b"9" * 5000), start % b'"a", "input": "b"')),
        *((422, text) for text in (b"", b"null", b"[]", start % b"5", start % b'"a", "principal": "root"')),
        *((422, start % text) for text in (rb'"a", "id": "\u0000"', b'"a", "delay": 1e300', b'"a", "priority": true')),
        (404, rb'{"workflow": "\u0000"}'),
        (413, b" " * (2 * 2**20 + 1)),
        (413, iter([b" " * 2**20] * 3)),
    ]
    responses = [(status, admin.post("/v1/runs", content=body, headers=JSON)) for status, body in bodies]
    responses += [(422, admin.post("/v1/runs", content=start % b'"a"')), (405, admin.put("/v1/runs"))]
    queries = ("/%00", "?tenant=%00", "?workflow=%00", "?id_prefix=%00", "?state=x", "?limit=0", "?cursor=" + "9" * 19)
    responses += [(422, admin.get(f"/v1/runs{text}")) for text in queries]
    responses += [(422, admin.get("/v1/approvals?cursor=1")), (404, admin.get("/v1/nothing"))]
    for status, response in responses:
        assert (response.status_code, response.headers["content-type"]) == (status, "application/problem+json"), (
            response.text
        )
        assert response.json().keys() == {"type", "title", "status", "code", "detail"}
    assert parametrized_shop.app.runs() == []


def test_a_bug_is_a_500_whose_log_has_no_payload(shop, monkeypatch, caplog):
    async def raise_key_error(*_):
        raise KeyError("card " + "4111")

    monkeypatch.setattr(shop.app, "aget_workflow", raise_key_error)
    response = shop.create_api_client("sam", "submit").post("/v1/runs", json={"workflow": "echo"})
    assert (response.status_code, response.json()["code"]) == (500, "internal_error")
    assert "KeyError" in caplog.text and "card 4111" not in caplog.text + response.text


def test_an_unavailable_database_returns_503_without_its_url():
    with serve_application(Client(f"postgresql://me@127.0.0.1:{free_port()}/orders").asgi()) as url:
        assert httpx.get(f"{url}/healthz").status_code == 200
        response = httpx.get(f"{url}/readyz")
    assert (response.status_code, response.json()["code"], "orders" in response.text) == (
        503,
        "database_unavailable",
        False,
    )


def test_openapi_has_the_input_of_every_workflow_for_those_with_a_key(shop):
    assert "deliver.input" not in shop.create_http_client().get("/openapi.json").text
    document = shop.create_api_client("sam", "submit").get("/openapi.json").json()
    body = document["paths"]["/v1/runs"]["post"]["requestBody"]["content"]["application/json"]["schema"]
    validator = jsonschema.Draft202012Validator({**body, "components": document["components"]})
    assert validator.is_valid({"workflow": "deliver", "input": {"to": {"street": "Quay"}}})
    assert not validator.is_valid({"workflow": "deliver", "input": {"to": {"street": 1}}})


def test_a_server_without_the_code_works_when_mounted_and_logs_no_token(shop, caplog):
    caplog.set_level(logging.INFO, "uvicorn.access")
    outer = FastAPI()
    outer.mount("/ops", Client(str(shop.app._executor.database)).asgi())
    key = shop.app.keys.create("sam", ["admin"])
    with (
        serve_application(outer) as url,
        httpx.Client(base_url=url, headers={"Authorization": f"Bearer {key}"}) as http,
    ):
        started = http.post("/ops/v1/runs", json={"workflow": "settle", "id": "a/b"})
        [request] = wait_until(lambda: http.get(started.headers["location"]).json()["approvals"])
        link = shop.app.get_request(request["id"]).url("dana").removeprefix(shop.url)
        assert http.post(f"/ops{link}", data={"decision": "approve"}).headers["location"] == f"/ops{link}"
        login = http.get("/ops/runs/a%2Fb", follow_redirects=True)
        page = http.post(login.url, data={"csrf": find_csrf_token(login), "key": key}, follow_redirects=True)
        assert page.url.raw_path == b"/ops/runs/a%2Fb" and 'href="/ops/static/console.css"' in page.text
        assert http.get("/ops/static/console.css").status_code == 200
    logged = " ".join(record.getMessage() for record in caplog.records if record.name == "uvicorn.access")
    assert "/ops/a/***" in logged and link[3:30] not in logged


def test_turns_of_a_session_share_their_history(shop):
    shop.app.agent("chat", model=ScriptedModel("One.", "Two."))
    sam, turn = shop.create_api_client("sam", "submit", "read"), {"workflow": "chat", "input": "Hello", "session": "s"}
    ids = [sam.post("/v1/runs", json=turn).json()["id"] for _ in range(2)]
    assert [shop.app.get_run(id).result(20) for id in ids] == ["One.", "Two."]
