"""Every route, with no key, the wrong scope and the wrong tenant."""

import pytest
from fastapi.routing import APIRoute, iter_route_contexts

from handrail import InvalidInput, NotFound
from handrail.client.keys import SCOPES
from tests.support.shop import find_csrf_token
from tests.support.waiting import run_concurrently, wait_until

READ, SUBMIT, READ_OR_APPROVE, OPERATOR = {"read"}, {"submit"}, {"read", "approve"}, set()
# The scopes, besides admin, that allow each route. A new route fails a test until it is listed here.
SCOPES_OF = {
    **dict.fromkeys(["GET /v1/runs", "GET /v1/runs/{id}", "GET /v1/runs/{id}/steps", "GET /v1/runs/{id}/events"], READ),
    **{f"GET /v1/batches{rest}": READ for rest in ("", "/{id}", "/{id}/results", "/{id}/export")},
    **dict.fromkeys(["POST /v1/runs", "POST /v1/batches", "POST /v1/batch-files"], SUBMIT),
    **{f"POST /v1/runs/{{id}}/{m}": SUBMIT for m in ("pause", "resume", "cancel", "retry", "fork", "signals/{name}")},
    **{f"POST /v1/batches/{{id}}/{action}": SUBMIT for action in ("pause", "resume", "cancel", "retry")},
    "GET /v1/workflows": READ | SUBMIT,
    **dict.fromkeys(["GET /v1/approvals", "GET /v1/approvals/{id}", "GET /requests/{id}"], READ_OR_APPROVE),
    **dict.fromkeys(
        ["POST /v1/approvals/{id}/decision", "POST /requests/{id}", "POST /decisions"], frozenset({"approve"})
    ),
    **dict.fromkeys(["GET /v1/deliveries", "POST /v1/deliveries/{id}/redeliver"], OPERATOR),
    **dict.fromkeys(["GET /system", "GET /notices", "POST /notices/{id}/redeliver"], OPERATOR),
    **{f"GET /runs{rest}": READ for rest in ("", "/{id}", "/{id}/steps/{number}", "/{id}/events")},
    **{f"GET /batches{rest}": READ for rest in ("", "/{id}", "/{id}/export")},
    **dict.fromkeys(["GET /start", "POST /start", "GET /upload", "POST /upload"], SUBMIT),
    **dict.fromkeys(["POST /runs/{id}/{action}", "POST /batches/{id}/{action}"], SUBMIT),
    **dict.fromkeys(["GET /v1/stats", "GET /v1/feedback", "GET /stats"], READ),
    **dict.fromkeys(["POST /v1/runs/{id}/feedback", "POST /runs/{id}/feedback"], SUBMIT | {"approve"}),
    **dict.fromkeys(["GET /evaluations", "GET /evaluations/{id}"], OPERATOR),
    "GET /": READ_OR_APPROVE,
}
TOKENS = {"POST /v1/callbacks/{token}", *(f"{m} /{p}/{{token}}" for m in ("GET", "POST") for p in ("a", "login"))}
SCRAPE = "GET /metrics"  # test_insights.py tries its keys
OPEN = {"GET /healthz", "GET /readyz", "GET /openapi.json", "GET /login", "POST /login", "POST /logout"}


class RouteProbe:
    def __init__(self, shop):
        self.run, self.request = shop.start_until_request("settle", tenant="acme", id="acme-run")
        self.batch = shop.app.workflows["echo"].options(tenant="acme").batch(["wait"], id="acme-batch")

    def send_request(self, http, route):
        method, path = route.split()
        id = self.run.id if "/runs/" in path else self.batch.id if "/batches/" in path else self.request.id
        url = path.format(id=id, name="go", number=1, action="cancel", token="0" * 40)
        options = {"params": {"workflow": "settle"} if path in ("/start", "/v1/batch-files") else {}}
        bodies = {
            "/v1/runs": {"workflow": "settle"},
            "/v1/runs/{id}/feedback": {"verdict": "wrong"},
            "/v1/batches": {"workflow": "settle", "items": [{}]},
            "/v1/approvals/{id}/decision": {"decision": "approve"},
        }
        if method == "POST" and path.startswith("/v1"):
            options["json"] = bodies.get(path, {})
        elif method == "POST":
            selection = {f"r.{self.request.id}": self.request.version}
            options["data"] = {"csrf": getattr(http, "csrf", ""), "decision": "approve", **selection}
        return http.request(method, url, **options)

    def assert_untouched(self, shop):
        assert (self.run.state, self.batch.state) == ("waiting_for_approval", "running")
        assert (shop.app.get_request(self.request.id).decisions, shop.effects, len(shop.app.runs())) == ([], [], 2)


