"""`tenant=None` selects what has no tenant. Only ALL_TENANTS or an omitted argument spans tenants."""

import json

import pytest
from typer.testing import CliRunner

from handrail import InvalidInput, NotAllowed, NotFound, Principal
from handrail.cli.main import cli
from handrail.core.principal import ALL_TENANTS
from handrail.evaluation.recording import record_cases
from handrail.testing import ScriptedModel
from tests.agents.helpers import WordCountEmbedder


def test_every_listing_treats_none_as_no_tenant(parametrized_shop):
    app = parametrized_shop.app
    chat = app.agent("chat", model=ScriptedModel("Hello"))
    memory = app.memory("notes", embeddings=WordCountEmbedder())
    for tenant in ("acme", None):
        parametrized_shop.start_until_request("settle", tenant=tenant)
        run = chat.options(tenant=tenant, session="shared-id").start("Hi")
        run.result(30)
        run.rate("right")
        app.workflows["echo"].options(tenant=tenant).batch(["a"]).wait(30)
        memory.add("A fact", source="test", tenant=tenant)

    listings = app.runs, app.summaries, app.approvals, app.batches, app.sessions, app.memories, app.rated_runs
    for listing in (*listings, lambda **filters: record_cases(app, **filters)):
        assert {item.tenant or None for item in listing(tenant=None)} == {None}, listing
        assert {item.tenant for item in listing(tenant="acme")} == {"acme"}, listing
        assert {item.tenant or None for item in listing(tenant=ALL_TENANTS)} == {"acme", None}, listing
        assert {item.tenant or None for item in listing()} == {"acme", None}, listing
    assert app.stats(tenant=None).total.runs == app.stats(tenant="acme").total.runs == app.stats().total.runs / 2 > 0
    assert app.get_session("shared-id", tenant=None).tenant is None


def test_no_look_up_with_none_finds_a_record_of_a_tenant(shop):
    app = shop.app
    run, request = shop.start_until_request("settle", tenant="acme")
    app.agent("chat", model=ScriptedModel("Hello")).options(tenant="acme", session="chat-1").run("Hi")
    batch = app.workflows["echo"].options(tenant="acme").batch(["a"])
    app.memory("notes", embeddings=WordCountEmbedder()).add("A fact", source="test", tenant="acme")
    ids = {
        app.get_run: run.id,
        app.get_request: request.id,
        app.get_batch: batch.id,
        app.get_session: "chat-1",
        app.forget: app.memories()[0].id,
    }
    for look_up, id in ids.items():
        with pytest.raises(NotFound):
            look_up(id, tenant=None, prefix=True)
        with pytest.raises(InvalidInput, match=r"A tenant must be text .* not 7"):
            look_up(id, tenant=7)
        assert look_up(id).tenant == "acme"


def test_a_key_created_with_none_reaches_only_what_has_no_tenant(shop):
    foreign_run, foreign_request = shop.start_until_request("settle", tenant="acme")
    own_run, own_request = shop.start_until_request("settle")
    api, console = (
        shop.create_api_client("api", "admin", tenant=None),
        shop.create_console_client("console", "admin", tenant=None),
    )

    assert [run["id"] for run in api.get("/v1/runs").json()["items"]] == [own_run.id]
    assert [request["id"] for request in api.get("/v1/approvals").json()["items"]] == [own_request.id]
    assert api.get("/v1/stats").json()["total"]["runs"] == 1
    for path in (f"runs/{foreign_run.id}", f"runs/{foreign_run.id}/events", "runs?tenant=acme"):
        assert api.get(f"/v1/{path}").status_code == console.get(f"/{path}").status_code == 404
    assert api.get(f"/v1/approvals/{foreign_request.id}").status_code == 404
    assert api.get("/metrics").status_code == api.get("/v1/deliveries").status_code == 403
    assert console.get("/system").status_code == 403
    inbox = console.get("/").text
    assert own_request.id in inbox and foreign_request.id not in inbox

    for name, options in {"omitted": {}, "explicit": {"tenant": ALL_TENANTS}}.items():
        assert len(shop.create_api_client(name, "read", **options).get("/v1/runs").json()["items"]) == 2
    assert {key.name for key in shop.app.keys.all() if key.all_tenants} == {"omitted", "explicit"}


def test_a_principal_with_none_acts_on_nothing_of_a_tenant(shop):
    user, (run, request) = Principal("new-user", tenant=None), shop.start_until_request("settle", tenant="acme")
    settle = shop.app.workflows["settle"]
    batch = settle.options(tenant="acme").batch([{}])
    for command in (request.approve, request.reject, run.cancel, run.pause, batch.cancel):
        with pytest.raises(NotAllowed, match="another tenant"):
            command(by=user)
    with pytest.raises(NotAllowed):
        settle.options(tenant="acme", principal=user).start()
    api = shop.create_api_client("restricted", "admin", tenant=None)
    assert api.post("/v1/runs", json={"workflow": "settle", "tenant": "acme"}).status_code == 403

    shop.start_until_request("settle")[1].approve(by=user)
    request.approve(by=Principal("operator"))
    assert run.result(30) == "refunded 20"


def test_the_location_of_a_run_without_a_tenant_names_only_that_run(shop):
    api = shop.create_api_client("operator", "admin")
    shop.app.workflows["echo"].options(id="same", tenant="acme").start("a")
    started = api.post("/v1/runs", json={"workflow": "echo", "id": "same", "input": {"text": "b"}})
    assert api.get(started.headers["location"]).json()["input"] == {"text": "b"}


def test_the_command_line_spans_tenants_unless_the_option_is_given(shop, sqlite_url, monkeypatch):
    monkeypatch.setenv("HANDRAIL_DATABASE_URL", sqlite_url)
    shop.start_until_request("settle", tenant="acme")
    shop.start_until_request("settle")

    def invoke_cli(*arguments):
        return json.loads(CliRunner().invoke(cli, [*arguments, "--json"], catch_exceptions=False).stdout)

    for command in ("runs", "approvals"):
        assert {item["tenant"] for item in invoke_cli(command)} == {"acme", None}
        assert [item["tenant"] for item in invoke_cli(command, "--tenant", "")] == [None]
    invoke_cli("keys", "create", "operator", "--scope", "read")
    invoke_cli("keys", "create", "restricted", "--scope", "read", "--no-tenant")
    assert {key["name"]: key["all_tenants"] for key in invoke_cli("keys", "list")} == {
        "operator": True,
        "restricted": False,
    }