@pytest.fixture
def probe(shop):
    probe = RouteProbe(shop)
    wait_until(lambda: probe.run.state == "waiting_for_approval")
    yield probe
    probe.assert_untouched(shop)


def test_every_route_has_a_listed_scope(shop):
    routes = [
        context for context in iter_route_contexts(shop.application.routes) if isinstance(context.route, APIRoute)
    ]
    assert {f"{method} {context.path}" for context in routes for method in context.methods} == {
        *SCOPES_OF,
        *TOKENS,
        *OPEN,
        SCRAPE,
    }


def test_no_route_opens_without_a_live_key(shop, probe):
    api, console = shop.create_api_client("gone", "admin"), shop.create_console_client("left", "admin")
    assert (api.get("/v1/runs").status_code, console.get("/runs").status_code) == (200, 200)
    shop.app.keys.revoke("gone"), shop.app.keys.revoke("left")
    for http in (shop.create_http_client(), shop.create_http_client("hr_wrong"), api, console):
        for route in SCOPES_OF:
            response = probe.send_request(http, route)
            if " /v1" in route:
                assert (response.status_code, response.json()["code"]) == (401, "not_authenticated"), route
            else:
                assert (response.status_code, response.headers["location"][:6]) == (303, "/login"), route
        assert {probe.send_request(http, route).status_code for route in TOKENS} <= {403, 404, 410}


def test_a_session_does_not_open_the_api_nor_a_key_the_console(shop):
    assert shop.create_console_client("dana", "admin").get("/v1/runs").status_code == 401
    assert shop.create_api_client("bot", "admin").get("/runs").status_code == 303


def test_no_route_opens_with_all_the_other_scopes(shop, probe):
    clients = {}
    for route, required_scopes in SCOPES_OF.items():
        others = tuple(sorted(set(SCOPES) - {"admin", *required_scopes}))
        if others not in clients:
            clients[others] = (
                shop.create_api_client(f"api {others}", *others),
                shop.create_console_client(f"person {others}", *others),
            )
        response = probe.send_request(clients[others][" /v1" not in route], route)
        assert response.status_code == (303 if route == "GET /" else 403), route


def test_another_tenants_admin_finds_nothing(parametrized_shop):
    shop, probe = parametrized_shop, RouteProbe(parametrized_shop)
    api, console = (
        shop.create_api_client("a", "admin", tenant="globex"),
        shop.create_console_client("b", "admin", tenant="globex"),
    )
    for route, required_scopes in SCOPES_OF.items():
        if "{id}" in route or route.startswith("GET") or route == "POST /decisions":
            response = probe.send_request(api if " /v1" in route else console, route)
            expected = (
                403 if required_scopes is OPERATOR else 404 if "{id}" in route else 200 if "GET" in route else 303
            )
            assert response.status_code == expected, route
            assert expected != 200 or not ("acme" in response.text or probe.request.id in response.text), route
            console.cookies.delete("handrail_said")  # The flash message repeats the id that was sent.
            assert str(shop.app._executor.database) not in response.text
    for path in ("/v1/runs", "/v1/approvals", "/v1/batches", "/v1/runs/acme-run"):
        assert api.get(path, params={"tenant": "acme"}).status_code == 404
    assert api.get("/v1/runs", params={"id_prefix": "acme"}).json()["items"] == []
    assert api.post("/v1/runs", json={"workflow": "settle", "tenant": "acme"}).status_code == 403
    wait_until(lambda: probe.run.state == "waiting_for_approval")
    probe.assert_untouched(shop)


def test_a_submitter_controls_only_what_it_started(shop, probe):
    sam = shop.create_api_client("sam", "submit")
    for route in ("POST /v1/runs/{id}/cancel", "POST /v1/runs/{id}/fork", "POST /v1/batches/{id}/cancel"):
        assert "did not start this" in probe.send_request(sam, route).json()["detail"]


def test_keys_are_stored_hashed_and_a_name_is_free_again_once_revoked(app):
    key = app.keys.create("dana", ["approve"], roles=["finance"], tenant="acme")
    login = app.keys.login_url("dana").rpartition("/")[2]
    tables = "SELECT * FROM handrail_keys, handrail_tickets"
    stored = str(app._executor.database.read_now(lambda db: db.exec_driver_sql(tables).all()))
    assert "dana" in stored and key[3:] not in stored and login not in stored
    for name, scopes in (("dana", ["read"]), ("erin", []), ("erin", ["root"])):
        with pytest.raises(InvalidInput):
            app.keys.create(name, scopes)
    with pytest.raises(NotFound):
        app.keys.revoke("erin")
    app.keys.revoke("dana")
    assert app.keys.create("dana", ["read"]) != key
    assert [(record.scopes, bool(record.revoked_at)) for record in app.keys.all()] == [
        (("approve",), True),
        (("read",), False),
    ]


def test_a_login_link_survives_a_scanner_and_works_once(parametrized_shop):
    parametrized_shop.app.keys.create("dana", ["read"])
    url, browsers = (
        parametrized_shop.app.keys.login_url("dana"),
        [parametrized_shop.create_http_client() for _ in range(6)],
    )
    assert browsers[0].head(url).status_code == 200
    forms = [{"csrf": find_csrf_token(browser.get(url))} for browser in browsers]
    responses = run_concurrently(
        *(lambda b=b, form=form: b.post(url, data=form) for b, form in zip(browsers, forms, strict=True))
    )
    assert sorted(response.status_code for response in responses) == [303, 410, 410, 410, 410, 410]
    assert sorted(browser.get("/runs").status_code for browser in browsers) == [200, 303, 303, 303, 303, 303]
    [cookie] = [response.headers["set-cookie"] for response in responses if response.status_code == 303]
    assert "HttpOnly" in cookie and "SameSite=lax" in cookie


def test_login_links_and_sessions_expire(shop):
    console, url = shop.create_console_client("dana", "read"), shop.app.keys.login_url("dana")
    shop.app._executor.clock.advance(86401)
    assert (shop.create_http_client().get(url).status_code, console.get("/runs").status_code) == (410, 200)
    shop.app._executor.clock.advance(6 * 86400)
    assert console.get("/runs").status_code == 303


def test_a_form_from_another_site_does_nothing(shop, probe):
    dana, other = shop.create_console_client("dana", "admin"), shop.create_console_client("other", "admin")
    for path in (f"/requests/{probe.request.id}", "/runs/acme-run/cancel", "/logout", "/login"):
        for csrf, site in (("", "same-origin"), (other.csrf, "same-origin"), ("é", "none"), (dana.csrf, "cross-site")):
            response = dana.post(path, data={"csrf": csrf, "decision": "approve"}, headers={"Sec-Fetch-Site": site})
            assert response.status_code == 403


@pytest.mark.parametrize("requested, expected", [("/runs?a=b", "/runs?a=b"), ("//example.invalid", "/"), ("/\\x", "/")])
def test_sign_in_redirects_only_to_a_local_path(shop, requested, expected):
    http, key = shop.create_http_client(), shop.app.keys.create("dana", ["read"])
    response = http.post(
        "/login", params={"next": requested}, data={"csrf": find_csrf_token(http.get("/login")), "key": key}
    )
    assert response.headers["location"] == expected
